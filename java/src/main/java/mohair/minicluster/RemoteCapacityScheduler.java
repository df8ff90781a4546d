package mohair.minicluster;

import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CSQueue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacitySchedulerConfiguration;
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
}
