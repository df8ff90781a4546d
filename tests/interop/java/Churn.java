/*
 * Steady-state churn through Hadoop's Capacity or Fair scheduler: one thread, no sockets, no sleeping, no logging.
 *
 *   Churn --scheduler capacity|fair [--nodes 1000] [--apps 1000] [--load 0.9] [--warmup 100] [--rounds 100]
 *         [--tokens off|on] [--set HADOOP_KEY=VALUE]...
 *
 * Nodes     Each has 128 GB and 32 vcores; node n is in rack n / 40.
 * Queues    root has parents p0..p9; leaf q (0..99) sits under parent q / 10. Siblings are equal and may grow to the
 *           whole cluster. DRF at every level. Capacity orders a leaf's applications FIFO and its user limits are
 *           computed but never bind. No preemption. A heartbeat assigns as many containers as fit, and a node may be
 *           reserved for an ask that does not fit yet.
 * Apps      With s = a + a / 100, application a is in leaf a % 100, belongs to user s % 100, and asks for containers
 *           of 1 + s % 8 GB and 1 vcore, anywhere, at one priority. It has no master container and never ends.
 * Demand    Each application keeps W containers running or asked for, W = round(load * nodes * 128 / (4.5 * apps)).
 *           So `load` is demand over cluster memory: under 1 the backlog drains every round, over 1 it never does.
 * Lifetime  The k-th container (from 0) that application a collects runs for 5 + (a + 7 * k) % 11 rounds.
 * A round   (one second of cluster time)
 *           1. Each application in turn adds one ask per container of its own that finished in the last round (W asks
 *              in round 0) and collects what it was granted in the last round.
 *           2. Fair only: demands and fair shares are recomputed once.
 *           3. Each node in turn heartbeats: it reports containers just collected as launched and those whose
 *              lifetime is over as finished, and the scheduler fills it.
 * Counting  After `warmup` rounds, `rounds` more are timed. A container counts once, when the scheduler has released
 *           it; in steady state as many are allocated meanwhile. The run fails if the scheduler's metrics disagree.
 *
 * The result line: per_s is containers per wall second; per_cpu_s per CPU second of the process (collector and
 * compiler included); per_thread_s per CPU second of the scheduling thread alone. `used` is the mean share of cluster
 * memory allocated. The heap figures are growth in live heap as nodes, then applications, then containers are added.
 * Left out, in Hadoop's favour: RPC, the application and node state machines, and (unless --tokens on) token signing.
 */

import java.lang.management.ManagementFactory;
import java.nio.file.*;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.net.NodeBase;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.event.*;
import org.apache.hadoop.yarn.server.api.ContainerType;
import org.apache.hadoop.yarn.server.resourcemanager.RMContextImpl;
import org.apache.hadoop.yarn.server.resourcemanager.ahs.RMApplicationHistoryWriter;
import org.apache.hadoop.yarn.server.resourcemanager.metrics.NoOpSystemMetricPublisher;
import org.apache.hadoop.yarn.server.resourcemanager.nodelabels.RMNodeLabelsManager;
import org.apache.hadoop.yarn.server.resourcemanager.placement.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppImpl;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.constraint.AllocationTagsManager;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.security.*;
import org.apache.hadoop.yarn.server.scheduler.SchedulerRequestKey;

public class Churn {
  static final int GB = 1024, NODE_GB = 128, NODE_VCORES = 32, LONGEST_LIFE = 15;
  static final Priority PRIORITY = Priority.newInstance(1);
  static final SchedulerRequestKey ASK_KEY = new SchedulerRequestKey(PRIORITY, 0, null);

  final Map<String, String> flags = new LinkedHashMap<>();
  final Configuration conf = new YarnConfiguration();
  final Map<NodeId, Node> nodes = new LinkedHashMap<>();
  final List<App> apps = new ArrayList<>();
  AbstractYarnScheduler<?, ?> scheduler;
  RMContextImpl context;
  int round;
  long released;

  public static void main(String[] arguments) throws Exception {
    org.apache.log4j.LogManager.getLoggerRepository().setThreshold(org.apache.log4j.Level.OFF);
    System.out.println(new Churn(arguments).measure());
    System.exit(0);
  }

  Churn(String[] arguments) throws Exception {
    String[] defaults = "scheduler capacity nodes 1000 apps 1000 load 0.9 warmup 100 rounds 100 tokens off".split(" ");
    for (int i = 0; i < defaults.length; i += 2) flags.put(defaults[i], defaults[i + 1]);
    List<String[]> settings = new ArrayList<>();
    for (int i = 0; i < arguments.length; i += 2) {
      String name = arguments[i].replaceFirst("^--", "");
      if (i + 1 == arguments.length) throw new IllegalArgumentException(arguments[i] + " needs a value");
      if (name.equals("set")) settings.add(arguments[i + 1].split("=", 2));
      else if (flags.replace(name, arguments[i + 1]) == null) throw new IllegalArgumentException("unknown: " + name);
    }
    scheduler = switch (flags.get("scheduler")) {
      case "capacity" -> capacity();
      case "fair" -> fair();
      default -> throw new IllegalArgumentException("--scheduler is capacity or fair");
    };
    conf.setBoolean(YarnConfiguration.RM_WORK_PRESERVING_RECOVERY_ENABLED, false);
    conf.setBoolean("hadoop.security.token.service.use_ip", false);
    conf.set("hadoop.security.group.mapping", "org.apache.hadoop.security.NullGroupsMapping");
    for (String[] setting : settings) conf.set(setting[0], setting[1]);
    org.apache.hadoop.security.SecurityUtil.setConfiguration(conf);
    context = context(flags.get("tokens").equals("on"));
    scheduler.setRMContext(context);
    scheduler.init(conf); // Never started, so none of its threads run.
  }

  CapacityScheduler capacity() {
    String prefix = "yarn.scheduler.capacity.";
    conf.set(prefix + "resource-calculator", "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator");
    conf.setBoolean(prefix + "schedule-asynchronously.enable", false);
    conf.setInt(prefix + "per-node-heartbeat.maximum-container-assignments", -1);
    conf.setInt(prefix + "per-node-heartbeat.maximum-offswitch-assignments", Integer.MAX_VALUE);
    conf.setInt(prefix + "node-locality-delay", -1);
    conf.setInt(prefix + "maximum-applications", 10_000_000);
    conf.setFloat(prefix + "maximum-am-resource-percent", 1);
    for (int q = 0; q < 100; q++) {
      String parent = "root.p" + q / 10;
      if (q % 10 == 0) addChild(prefix + "root", "p" + q / 10);
      addChild(prefix + parent, "q" + q);
      conf.setInt(prefix + leaf(q) + ".user-limit-factor", 100);
    }
    CapacityScheduler capacity = new CapacityScheduler();
    capacity.setConf(conf);
    return capacity;
  }

  void addChild(String parent, String child) {
    String siblings = conf.get(parent + ".queues");
    conf.set(parent + ".queues", siblings == null ? child : siblings + "," + child);
    conf.setInt(parent + "." + child + ".capacity", 10);
  }

  FairScheduler fair() throws Exception {
    StringBuilder xml = new StringBuilder("<allocations><defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>");
    for (int p = 0; p < 10; p++) {
      xml.append("<queue name='p" + p + "'>");
      for (int q = 10 * p; q < 10 * p + 10; q++) xml.append("<queue name='q" + q + "'/>");
      xml.append("</queue>");
    }
    Path file = Files.writeString(Files.createTempFile("churn", ".xml"), xml + "</allocations>");
    file.toFile().deleteOnExit();
    conf.set("yarn.scheduler.fair.allocation.file", file.toString());
    conf.setBoolean("yarn.scheduler.fair.assignmultiple", true);
    conf.setBoolean("yarn.scheduler.fair.dynamic.max.assign", false);
    return new FairScheduler();
  }

  static String leaf(int q) {
    return "root.p" + q / 10 + ".q" + q;
  }

  /** The least a scheduler needs around it. Events addressed to the rest of the resource manager are dropped. */
  @SuppressWarnings("rawtypes")
  RMContextImpl context(boolean sign) {
    Dispatcher nowhere = new Dispatcher() {
      public EventHandler<Event> getEventHandler() { return event -> {}; }
      public void register(Class<? extends Enum> type, EventHandler handler) {}
    };
    var containerTokens = sign ? new RMContainerTokenSecretManager(conf) : new RMContainerTokenSecretManager(conf) {
      @Override
      public Token createContainerToken(ContainerId id, int version, NodeId node, String user, Resource size,
          Priority priority, long created, LogAggregationContext logs, String label, ContainerType type,
          ExecutionType execution, long request, Set<String> tags) { return null; }
    };
    var nodeTokens = new NMTokenSecretManagerInRM(conf);
    containerTokens.rollMasterKey();
    nodeTokens.rollMasterKey();
    var expirer = new ContainerAllocationExpirer(nowhere) { // Only the node state machine would ever empty it.
      @Override
      public void register(AllocationExpirationInfo container) {}
    };
    var made = new RMContextImpl(nowhere, expirer, null, null, null, null, containerTokens, nodeTokens, null, scheduler);
    var labels = new RMNodeLabelsManager();
    labels.init(conf);
    made.setNodeLabelManager(labels);
    made.setYarnConfiguration(conf);
    made.setRMApplicationHistoryWriter(new RMApplicationHistoryWriter());
    made.setSystemMetricsPublisher(new NoOpSystemMetricPublisher());
    made.setAllocationTagsManager(new AllocationTagsManager(made));
    made.setQueuePlacementManager(new PlacementManager());
    return made;
  }

  class Node extends RMNodeImpl {
    final List<List<ContainerId>> ending = new ArrayList<>(); // A ring, indexed by round.
    List<ContainerStatus> launched = new ArrayList<>();

    Node(int n) {
      super(NodeId.newInstance("node" + n, 1), context, "node" + n, 1, 2, new NodeBase("node" + n, "/rack" + n / 40),
          Resource.newInstance(NODE_GB * GB, NODE_VCORES), "");
      for (int i = 0; i <= LONGEST_LIFE; i++) ending.add(new ArrayList<>());
    }

    void launch(ContainerId id, int life) {
      launched.add(ContainerStatus.newInstance(id, ContainerState.RUNNING, "", 0));
      ending.get((round + life) % ending.size()).add(id);
    }

    @Override
    public NodeState getState() { return NodeState.RUNNING; }

    @Override
    public List<UpdatedContainerInfo> pullContainerUpdates() {
      List<ContainerId> due = ending.get(round % ending.size());
      List<ContainerStatus> finished = new ArrayList<>();
      for (ContainerId id : due) {
        finished.add(ContainerStatus.newInstance(id, ContainerState.COMPLETE, "", 0));
        apps.get(id.getApplicationAttemptId().getApplicationId().getId()).toAsk++;
      }
      released += due.size();
      due.clear();
      var report = new UpdatedContainerInfo(launched, finished, List.of());
      launched = new ArrayList<>();
      return List.of(report);
    }
  }

  class App {
    final int a;
    final ApplicationAttemptId attempt;
    final Resource size;
    int toAsk;
    long collected;

    App(int a, int width) {
      int s = a + a / 100;
      String queue = leaf(a % 100), user = "user" + s % 100;
      ApplicationId id = ApplicationId.newInstance(1, a);
      this.a = a;
      attempt = ApplicationAttemptId.newInstance(id, 1);
      size = Resource.newInstance((1 + s % 8) * GB, 1);
      toAsk = width;
      var submission = ApplicationSubmissionContext.newInstance(id, "churn", queue, Priority.newInstance(0),
          ContainerLaunchContext.newInstance(null, null, null, null, null, null), true, false, 1, size);
      context.getRMApps().put(id, new RMAppImpl(id, context, conf, "churn", user, queue, submission, scheduler, null,
          0, "YARN", null, new ArrayList<>()));
      scheduler.handle(new AppAddedSchedulerEvent(id, queue, user, new ApplicationPlacementContext(queue)));
      scheduler.handle(new AppAttemptAddedSchedulerEvent(attempt, false));
    }

    void heartbeat() {
      List<ResourceRequest> asks = new ArrayList<>();
      if (toAsk > 0) { // An ask states the total outstanding, not an increment.
        int total = scheduler.getApplicationAttempt(attempt).getOutstandingAsksCount(ASK_KEY) + toAsk;
        asks.add(ResourceRequest.newBuilder().priority(PRIORITY).resourceName(ResourceRequest.ANY).capability(size)
            .numContainers(total).allocationRequestId(ASK_KEY.getAllocationRequestId()).build());
        toAsk = 0;
      }
      Allocation reply = scheduler.allocate(attempt, asks, null, List.of(), null, null, new ContainerUpdates());
      for (Container granted : reply.getContainers()) {
        nodes.get(granted.getNodeId()).launch(granted.getId(), (int) (5 + (a + 7 * collected++) % 11));
      }
    }
  }

  /** Plays some rounds and returns the mean share of cluster memory in use. */
  double play(int rounds) {
    double used = 0;
    for (int end = round + rounds; round < end; round++) {
      for (App app : apps) app.heartbeat();
      if (scheduler instanceof FairScheduler fair) fair.update();
      for (Node node : nodes.values()) scheduler.handle(new NodeUpdateSchedulerEvent(node));
      used += scheduler.getRootQueueMetrics().getAllocatedMB();
    }
    return used / rounds / nodes.size() / NODE_GB / GB;
  }

  String measure() {
    int nodeCount = number("nodes"), appCount = number("apps");
    int width = (int) Math.round(Double.parseDouble(flags.get("load")) * nodeCount * NODE_GB / (4.5 * appCount));
    QueueMetrics metrics = scheduler.getRootQueueMetrics();

    long empty = liveHeap();
    for (int n = 0; n < nodeCount; n++) {
      Node node = new Node(n);
      nodes.put(node.getNodeID(), node);
      context.getRMNodes().put(node.getNodeID(), node);
      scheduler.handle(new NodeAddedSchedulerEvent(node));
    }
    long withNodes = liveHeap();
    for (int a = 0; a < appCount; a++) apps.add(new App(a, width));
    long withApps = liveHeap();
    play(number("warmup"));
    long full = liveHeap();
    int running = metrics.getAllocatedContainers();

    var system = (com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    var threads = ManagementFactory.getThreadMXBean();
    long before = released, wall = System.nanoTime();
    long cpu = system.getProcessCpuTime(), thread = threads.getCurrentThreadCpuTime();
    double used = play(number("rounds"));
    wall = System.nanoTime() - wall;
    cpu = system.getProcessCpuTime() - cpu;
    thread = threads.getCurrentThreadCpuTime() - thread;
    long count = released - before;

    if (count == 0 || released != metrics.getAggegatedReleasedContainers()) {
      throw new IllegalStateException(released + " finished, " + metrics.getAggegatedReleasedContainers() + " released");
    }
    StringBuilder line = new StringBuilder();
    flags.forEach((name, value) -> line.append(name + "=" + value + " "));
    return line + String.format(Locale.ROOT,
        "containers=%d per_s=%.0f per_cpu_s=%.0f per_thread_s=%.0f running=%d used=%.3f "
            + "heap_mb=%d node_bytes=%d app_bytes=%d container_bytes=%d",
        count, 1e9 * count / wall, 1e9 * count / cpu, 1e9 * count / thread, running, used,
        full >> 20, (withNodes - empty) / nodeCount, (withApps - withNodes) / appCount, (full - withApps) / running);
  }

  int number(String flag) {
    return Integer.parseInt(flags.get(flag));
  }

  static long liveHeap() {
    System.gc();
    System.gc();
    return ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
  }
}
