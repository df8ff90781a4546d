package mohair.minicluster;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.QueueInfo;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerAppReport;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplication;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerNodeReport;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CSQueue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacitySchedulerConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.fica.FiCaSchedulerApp;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.fica.FiCaSchedulerNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.SchedulerEvent;

/** The scheduler's stand-in as a CapacityScheduler, since tests cast it to that. It is never started. */
final class RemoteCapacityScheduler extends CapacityScheduler {
  private final ResourceScheduler scheduler;
  private final ResourceManager manager;

  RemoteCapacityScheduler(ResourceScheduler scheduler, ResourceManager manager) {
    this.scheduler = scheduler;
    this.manager = manager;
  }

  @Override
  public CapacitySchedulerConfiguration getConfiguration() {
    return new CapacitySchedulerConfiguration(manager.getConfig());
  }

  @Override
  public RMContext getRMContext() {
    return manager.getRMContext();
  }

  @Override
  public Resource getClusterResource() {
    return scheduler.getClusterResource();
  }

  @Override
  public int getNumClusterNodes() {
    return scheduler.getNumClusterNodes();
  }

  @Override
  public QueueMetrics getRootQueueMetrics() {
    return scheduler.getRootQueueMetrics();
  }

  @Override
  public void handle(SchedulerEvent event) {
    scheduler.handle(event);
  }

  @Override
  public void reinitialize(Configuration conf, RMContext context) throws IOException {
    scheduler.reinitialize(conf, context);
  }

  @Override
  public CSQueue getRootQueue() {
    throw new Unsupported("CapacityScheduler.getRootQueue");
  }

  @Override
  public CSQueue getQueue(String name) {
    throw new Unsupported("CapacityScheduler.getQueue");
  }

  @Override
  public QueueInfo getQueueInfo(String name, boolean withChildren, boolean recursively) {
    throw new Unsupported("CapacityScheduler.getQueueInfo");
  }

  @Override
  public List<ApplicationAttemptId> getAppsInQueue(String name) {
    throw new Unsupported("CapacityScheduler.getAppsInQueue");
  }

  @Override
  public Map<ApplicationId, SchedulerApplication<FiCaSchedulerApp>> getSchedulerApplications() {
    throw new Unsupported("CapacityScheduler.getSchedulerApplications");
  }

  @Override
  public FiCaSchedulerApp getApplicationAttempt(ApplicationAttemptId id) {
    throw new Unsupported("CapacityScheduler.getApplicationAttempt");
  }

  @Override
  public SchedulerAppReport getSchedulerAppInfo(ApplicationAttemptId id) {
    throw new Unsupported("CapacityScheduler.getSchedulerAppInfo");
  }

  @Override
  public RMContainer getRMContainer(ContainerId id) {
    throw new Unsupported("CapacityScheduler.getRMContainer");
  }

  @Override
  public List<FiCaSchedulerNode> getAllNodes() {
    throw new Unsupported("CapacityScheduler.getAllNodes");
  }

  @Override
  public FiCaSchedulerNode getNode(NodeId id) {
    throw new Unsupported("CapacityScheduler.getNode");
  }

  @Override
  public FiCaSchedulerNode getSchedulerNode(NodeId id) {
    throw new Unsupported("CapacityScheduler.getSchedulerNode");
  }

  @Override
  public SchedulerNodeReport getNodeReport(NodeId id) {
    throw new Unsupported("CapacityScheduler.getNodeReport");
  }

  @Override
  public Resource getMinimumResourceCapability() {
    throw new Unsupported("CapacityScheduler.getMinimumResourceCapability");
  }

  @Override
  public Resource getMaximumResourceCapability() {
    throw new Unsupported("CapacityScheduler.getMaximumResourceCapability");
  }
}
