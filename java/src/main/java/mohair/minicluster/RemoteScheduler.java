package mohair.minicluster;

import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.api.records.NodeReport;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.SchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.SchedulerEventType;
import org.apache.hadoop.yarn.util.resource.Resources;

/** Stands in for Hadoop's scheduler, of any kind. */
final class RemoteScheduler {
  private final MohairCluster cluster;

  RemoteScheduler(MohairCluster cluster) {
    this.cluster = cluster;
  }

  ResourceScheduler asInterface() {
    return new StandIn<>(ResourceScheduler.class, cluster.workDir())
        .answer("getClusterResource", this::clusterResource)
        .answer("getNumClusterNodes", this::nodeCount)
        .answer("getRootQueueMetrics", this::rootQueueMetrics)
        .answer("handle", arguments -> handle((SchedulerEvent) arguments[0]))
        .answer("reinitialize", arguments -> reinitialize((Configuration) arguments[0]))
        .build();
  }

  private Resource clusterResource() {
    return cluster.connection().nodes().stream()
        .map(NodeReport::getCapability)
        .reduce(Resource.newInstance(0, 0), Resources::add);
  }

  private int nodeCount() {
    return cluster.connection().nodes().size();
  }

  private QueueMetrics rootQueueMetrics() {
    return new RemoteQueueMetrics(cluster);
  }

  /** Tests hand the scheduler a node's heartbeat to make it grant containers now. Mohair has done so already. */
  private Void handle(SchedulerEvent event) {
    if (event.getType() != SchedulerEventType.NODE_UPDATE) {
      throw new Unsupported("ResourceScheduler.handle of " + event.getType());
    }
    return null;
  }

  private Void reinitialize(Configuration conf) throws IOException {
    cluster.refreshQueues(conf);
    return null;
  }
}
