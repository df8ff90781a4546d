package org.apache.hadoop.yarn.server;

import java.io.File;
import mohair.minicluster.HistoryServer;
import mohair.minicluster.MohairCluster;
import mohair.minicluster.TimelineServer;
import mohair.minicluster.Unsupported;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.service.CompositeService;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.applicationhistoryservice.ApplicationHistoryServer;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;

/**
 * A YARN cluster for tests, which is Mohair in another process. It has the name and the methods of Hadoop's class,
 * and takes its place by coming first on the class path.
 *
 * <p>What Mohair cannot answer throws an {@link UnsupportedOperationException} that names it.
 */
public class MiniYARNCluster extends CompositeService {
  private static final String RESETS_RESOURCE_TYPES = "yarn.test.reset-resource-types";

  static {
    DefaultMetricsSystem.setMiniClusterMode(true); // Or two of Hadoop's servers in this JVM could not share a name.
  }

  private final MohairCluster mohair;
  private final boolean wantsTimelineServer;
  private TimelineServer timelineServer;

  public MiniYARNCluster(String testName, int nodes, int localDirs, int logDirs) {
    this(testName, 1, nodes, localDirs, logDirs, false);
  }

  /** Mohair's nodes always serve their web pages. */
  public MiniYARNCluster(String testName, int nodes, int localDirs, int logDirs, boolean nodesHaveWebPages) {
    this(testName, 1, nodes, localDirs, logDirs, false);
  }

  public MiniYARNCluster(String testName, int managers, int nodes, int localDirs, int logDirs) {
    this(testName, managers, nodes, localDirs, logDirs, false);
  }

  public MiniYARNCluster(
      String testName, int managers, int nodes, int localDirs, int logDirs, boolean wantsTimelineServer) {
    super(testName.replace("$", "")); // It goes into paths, which containers' shells read.
    if (managers != 1) {
      throw new Unsupported("a cluster of " + managers + " ResourceManagers");
    }
    if (nodes < 1) {
      throw new Unsupported("a cluster of " + nodes + " NodeManagers");
    }
    this.mohair = new MohairCluster(getName(), nodes, localDirs);
    this.wantsTimelineServer = wantsTimelineServer;
  }

  @Override
  public void serviceInit(Configuration conf) throws Exception {
    if (createResourceManager() != mohair.manager()) {
      throw new Unsupported("a ResourceManager from createResourceManager");
    }
    if (conf.getBoolean(RESETS_RESOURCE_TYPES, true)) {
      ResourceUtils.resetResourceTypes(conf); // Clients in this JVM read them from there.
    }
    conf.setBoolean(YarnConfiguration.IS_MINI_YARN_CLUSTER, true);
    addService(mohair);
    if (wantsTimelineServer || YarnConfiguration.timelineServiceEnabled(conf)) {
      timelineServer = new TimelineServer();
      addService(timelineServer);
    }
    super.serviceInit(conf instanceof YarnConfiguration ? conf : new YarnConfiguration(conf));
  }

  @Override
  protected synchronized void serviceStart() throws Exception {
    super.serviceStart();
    HistoryServer.awaitPort(this);
  }

  public static String getHostname() {
    return "localhost";
  }

  /** The directory that has the containers' logs, and stays after the cluster has stopped. */
  public File getTestWorkDir() {
    return mohair.workDir();
  }

  /** Says whether all the nodes are there. They have joined by the time that {@code start} returns. */
  public boolean waitForNodeManagersToConnect(long timeoutMs) throws YarnException, InterruptedException {
    return mohair.waitForNodes(timeoutMs);
  }

  public int getNumOfResourceManager() {
    return 1;
  }

  public int getActiveRMIndex() {
    return 0;
  }

  public ResourceManager getResourceManager() {
    return mohair.manager();
  }

  public ResourceManager getResourceManager(int index) {
    if (index != 0) {
      throw new ArrayIndexOutOfBoundsException(index);
    }
    return mohair.manager();
  }

  public NodeManager getNodeManager(int index) {
    return mohair.node(index);
  }

  /** Hadoop's own timeline server, or null if the test has not asked for one. */
  public ApplicationHistoryServer getApplicationHistoryServer() {
    return timelineServer == null ? null : timelineServer.server();
  }

  public void stopResourceManager(int index) {
    throw new Unsupported("MiniYARNCluster.stopResourceManager");
  }

  public void restartResourceManager(int index) throws InterruptedException {
    throw new Unsupported("MiniYARNCluster.restartResourceManager");
  }

  /** A subclass that returns another manager is refused, since that one would never run. */
  protected ResourceManager createResourceManager() {
    return mohair.manager();
  }
}
