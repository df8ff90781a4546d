package mohair.minicluster;

import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;

/** Stands in for the root queue's metrics, with the cluster's. */
final class RemoteQueueMetrics extends QueueMetrics {
  private final MohairCluster cluster;

  RemoteQueueMetrics(MohairCluster cluster) {
    super(null, "root", null, false, cluster.getConfig());
    this.cluster = cluster;
  }

  @Override
  public long getAllocatedMB() {
    return cluster.connection().metric("allocatedMB");
  }

  @Override
  public int getAllocatedVirtualCores() {
    return (int) cluster.connection().metric("allocatedVirtualCores");
  }

  @Override
  public int getAllocatedContainers() {
    return (int) cluster.connection().metric("containersAllocated");
  }

  @Override
  public long getAvailableMB() {
    return cluster.connection().metric("availableMB");
  }

  @Override
  public int getAvailableVirtualCores() {
    return (int) cluster.connection().metric("availableVirtualCores");
  }

  @Override
  public int getPendingContainers() {
    return (int) cluster.connection().metric("containersPending");
  }

  @Override
  public int getAppsSubmitted() {
    return (int) cluster.connection().metric("appsSubmitted");
  }

  @Override
  public int getAppsPending() {
    return (int) cluster.connection().metric("appsPending");
  }

  @Override
  public int getAppsRunning() {
    return (int) cluster.connection().metric("appsRunning");
  }

  @Override
  public int getAppsCompleted() {
    return (int) cluster.connection().metric("appsCompleted");
  }

  @Override
  public int getAppsFailed() {
    return (int) cluster.connection().metric("appsFailed");
  }

  @Override
  public int getAppsKilled() {
    return (int) cluster.connection().metric("appsKilled");
  }
}
