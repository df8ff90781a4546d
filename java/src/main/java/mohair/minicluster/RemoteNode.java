package mohair.minicluster;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ConcurrentMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ExecutionType;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.event.AsyncDispatcher;
import org.apache.hadoop.yarn.security.ContainerTokenIdentifier;
import org.apache.hadoop.yarn.server.nodemanager.Context;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.nodemanager.NodeManagerEvent;
import org.apache.hadoop.yarn.server.nodemanager.NodeStatusUpdater;
import org.apache.hadoop.yarn.server.nodemanager.containermanager.container.Container;
import org.apache.hadoop.yarn.server.nodemanager.containermanager.container.ContainerState;
import org.apache.hadoop.yarn.server.nodemanager.health.NodeHealthCheckerService;
import org.w3c.dom.Element;
import org.w3c.dom.NodeList;

/** Stands in for one of Hadoop's NodeManagers, its context and its records of containers. It is never started. */
final class RemoteNode extends NodeManager {
  private final MohairCluster cluster;
  private final int index;

  RemoteNode(MohairCluster cluster, int index) {
    this.cluster = cluster;
    this.index = index;
  }

  @Override
  public Configuration getConfig() {
    return cluster.nodeConfig(index);
  }

  @Override
  public Context getNMContext() {
    return new StandIn<>(Context.class, this)
        .answer("getNodeId", () -> cluster.nodeReport(index).getNodeId())
        .answer("getConf", this::getConfig)
        .answer("getContainers", this::containers)
        .build();
  }

  private ConcurrentMap<ContainerId, Container> containers() {
    return new LiveMap<>("Context.getContainers", this::reports, RemoteNode::idOf, this::container);
  }

  private Container container(Element listed) {
    ContainerId id = idOf(listed);
    return new StandIn<>(Container.class, id)
        .answer("getContainerId", () -> id)
        .answer("getUser", () -> Connection.text(listed, "user"))
        .answer("getContainerState", () -> ContainerState.valueOf(Connection.text(report(id), "state")))
        .answer("getResource", () -> sizeOf(report(id)))
        .answer("getContainerTokenIdentifier", () -> claims(report(id)))
        .build();
  }

  /** What a container's token says of it, as far as a node tells. */
  private static ContainerTokenIdentifier claims(Element report) {
    return new ContainerTokenIdentifier() {
      @Override
      public ContainerId getContainerID() {
        return idOf(report);
      }

      @Override
      public String getApplicationSubmitter() {
        return Connection.text(report, "user");
      }

      @Override
      public Resource getResource() {
        return sizeOf(report);
      }

      @Override
      public ExecutionType getExecutionType() {
        return ExecutionType.valueOf(Connection.text(report, "executionType"));
      }
    };
  }

  private static ContainerId idOf(Element report) {
    return ContainerId.fromString(Connection.text(report, "id"));
  }

  private static Resource sizeOf(Element report) {
    return Resource.newInstance(
        Long.parseLong(Connection.text(report, "totalMemoryNeededMB")),
        Integer.parseInt(Connection.text(report, "totalVCoresNeeded")));
  }

  private List<Element> reports() {
    NodeList listed = get("/containers").getElementsByTagName("container");
    List<Element> reports = new ArrayList<>();
    for (int position = 0; position < listed.getLength(); position++) {
      reports.add((Element) listed.item(position));
    }
    return reports;
  }

  private Element report(ContainerId id) {
    return get("/containers/" + id);
  }

  private Element get(String path) {
    return cluster.connection().get(cluster.nodeReport(index).getHttpAddress(), "/ws/v1/node" + path);
  }

  @Override
  public NodeHealthCheckerService getNodeHealthChecker() {
    throw new Unsupported("NodeManager.getNodeHealthChecker");
  }

  @Override
  public NodeStatusUpdater getNodeStatusUpdater() {
    throw new Unsupported("NodeManager.getNodeStatusUpdater");
  }

  @Override
  public void handle(NodeManagerEvent event) {
    throw new Unsupported("NodeManager.handle");
  }

  @Override
  public void init(Configuration conf) {
    throw new Unsupported("NodeManager.init");
  }

  @Override
  public void start() {
    throw new Unsupported("NodeManager.start");
  }

  @Override
  public void stop() {
    throw new Unsupported("NodeManager.stop");
  }

  /** Hadoop 3.3.6 has no such method to override. */
  public AsyncDispatcher getDispatcher() {
    throw new Unsupported("NodeManager.getDispatcher");
  }
}
