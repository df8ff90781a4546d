import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.File;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.mapreduce.v2.MiniMRYarnCluster;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;
import org.apache.hadoop.yarn.server.nodemanager.containermanager.container.Container;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppState;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;

/** What our MiniYARNCluster promises. As a program, it starts a master that writes its pid to a file, and waits. */
public class TestMiniCluster {
  private static final String CAPACITY = "yarn.scheduler.capacity.";

  public static void main(String[] args) throws Exception {
    MiniYARNCluster cluster = started("abandoned", 1, new YarnConfiguration());
    submit(cluster, "echo $$ > " + args[0] + "; exec sleep 600");
    Thread.currentThread().join();
  }

  /** What the test bases of Flink, Spark and Tez use, and the records behind it. */
  @Test
  void servesTheFrameworks() throws Exception {
    Configuration conf = new YarnConfiguration();
    conf.set(YarnConfiguration.RM_HOSTNAME, "a-name-that-is-not-used.invalid");
    conf.setInt(YarnConfiguration.NM_VCORES, 666);
    conf.setInt(YarnConfiguration.NM_PMEM_MB, 1); // Hadoop's class ignores it.
    MiniYARNCluster cluster = started("Outer$Inner", 2, conf);
    assertTrue(cluster.waitForNodeManagersToConnect(0));
    assertFalse(conf.get(YarnConfiguration.RM_ADDRESS).endsWith(":0"));
    ResourceScheduler scheduler = cluster.getResourceManager().getResourceScheduler();
    assertEquals(Resource.newInstance(2 * 4096, 2 * 666), scheduler.getClusterResource());
    Map<ApplicationId, RMApp> apps = cluster.getResourceManager().getRMContext().getRMApps();
    Map<ContainerId, Container> first = cluster.getNodeManager(0).getNMContext().getContainers();
    Map<ContainerId, Container> second = cluster.getNodeManager(1).getNMContext().getContainers();

    ApplicationId id = submit(cluster, "echo hello > <LOG_DIR>/master.log; exec sleep 600");
    Path ofTest = Path.of(System.getProperty("test.build.data"), "OuterInner");
    until(() -> !logs(ofTest).isEmpty());

    RMApp app = apps.get(id);
    assertEquals(app, apps.values().iterator().next());
    assertEquals(RMAppState.ACCEPTED, app.getState());
    var master = app.getCurrentAppAttempt().getMasterContainer();
    boolean isOnFirst = master.getNodeId().equals(cluster.getNodeManager(0).getNMContext().getNodeId());
    assertEquals(Set.of(master.getId()), (isOnFirst ? first : second).keySet());
    assertEquals(Map.of(), isOnFirst ? second : first);
    assertEquals(1024, scheduler.getRootQueueMetrics().getAllocatedMB());
    cluster.stop();
    File ofApplication = logs(ofTest).get(0).getParent().getParent().toFile();
    assertEquals(List.of(master.getId().toString()), List.of(ofApplication.list()));
    assertFails("is not running", apps::size);
  }

  @Test
  void twoRunAtOnceWithTheirOwnQueues(@TempDir Path resources) throws Exception {
    Files.writeString(resources.resolve("queues.xml"), "<allocations><queue name='fair'/></allocations>");
    Configuration fair = new YarnConfiguration();
    fair.setClassLoader(new URLClassLoader(new URL[] {resources.toUri().toURL()}));
    fair.set(YarnConfiguration.RM_SCHEDULER, FairScheduler.class.getName());
    fair.set("yarn.scheduler.fair.allocation.file", "queues.xml");
    try (MiniYARNCluster one = started("same", 1, new Configuration());
        MiniYARNCluster other = started("same", 1, fair)) {
      assertNotEquals(one.getTestWorkDir(), other.getTestWorkDir());
      CapacityScheduler scheduler = (CapacityScheduler) one.getResourceManager().getResourceScheduler();
      Configuration queues = scheduler.getConfiguration();
      queues.set(CAPACITY + "root.queues", "default,added");
      queues.set(CAPACITY + "root.default.capacity", "50");
      queues.set(CAPACITY + "root.added.capacity", "50");
      scheduler.reinitialize(queues, scheduler.getRMContext());

      assertEquals(Set.of("root.added", "root.default"), queues(one));
      assertTrue(queues(other).contains("root.fair"));
    }
  }

  @Test
  void aMapReduceClusterKnowsItsHistoryServersPort() throws Exception {
    try (MiniMRYarnCluster cluster = new MiniMRYarnCluster("history")) {
      cluster.init(new Configuration());
      cluster.start();
      assertFalse(cluster.getConfig().get("mapreduce.jobhistory.address").endsWith(":0"));
    }
  }

  @Test
  void refusesTheRestByName() throws Exception {
    assertFails("2 ResourceManagers", () -> new MiniYARNCluster("refused", 2, 1, 1, 1));
    assertFails("0 NodeManagers", () -> new MiniYARNCluster("refused", 0, 1, 1));
    MiniYARNCluster cluster = new MiniYARNCluster("refused", 1, 1, 1);
    assertFails("MiniYARNCluster.restartResourceManager", () -> cluster.restartResourceManager(0));
    assertFails("ResourceManager.getClientRMService", () -> cluster.getResourceManager().getClientRMService());
    assertFails("RMContext.getDispatcher", () -> cluster.getResourceManager().getRMContext().getDispatcher());
    assertFails("RMContext.getRMApps", () -> cluster.getResourceManager().getRMContext().getRMApps().clear());
    assertFails("NodeManager.stop", () -> cluster.getNodeManager(0).stop());
    assertFails("createResourceManager", () -> new MiniYARNCluster("refused", 1, 1, 1) {
      @Override
      protected ResourceManager createResourceManager() {
        return new ResourceManager();
      }
    }.init(new YarnConfiguration()));
    assertRefuses(YarnConfiguration.AMRM_PROXY_ENABLED, "true", YarnConfiguration.AMRM_PROXY_ENABLED);
  }

  @Test
  void saysWhyMohairDoesNotStart() throws Exception {
    assertRefuses(CAPACITY + "root.default.capacity", "plenty", "root.default.capacity");
    try (ServerSocket taken = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      Configuration conf = new YarnConfiguration();
      conf.setBoolean(YarnConfiguration.YARN_MINICLUSTER_FIXED_PORTS, true);
      Stream.of("scheduler.address", "resource-tracker.address", "admin.address", "webapp.address")
          .forEach(key -> conf.set(YarnConfiguration.RM_PREFIX + key, "localhost:0"));
      conf.set(YarnConfiguration.RM_ADDRESS, "localhost:" + taken.getLocalPort());
      assertFails("" + taken.getLocalPort(), () -> started("refused", 1, conf));
    }
    String command = System.setProperty("mohair.command", "no-such-mohair");
    try {
      assertFails("the system property mohair.command", () -> started("refused", 1, new YarnConfiguration()));
    } finally {
      System.setProperty("mohair.command", command);
    }
  }

  private static MiniYARNCluster started(String name, int nodes, Configuration conf) {
    MiniYARNCluster cluster = new MiniYARNCluster(name, nodes, 2, 2);
    cluster.init(conf);
    cluster.start();
    return cluster;
  }

  private static YarnClient client(MiniYARNCluster cluster) {
    YarnClient client = YarnClient.createYarnClient();
    client.init(cluster.getConfig());
    client.start();
    return client;
  }

  private static ApplicationId submit(MiniYARNCluster cluster, String command) throws Exception {
    try (YarnClient client = client(cluster)) {
      ApplicationSubmissionContext app = client.createApplication().getApplicationSubmissionContext();
      app.setResource(Resource.newInstance(1024, 1));
      app.setAMContainerSpec(ContainerLaunchContext.newInstance(null, null, List.of(command), null, null, null));
      return client.submitApplication(app);
    }
  }

  private static Set<String> queues(MiniYARNCluster cluster) throws Exception {
    try (YarnClient client = client(cluster)) {
      return Set.copyOf(client.getAllQueues().stream().map(queue -> queue.getQueuePath()).toList());
    }
  }

  private static List<Path> logs(Path directory) throws Exception {
    try (Stream<Path> files = Files.walk(directory)) {
      return files.filter(file -> file.endsWith("master.log")).toList();
    } catch (UncheckedIOException vanished) {
      return List.of();
    }
  }

  private static void until(Callable<Boolean> condition) throws Exception {
    while (!condition.call()) {
      Thread.sleep(10);
    }
  }

  private static void assertRefuses(String key, String value, String words) {
    Configuration conf = new YarnConfiguration();
    conf.set(key, value);
    assertFails(words, () -> started("refused", 1, conf));
  }

  private static void assertFails(String words, Executable action) {
    String message = assertThrows(RuntimeException.class, action).getMessage();
    assertTrue(message.contains(words), message);
  }
}
