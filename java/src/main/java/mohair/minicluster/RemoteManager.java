package mohair.minicluster;

import java.util.concurrent.ConcurrentMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ha.HAServiceProtocol.HAServiceState;
import org.apache.hadoop.util.curator.ZKCuratorManager;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.NodeReport;
import org.apache.hadoop.yarn.server.resourcemanager.ApplicationMasterService;
import org.apache.hadoop.yarn.server.resourcemanager.ClientRMService;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceTrackerService;
import org.apache.hadoop.yarn.server.resourcemanager.federation.FederationStateStoreService;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.security.QueueACLsManager;
import org.apache.hadoop.yarn.server.security.ApplicationACLsManager;

/** Stands in for Hadoop's ResourceManager, its context and its records of nodes. It is never started. */
final class RemoteManager extends ResourceManager {
  private final MohairCluster cluster;
  private final RemoteApplications applications;

  RemoteManager(MohairCluster cluster) {
    this.cluster = cluster;
    this.applications = new RemoteApplications(cluster);
  }

  @Override
  public Configuration getConfig() {
    return cluster.getConfig();
  }

  @Override
  public RMContext getRMContext() {
    return new StandIn<>(RMContext.class, cluster.workDir())
        .answer("getRMApps", applications::all)
        .answer("getRMNodes", this::nodes)
        .answer("getScheduler", this::getResourceScheduler)
        .answer("getResourceManager", () -> this)
        .answer("getYarnConfiguration", this::getConfig)
        .answer("isHAEnabled", () -> false)
        .answer("getHAServiceState", () -> HAServiceState.ACTIVE)
        .build();
  }

  @Override
  public ResourceScheduler getResourceScheduler() {
    ResourceScheduler scheduler = new RemoteScheduler(cluster).asInterface();
    return Settings.hasScheduler(getConfig(), "Capacity") ? new RemoteCapacityScheduler(scheduler, this) : scheduler;
  }

  private ConcurrentMap<NodeId, RMNode> nodes() {
    return new LiveMap<>(
        "RMContext.getRMNodes", () -> cluster.connection().nodes(), NodeReport::getNodeId, this::node);
  }

  private RMNode node(NodeReport listed) {
    NodeId id = listed.getNodeId();
    return new StandIn<>(RMNode.class, id)
        .answer("getNodeID", () -> id)
        .answer("getHostName", id::getHost)
        .answer("getCommandPort", id::getPort)
        .answer("getNodeAddress", id::toString)
        .answer("getHttpAddress", listed::getHttpAddress)
        .answer("getRackName", listed::getRackName)
        .answer("getState", () -> report(id).getNodeState())
        .answer("getHealthReport", () -> report(id).getHealthReport())
        .answer("getLastHealthReportTime", () -> report(id).getLastHealthReportTime())
        .answer("getTotalCapability", () -> report(id).getCapability())
        .answer("getNodeLabels", () -> report(id).getNodeLabels())
        .build();
  }

  private NodeReport report(NodeId id) {
    return cluster.connection().ask(client -> client.getNodeReports()).stream()
        .filter(report -> report.getNodeId().equals(id))
        .findFirst()
        .orElseThrow(() -> new IllegalStateException("The manager has forgotten " + id));
  }

  @Override
  public ClientRMService getClientRMService() {
    throw new Unsupported("ResourceManager.getClientRMService");
  }

  @Override
  public ApplicationMasterService getApplicationMasterService() {
    throw new Unsupported("ResourceManager.getApplicationMasterService");
  }

  @Override
  public ResourceTrackerService getResourceTrackerService() {
    throw new Unsupported("ResourceManager.getResourceTrackerService");
  }

  @Override
  public ApplicationACLsManager getApplicationACLsManager() {
    throw new Unsupported("ResourceManager.getApplicationACLsManager");
  }

  @Override
  public QueueACLsManager getQueueACLsManager() {
    throw new Unsupported("ResourceManager.getQueueACLsManager");
  }

  @Override
  public void init(Configuration conf) {
    throw new Unsupported("ResourceManager.init");
  }

  @Override
  public void start() {
    throw new Unsupported("ResourceManager.start");
  }

  @Override
  public void stop() {
    throw new Unsupported("ResourceManager.stop");
  }

  @Override
  public ZKCuratorManager getZKManager() {
    throw new Unsupported("ResourceManager.getZKManager");
  }

  @Override
  public FederationStateStoreService getFederationStateStoreService() {
    throw new Unsupported("ResourceManager.getFederationStateStoreService");
  }

  @Override
  public String getRMLoginUser() {
    throw new Unsupported("ResourceManager.getRMLoginUser");
  }
}
