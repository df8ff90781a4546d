package mohair.minicluster;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.util.Comparator;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.service.AbstractService;
import org.apache.hadoop.util.ShutdownHookManager;
import org.apache.hadoop.yarn.api.records.NodeReport;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;

/** The service that is a manager and its nodes: it starts Mohair, and gives out the stand-ins for its insides. */
public final class MohairCluster extends AbstractService {
  private static final int SHUTDOWN_PRIORITY = 30; // Before Hadoop closes its file systems.
  private static final long POLL_MS = 10;

  private final String testName;
  private final File workDir;
  private final String localDirs;
  private final Settings settings;
  private final RemoteManager manager = new RemoteManager(this);
  private final RemoteNode[] nodes;
  private final Runnable atExit = this::stop;
  private MohairProcess process;
  private Connection connection;

  public MohairCluster(String testName, int nodeCount, int localDirCount) {
    super("Mohair");
    this.testName = testName;
    // Where Hadoop's class works, since tests look for containers' logs there.
    File ofTest = new File(System.getProperty("test.build.data", "target/test/data"), testName);
    workDir = new File(ofTest, "yarn-" + UUID.randomUUID().toString().substring(0, 8)).getAbsoluteFile();
    localDirs = IntStream.range(0, Math.max(localDirCount, 1))
        .mapToObj(number -> nodeDir("local", 0, number).getPath())
        .collect(Collectors.joining(","));
    settings = new Settings(new File(workDir, "mohair-settings"), localDirs, nodeDir("log", 0, 0));
    nodes = new RemoteNode[nodeCount];
  }

  @Override
  protected void serviceInit(Configuration conf) throws IOException {
    Settings.refuseUnsupported(conf);
    for (int index = 0; index < nodes.length; index++) {
      Files.createDirectories(nodeDir("local", index, 0).toPath());
      Files.createDirectories(nodeDir("log", index, 0).toPath());
    }
  }

  @Override
  protected void serviceStart() throws IOException, InterruptedException {
    process = new MohairProcess(nodes.length, settings.write(getConfig()));
    ShutdownHookManager.get().addShutdownHook(atExit, SHUTDOWN_PRIORITY);
    File clientFiles = process.awaitClientFiles();
    if (new File(clientFiles.getParentFile(), "cluster.token").exists()) {
      throw new IOException("This system cannot tell Mohair who is connecting, so it asks for a token that Hadoop's"
          + " tests do not send. To let in every user of this machine, set mohair.security.insecure to true in the"
          + " test's configuration");
    }
    Settings.readAddresses(clientFiles, getConfig());
  }

  @Override
  protected void serviceStop() throws IOException, InterruptedException {
    if (!ShutdownHookManager.get().isShutdownInProgress()) {
      ShutdownHookManager.get().removeShutdownHook(atExit);
    }
    synchronized (nodes) {
      if (connection != null) {
        connection.close();
      }
    }
    if (process != null) {
      process.stop();
    }
  }

  public File workDir() {
    return workDir;
  }

  public ResourceManager manager() {
    return manager;
  }

  public NodeManager node(int index) {
    synchronized (nodes) {
      if (nodes[index] == null) {
        nodes[index] = new RemoteNode(this, index);
      }
      return nodes[index];
    }
  }

  public boolean waitForNodes(long timeoutMs) throws InterruptedException {
    long began = System.nanoTime();
    while (connection().nodes().size() < nodes.length) {
      if (TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - began) >= timeoutMs) {
        return false;
      }
      Thread.sleep(POLL_MS);
    }
    return true;
  }

  Connection connection() {
    synchronized (nodes) {
      if (!isInState(STATE.STARTED)) {
        throw new IllegalStateException("The MiniYARNCluster " + testName + " is not running");
      }
      if (connection == null) {
        connection = new Connection(getConfig());
      }
      return connection;
    }
  }

  /** The nodes are numbered in the order of their ports, whatever state they are in. */
  NodeReport nodeReport(int index) {
    List<NodeReport> reports = connection().ask(client -> client.getNodeReports());
    reports.sort(Comparator.comparing(NodeReport::getNodeId));
    return reports.get(index);
  }

  /** Mohair's nodes share their directories. Those are the first node's here, so that each log is found once. */
  Configuration nodeConfig(int index) {
    Configuration conf = new YarnConfiguration(getConfig());
    conf.set(YarnConfiguration.NM_LOCAL_DIRS, index == 0 ? localDirs : nodeDir("local", index, 0).getPath());
    conf.set(YarnConfiguration.NM_LOG_DIRS, nodeDir("log", index, 0).getPath());
    conf.setInt(YarnConfiguration.NM_PMEM_MB, Settings.memoryMb(conf));
    return conf;
  }

  File firstLocalDir() {
    return nodeDir("local", 0, 0);
  }

  /** Gives the running cluster the queues of another configuration. */
  void refreshQueues(Configuration conf) throws IOException {
    settings.write(conf);
    connection().refreshQueues();
  }

  private File nodeDir(String kind, int node, int number) {
    return new File(workDir, testName + "-" + kind + "Dir-nm-" + node + "_" + number);
  }
}
