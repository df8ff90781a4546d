import com.fasterxml.jackson.databind.*;
import com.fasterxml.jackson.databind.node.*;
import java.io.*;
import java.lang.reflect.*;
import java.net.*;
import java.nio.file.*;
import java.security.PrivilegedExceptionAction;
import java.util.*;
import java.util.concurrent.*;
import org.apache.commons.io.FileUtils;
import org.apache.commons.lang3.reflect.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.net.*;
import org.apache.hadoop.security.*;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.conf.*;
import org.apache.hadoop.yarn.event.*;
import org.apache.hadoop.yarn.security.*;
import org.apache.hadoop.yarn.server.api.protocolrecords.*;
import org.apache.hadoop.yarn.server.api.records.*;
import org.apache.hadoop.yarn.server.resourcemanager.*;
import org.apache.hadoop.yarn.server.resourcemanager.amlauncher.*;
import org.apache.hadoop.yarn.server.resourcemanager.recovery.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.SchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fifo.FifoScheduler;
import org.apache.hadoop.yarn.util.Records;
import org.apache.hadoop.yarn.util.resource.*;
import org.apache.log4j.ConsoleAppender;
import org.apache.log4j.Level;
import org.apache.log4j.Logger;
import org.apache.log4j.PatternLayout;

/**
 * Plays scenarios on Hadoop's real ResourceManager: one on each line of stdin, answered on one line of stdout.
 *
 * <p>The ResourceManager is initialised but never started, so it binds no port and schedules on no thread of its own.
 * This program plays the clients, masters and nodes by calling the methods behind the RPC servers, and delivers
 * Hadoop's internal events one at a time. The same question therefore always gets the same answer.
 */
@SuppressWarnings({"rawtypes", "unchecked", "deprecation"})
public class Oracle {
  static final ObjectMapper JSON = new ObjectMapper();
  static final Map<String, Class<?>> SCHEDULERS =
      Map.of("capacity", CapacityScheduler.class, "fair", FairScheduler.class, "fifo", FifoScheduler.class);
  /** Heartbeat rounds without a change that count as settled; enough to outlast every locality delay. */
  static final int QUIET_ROUNDS = 12;
  static final int QUIET_ROUNDS_FOR_MASTERS = 2;
  /** The facts that must agree under every node order; other facts are dropped where they disagree. */
  static final Set<String> ESSENTIAL = Set.of("state", "queue", "containers", "mb", "vcores");

  /** A step needs an application's master, and Hadoop has not started it. Such a step is dropped. */
  static class NotRunning extends RuntimeException {
    NotRunning(String message) {
      super(message);
    }
  }

  static final Map<String, String> DEFAULTS = new HashMap<>();
  static Path scratch;
  /** The scenario being played. Hadoop creates Racks and UserGroups by name, so they look here. */
  static JsonNode playing = JSON.createObjectNode();

  public static void main(String[] args) {
    int status = 0;
    try {
      isolate();
      BufferedReader lines = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
      for (String line = lines.readLine(); line != null; line = lines.readLine()) {
        ObjectNode scenario = (ObjectNode) JSON.readTree(line);
        try {
          record(scenario);
        } catch (Exception unplayable) {
          scenario.put("left_out", unplayable.toString());
        }
        System.out.println(scenario);
      }
    } catch (Throwable failure) {
      failure.printStackTrace();
      status = 1;
    }
    FileUtils.deleteQuietly(scratch.toFile());
    System.exit(status); // Hadoop leaves timer threads behind.
  }

  /** Scenarios name hosts, so the JVM gets a private hosts file in place of DNS. */
  static void isolate() throws Exception {
    scratch = Files.createTempDirectory("oracle");
    String self = new String(new ProcessBuilder("uname", "-n").start().getInputStream().readAllBytes()).trim();
    Path hosts = Files.writeString(scratch.resolve("hosts"), "127.0.0.1 localhost " + self + "\n");
    System.setProperty("jdk.net.hosts.file", hosts.toString());
    Thread.currentThread().setContextClassLoader(Oracle.class.getClassLoader());
    Logger.getRootLogger().removeAllAppenders();
    Logger.getRootLogger().addAppender(new ConsoleAppender(new PatternLayout("%p %c{1}: %m%n"), "System.err"));
    Logger.getRootLogger().setLevel(Level.toLevel(System.getenv("ORACLE_LOG"), Level.OFF));
    DefaultMetricsSystem.setMiniClusterMode(true);
    // Hadoop parses its default files again for each new Configuration, which would be most of the time taken.
    new YarnConfiguration().forEach(entry -> DEFAULTS.put(entry.getKey(), entry.getValue()));
    DEFAULTS.keySet().removeIf(key -> key.matches("(fs|ftp|ha|io|yarn.(nodemanager|federation|router|sharedcache))[.].*"));
  }

  static ObjectNode error(Throwable failure) {
    String message = String.valueOf(failure.getMessage()).replaceAll("(file:/*)?" + scratch + "/(conf\\d+/)?", "");
    return JSON.createObjectNode().put("error", message).put("error_class", failure.getClass().getName());
  }

  /** Plays a scenario with the nodes as listed, reversed and shuffled, and keeps what all three plays agree on. */
  static void record(ObjectNode scenario) throws Exception {
    List<ObjectNode> outcomes = play(scenario, 0);
    for (int order = 1; order <= 2 && !scenario.has("left_out"); order++) {
      List<ObjectNode> others = play(scenario, order);
      for (int n = 0; n < outcomes.size(); n++) {
        JsonNode other = others.get(n).path("apps");
        for (Map.Entry<String, JsonNode> app : outcomes.get(n).path("apps").properties()) {
          app.getValue().properties().removeIf(fact -> {
            boolean differs = !fact.getValue().equals(other.path(app.getKey()).get(fact.getKey()));
            if (differs && ESSENTIAL.contains(fact.getKey())) {
              scenario.put("left_out", "it depends on the order of heartbeats");
            }
            return differs && !ESSENTIAL.contains(fact.getKey());
          });
        }
      }
    }
    for (int n = 0; n < outcomes.size(); n++) {
      ((ObjectNode) scenario.get("steps").get(n)).set("expect", outcomes.get(n));
    }
  }

  static List<ObjectNode> play(JsonNode scenario, int order) throws Exception {
    playing = scenario;
    Map<String, String> settings = new HashMap<>();
    settings.put("yarn.scheduler.capacity.schedule-asynchronously.enable", "false");
    settings.put("yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill", "0");
    settings.put("yarn.resourcemanager.monitor.capacity.preemption.preemption-to-balance-queue-after-satisfied.max-wait-before-kill", "0");
    scenario.path("config").properties().forEach(entry -> settings.put(entry.getKey(), entry.getValue().asText()));
    String kind = scenario.required("scheduler").asText();
    String file = kind.equals("fair") ? scenario.path("allocations").asText("<allocations/>") : "<configuration/>";
    List<ObjectNode> outcomes = new ArrayList<>();
    try (Cluster cluster = new Cluster()) {
      cluster.boot(kind, file.getBytes("UTF-8"), settings);
      for (Map.Entry<String, JsonNode> label : scenario.path("labels").properties()) {
        NodeLabel declared = NodeLabel.newInstance(label.getKey(), label.getValue().asText().equals("exclusive"));
        cluster.getRMContext().getNodeLabelManager().addToCluserNodeLabels(List.of(declared));
      }
      for (JsonNode node : scenario.required("nodes")) {
        cluster.join(node);
      }
      if (order == 1) {
        Collections.reverse(cluster.nodes);
      }
      cluster.shuffler = order == 2 ? new Random(1) : null;
      for (Iterator<JsonNode> steps = scenario.required("steps").iterator(); steps.hasNext(); ) {
        JsonNode step = steps.next();
        ObjectNode outcome = JSON.createObjectNode();
        try {
          cluster.perform(step);
        } catch (UndeclaredThrowableException refusal) {
          outcome.setAll(error(refusal.getCause()));
        } catch (NotRunning unplayable) {
          if (order > 0) {
            throw unplayable;
          }
          steps.remove();
          continue;
        }
        cluster.drain();
        if (!step.path("hold").asBoolean()) {
          cluster.settle(step.has("preempt"), step.has("submit") ? QUIET_ROUNDS_FOR_MASTERS : QUIET_ROUNDS);
          outcome.set("apps", cluster.report());
        }
        outcomes.add(outcome);
      }
    }
    return outcomes;
  }

  static List<String> words(JsonNode array) {
    List<String> words = new ArrayList<>();
    array.forEach(word -> words.add(word.asText()));
    return words;
  }

  static Resource size(JsonNode source) {
    Resource size = Resource.newInstance(source.path("mb").asLong(1024), source.path("vcores").asInt(1));
    if (source.has("gpus")) {
      size.setResourceValue(ResourceInformation.GPU_URI, source.get("gpus").asLong());
    }
    return size;
  }

  static String rackOf(String host) {
    for (JsonNode node : playing.path("nodes")) {
      if (node.get("host").asText().equals(host) && node.has("rack")) {
        return node.get("rack").asText();
      }
    }
    return NetworkTopology.DEFAULT_RACK;
  }

  public static class Racks extends CachedDNSToSwitchMapping {
    public Racks() {
      super(null);
    }

    @Override
    public List<String> resolve(List<String> hosts) {
      return hosts.stream().map(Oracle::rackOf).toList();
    }
  }

  public static class UserGroups extends NullGroupsMapping {
    @Override
    public List<String> getGroups(String user) {
      return playing.path("groups").has(user) ? words(playing.get("groups").get(user)) : List.of(user);
    }

    @Override
    public Set<String> getGroupsSet(String user) {
      return new LinkedHashSet<>(getGroups(user));
    }
  }

  static class FakeNode {
    NodeId id;
    int responseId;
    final Map<ContainerId, ContainerState> containers = new LinkedHashMap<>();
  }

  static class FakeApp {
    RMApp real;
    /** The master's identity, from its registration until it unregisters. */
    UserGroupInformation master;
    int responseId, asks, preempted;
  }

  static class Cluster extends ResourceManager {
    final java.util.Queue<Runnable> events = new ConcurrentLinkedQueue<>();
    final List<FakeNode> nodes = new ArrayList<>();
    final Map<String, FakeApp> apps = new LinkedHashMap<>();
    Random shuffler;
    int submissions;
    long nowMs = 1_000_000;
    /** Grows with the time and with each grant and release, so that Fair's slow update runs only after one. */
    long updatedAt;

    void boot(String kind, byte[] schedulerFile, Map<String, String> settings) throws Exception {
      Path dir = Files.createTempDirectory(scratch, "conf");
      Path file = Files.write(dir.resolve(kind + "-scheduler.xml"), schedulerFile);
      // Classes add default files as they are loaded.
      ((List<?>) FieldUtils.readStaticField(Configuration.class, "defaultResources", true)).clear();
      Configuration conf = new YarnConfiguration();
      DEFAULTS.forEach(conf::set);
      conf.setClassLoader(new URLClassLoader(new java.net.URL[] {dir.toUri().toURL()}, Oracle.class.getClassLoader()));
      conf.set(YarnConfiguration.RM_SCHEDULER, SCHEDULERS.get(kind).getName());
      conf.set(YarnConfiguration.RM_HOSTNAME, "127.0.0.1");
      conf.set("yarn.scheduler.fair.allocation.file", file.toString());
      conf.set("yarn.node-attribute.fs-store.root-dir", dir.toUri().toString());
      conf.set("net.topology.node.switch.mapping.impl", Racks.class.getName());
      conf.set("hadoop.security.group.mapping", UserGroups.class.getName());
      settings.forEach(conf::set);
      ResourceUtils.resetResourceTypes(conf);
      // These constants would keep the last cluster's types, and then equal nothing.
      MethodUtils.invokeMethod(Resources.none(), true, "initResourceMap");
      MethodUtils.invokeMethod(Resources.unbounded(), true, "initResourceMap");
      Groups.getUserToGroupsMappingService(conf).refresh();
      init(conf);

      RMStateStore store = new NullRMStateStore() {
        @Override
        protected EventHandler getRMStateStoreEventHandler() {
          return event -> events.add(() -> handleStoreEvent((RMStateStoreEvent) event));
        }
      };
      store.setRMDispatcher(rmContext.getDispatcher());
      rmContext.setStateStore(store);
      rmContext.getContainerTokenSecretManager().rollMasterKey();
      rmContext.getNMTokenSecretManager().rollMasterKey();
      rmContext.getAMRMTokenSecretManager().start();
      ((AbstractYarnScheduler) scheduler).setClock(() -> nowMs);
    }

    /** Forgets the state that Hadoop keeps in static fields, so the next cluster starts clean. */
    @Override
    protected void serviceStop() throws Exception {
      try {
        super.serviceStop();
      } catch (RuntimeException halfBuilt) {
        Logger.getRootLogger().debug("Stopping", halfBuilt);
      }
      QueueMetrics.clearQueueMetrics();
      DefaultMetricsSystem.shutdown();
      YarnAuthorizationProvider.destroy();
      // A manager that was never started leaves its timers running, and each keeps all of it in memory.
      for (Thread thread : Thread.getAllStackTraces().keySet()) {
        if (thread.getClass().getName().equals("java.util.TimerThread")) {
          Object tasks = FieldUtils.readField(thread, "queue", true);
          synchronized (tasks) {
            FieldUtils.writeField(thread, "newTasksMayBeScheduled", false, true);
            MethodUtils.invokeMethod(tasks, true, "clear");
            tasks.notify();
          }
        } else if (thread.getName().equals("EventQueueSizeMetricThread")) {
          Object worker = FieldUtils.readField(thread, "target", true);
          ((ExecutorService) FieldUtils.readField(worker, "this$0", true)).shutdownNow();
        }
      }
    }

    @Override
    protected Dispatcher createDispatcher() {
      Map<Class<?>, List<EventHandler>> handlers = new HashMap<>();
      return new Dispatcher() {
        public void register(Class<? extends Enum> type, EventHandler handler) {
          handlers.computeIfAbsent(type, unused -> new ArrayList<>()).add(handler);
        }

        public EventHandler<Event> getEventHandler() {
          return event -> events.add(() -> handlers.get(event.getType().getDeclaringClass()).forEach(h -> h.handle(event)));
        }
      };
    }

    @Override
    protected EventHandler<SchedulerEvent> createSchedulerEventDispatcher() {
      return scheduler;
    }

    @Override
    protected ApplicationMasterLauncher createAMLauncher() {
      return new ApplicationMasterLauncher(rmContext) {
        @Override
        public void handle(AMLauncherEvent event) {
          if (event.getType() == AMLauncherEventType.LAUNCH) {
            launch(event.getAppAttempt().getMasterContainer());
            rmContext.getDispatcher().getEventHandler().handle(
                new RMAppAttemptEvent(event.getAppAttempt().getAppAttemptId(), RMAppAttemptEventType.LAUNCHED));
          }
        }
      };
    }

    void drain() {
      for (Runnable event = events.poll(); event != null; event = events.poll()) {
        event.run();
      }
    }

    void join(JsonNode description) throws Exception {
      FakeNode node = new FakeNode();
      node.id = NodeId.newInstance(description.required("host").asText(), 8041);
      NetUtils.addStaticResolution(node.id.getHost(), "localhost");
      if (description.has("label")) {
        rmContext.getNodeLabelManager().replaceLabelsOnNode(Map.of(node.id, Set.of(description.get("label").asText())));
      }
      RegisterNodeManagerRequest request =
          RegisterNodeManagerRequest.newInstance(node.id, 8042, size(description), "3.5.0", List.of(), List.of());
      request.setNodeStatus(status(node));
      RegisterNodeManagerResponse response = resourceTracker.registerNodeManager(request);
      if (response.getNodeAction() != NodeAction.NORMAL) {
        throw new IllegalArgumentException(response.getDiagnosticsMessage());
      }
      nodes.add(node);
      drain();
    }

    NodeStatus status(FakeNode node) {
      List<ContainerStatus> statuses = new ArrayList<>();
      node.containers.forEach((id, state) -> statuses.add(ContainerStatus.newInstance(id, state, "", 0)));
      NodeHealthStatus health = NodeHealthStatus.newInstance(true, "", 0);
      return NodeStatus.newInstance(node.id, node.responseId, statuses, List.of(), health, null, null, null);
    }

    void heartbeat(FakeNode node) throws Exception {
      QueueMetrics metrics = scheduler.getRootQueueMetrics();
      long stamp = nowMs + metrics.getAggregateAllocatedContainers() + metrics.getAggegatedReleasedContainers();
      if (scheduler instanceof FairScheduler fair && stamp != updatedAt) {
        fair.update();
        updatedAt = stamp;
      }
      NodeHeartbeatResponse response = resourceTracker.nodeHeartbeat(NodeHeartbeatRequest.newInstance(status(node),
          rmContext.getContainerTokenSecretManager().getCurrentKey(), rmContext.getNMTokenSecretManager().getCurrentKey(), null));
      node.responseId = response.getResponseId();
      node.containers.values().removeIf(state -> state == ContainerState.COMPLETE);
      response.getContainersToCleanup().forEach(id -> node.containers.replace(id, ContainerState.COMPLETE));
      drain();
    }

    void launch(Container container) {
      set(container, ContainerState.RUNNING);
    }

    void set(Container container, ContainerState state) {
      nodes.stream().filter(n -> n.id.equals(container.getNodeId())).forEach(n -> n.containers.put(container.getId(), state));
    }

    /** Hadoop's refusals leave here wrapped in an UndeclaredThrowableException; anything else is our mistake. */
    void perform(JsonNode step) throws Exception {
      if (step.has("submit")) {
        submit(step);
      } else if (step.has("ask")) {
        ask(running(step.get("ask")), step);
      } else if (step.has("blacklist")) {
        allocate(running(step.get("blacklist")), List.of(),
            ResourceBlacklistRequest.newInstance(words(step.path("add")), words(step.path("remove"))));
      } else if (step.has("finish")) {
        FakeApp app = running(step.get("finish"));
        var request = FinishApplicationMasterRequest.newInstance(FinalApplicationStatus.SUCCEEDED, "", "");
        as(app.master, () -> masterService.finishApplicationMaster(request));
        app.master = null;
        set(app.real.getCurrentAppAttempt().getMasterContainer(), ContainerState.COMPLETE);
      } else if (step.has("leave")) {
        NodeId id = NodeId.newInstance(step.get("leave").asText(), 8041);
        resourceTracker.unRegisterNodeManager(UnRegisterNodeManagerRequest.newInstance(id));
        nodes.removeIf(node -> node.id.equals(id));
      } else if (step.has("join")) {
        join(step.get("join"));
      } else if (!step.has("preempt")) {
        throw new IllegalArgumentException("Unknown step " + step);
      }
    }

    FakeApp running(JsonNode name) {
      FakeApp app = apps.get(name.asText());
      if (app == null || app.master == null || app.real.getState() != RMAppState.RUNNING) {
        throw new NotRunning(name + " runs under only some orders of heartbeats");
      }
      return app;
    }

    static <T> T as(UserGroupInformation caller, PrivilegedExceptionAction<T> call) throws Exception {
      return caller.doAs(call);
    }

    void submit(JsonNode step) throws Exception {
      Thread.sleep(2); // Some tie-breaks use the wall clock's start time.
      ApplicationSubmissionContext context = Records.newRecord(ApplicationSubmissionContext.class);
      context.setApplicationId(ApplicationId.newInstance(1_000_000_000_000L, ++submissions));
      context.setApplicationName(step.get("submit").asText());
      context.setQueue(step.path("queue").asText("default"));
      context.setResource(size(step));
      context.setMaxAppAttempts(1);
      context.setNodeLabelExpression(step.path("label").textValue());
      context.setAMContainerSpec(Records.newRecord(ContainerLaunchContext.class));
      if (step.has("priority")) {
        context.setPriority(Priority.newInstance(step.get("priority").asInt()));
      }
      as(UserGroupInformation.createRemoteUser(step.path("user").asText("alice")),
          () -> getClientRMService().submitApplication(SubmitApplicationRequest.newInstance(context)));
      FakeApp app = new FakeApp();
      app.real = rmContext.getRMApps().get(context.getApplicationId());
      apps.put(step.get("submit").asText(), app);
    }

    /** Sends the host, rack and "*" rows that Hadoop's own client library would send. */
    void ask(FakeApp app, JsonNode step) throws Exception {
      boolean relax = step.path("relax").asBoolean(true);
      Map<String, Boolean> places = new LinkedHashMap<>();
      for (String host : words(step.path("hosts"))) {
        places.put(host, true);
        places.put(rackOf(host), relax);
      }
      words(step.path("racks")).forEach(rack -> places.put(rack, true));
      places.put(ResourceRequest.ANY, relax);
      var priority = Priority.newInstance(step.path("priority").asInt(++app.asks));
      List<ResourceRequest> rows = new ArrayList<>();
      places.forEach((place, relaxed) -> rows.add(ResourceRequest.newInstance(priority, place, size(step),
          step.required("count").asInt(), relaxed, place.equals(ResourceRequest.ANY) ? step.path("label").textValue() : null)));
      allocate(app, rows, null);
    }

    void allocate(FakeApp app, List<ResourceRequest> rows, ResourceBlacklistRequest blacklist) throws Exception {
      AllocateRequest request = AllocateRequest.newInstance(app.responseId, 0, rows, List.of(), blacklist);
      AllocateResponse response = as(app.master, () -> masterService.allocate(request));
      app.responseId = response.getResponseId();
      response.getAllocatedContainers().forEach(this::launch);
      for (ContainerStatus ended : response.getCompletedContainersStatuses()) {
        app.preempted += ended.getExitStatus() == ContainerExitStatus.PREEMPTED ? 1 : 0;
      }
      drain();
    }

    /** One turn of an application's master: register once launched, then collect containers. */
    void turn(FakeApp app) throws Exception {
      RMAppAttempt attempt = app.real.getCurrentAppAttempt();
      RMAppAttemptState state = attempt == null ? null : attempt.getAppAttemptState();
      if (state == RMAppAttemptState.LAUNCHED) {
        app.master = UserGroupInformation.createRemoteUser(attempt.getAppAttemptId().toString());
        app.master.addTokenIdentifier(new AMRMTokenIdentifier(attempt.getAppAttemptId(), 0));
        var request = RegisterApplicationMasterRequest.newInstance("localhost", 0, "");
        as(app.master, () -> masterService.registerApplicationMaster(request));
        drain();
      } else if (state == RMAppAttemptState.RUNNING) {
        allocate(app, List.of(), null);
      }
    }

    void settle(boolean preempting, int quietRounds) throws Exception {
      if (shuffler != null) {
        Collections.shuffle(nodes, shuffler);
      }
      JsonNode before = null;
      for (int quiet = 0, rounds = 0; quiet < quietRounds; rounds++) {
        if (rounds > 300) {
          throw new IllegalStateException("it never settles");
        }
        nowMs += 1000;
        for (FakeNode node : nodes) {
          heartbeat(node);
        }
        for (FakeApp app : apps.values()) {
          turn(app);
        }
        ObjectNode after = report();
        after.forEach(app -> ((ObjectNode) app).remove("reserved_mb"));
        quiet = after.equals(before) ? quiet + 1 : 0;
        before = after;
        if (preempting && quiet >= 2) {
          preempt();
        }
      }
    }

    /** One pass of the scheduler's preemption, without the wait between warning and kill. */
    void preempt() throws Exception {
      if (scheduler instanceof FairScheduler fair) {
        fair.update();
        Object chooser = Objects.requireNonNull(FieldUtils.readField(fair, "preemptionThread", true), "preemption is off");
        Object starved = MethodUtils.invokeMethod(fair.getContext(), true, "getStarvedApps");
        var waiting = (java.util.Queue<FSAppAttempt>) FieldUtils.readField(starved, "appsToProcess", true);
        for (FSAppAttempt app = waiting.poll(); app != null; app = waiting.poll()) {
          for (var victim : (List<RMContainer>) MethodUtils.invokeMethod(chooser, true, "identifyContainersToPreempt", app)) {
            var status = SchedulerUtils.createPreemptedContainerStatus(victim.getContainerId(), SchedulerUtils.PREEMPTED_CONTAINER);
            fair.completedContainer(victim, status, RMContainerEventType.KILL);
          }
        }
      } else {
        var monitor = ((AbstractYarnScheduler) scheduler).getSchedulingMonitorManager().getAvailableSchedulingMonitor();
        Objects.requireNonNull(monitor, "preemption is off").invokePolicy();
      }
      drain();
    }

    ObjectNode report() {
      ObjectNode report = JSON.createObjectNode();
      apps.forEach((name, app) -> {
        YarnApplicationState state = app.real.createApplicationState();
        ObjectNode row = report.putObject(name).put("state", state.name()).put("queue", app.real.getQueue());
        RMAppAttempt attempt = app.real.getCurrentAppAttempt();
        SchedulerApplicationAttempt held =
            attempt == null ? null : ((AbstractYarnScheduler) scheduler).getApplicationAttempt(attempt.getAppAttemptId());
        Collection<RMContainer> live = held == null ? List.of() : held.getLiveContainers();
        row.put("containers", live.size());
        row.put("mb", live.stream().mapToLong(c -> c.getAllocatedResource().getMemorySize()).sum());
        row.put("vcores", live.stream().mapToInt(c -> c.getAllocatedResource().getVirtualCores()).sum());
        if (state == YarnApplicationState.RUNNING && held != null && playing.path("show_hosts").asBoolean()) {
          Map<String, Integer> hosts = new TreeMap<>();
          live.stream().filter(c -> !c.isAMContainer()).forEach(c -> hosts.merge(c.getAllocatedNode().getHost(), 1, Integer::sum));
          row.set("hosts", JSON.valueToTree(hosts));
        }
        long reservedMb = held == null ? 0 : held.getReservedContainers().stream().mapToLong(c -> c.getReservedResource().getMemorySize()).sum();
        if (reservedMb > 0) {
          row.put("reserved_mb", reservedMb);
        }
        if (app.preempted > 0) {
          row.put("preempted", app.preempted);
        }
      });
      return report;
    }
  }
}
