import java.nio.ByteBuffer;
import java.nio.file.*;
import java.util.*;
import java.util.function.Consumer;
import org.apache.hadoop.yarn.api.*;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.util.*;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.client.NMProxy;
import org.apache.hadoop.yarn.ipc.YarnRPC;

/** A master's calls to a node. */
class ConductNodes extends Conduct {
  final Path scratch = Files.createTempDirectory("conduct");

  ConductNodes() throws Exception {}

  /** Without NMClient, which answers some questions itself. */
  ContainerManagementProtocol node(Master am, NodeId node) {
    UserGroupInformation user = UserGroupInformation.createRemoteUser(am.attempt.toString());
    var address = NetUtils.createSocketAddr(node.toString());
    user.addToken(ConverterUtils.convertFromYarn(am.tokens.getToken(node.toString()), address));
    return NMProxy.createNMProxy(conf, ContainerManagementProtocol.class, user, YarnRPC.create(conf), address);
  }

  static Object outcome(int succeeded, Map<ContainerId, SerializedException> failed) {
    return all(succeeded, failed.values().stream().map(e -> e.deSerialize().getClass().getSimpleName()).toList());
  }

  static Object start(ContainerManagementProtocol node, ContainerLaunchContext launch, Token... tokens) throws Exception {
    var requests = Arrays.stream(tokens).map(token -> StartContainerRequest.newInstance(launch, token)).toList();
    StartContainersResponse reply = node.startContainers(StartContainersRequest.newInstance(requests));
    return outcome(reply.getSuccessfullyStartedContainers().size(), reply.getFailedRequests());
  }

  static Object stop(ContainerManagementProtocol node, ContainerId... ids) throws Exception {
    StopContainersResponse reply = node.stopContainers(StopContainersRequest.newInstance(List.of(ids)));
    return outcome(reply.getSuccessfullyStoppedContainers().size(), reply.getFailedRequests());
  }

  static Object statuses(ContainerManagementProtocol node, ContainerId... ids) throws Exception {
    GetContainerStatusesResponse reply = node.getContainerStatuses(GetContainerStatusesRequest.newInstance(List.of(ids)));
    return outcome(reply.getContainerStatuses().size(), reply.getFailedRequests());
  }

  LocalResource file(String name, String text) throws Exception {
    Path path = Files.writeString(scratch.resolve(name), text);
    return LocalResource.newInstance(URL.newInstance("file", null, -1, path.toString()), LocalResourceType.FILE,
        LocalResourceVisibility.APPLICATION, Files.size(path), Files.getLastModifiedTime(path).toMillis());
  }

  /** Its exit status, and the lines that it added to the file $OUT. */
  void ran(Master am, String name, String command, Consumer<ContainerLaunchContext> change) {
    check(name, () -> {
      Path out = Files.createTempFile(scratch, "out", "");
      ContainerLaunchContext launch = shell(command.replace("$OUT", out.toString()));
      change.accept(launch);
      Container container = am.obtain();
      try {
        am.nm.startContainer(container, launch);
        return all(am.outcome(container).getExitStatus(), Files.readAllLines(out));
      } finally {
        am.release(container.getId());
      }
    });
  }

  static Consumer<ContainerLaunchContext> retry(ContainerRetryPolicy policy, Set<Integer> codes, int times) {
    return launch -> launch.setContainerRetryContext(ContainerRetryContext.newInstance(policy, codes, times, 10));
  }

  void ask() throws Exception {
    try (Master am = registered(); Master other = registered()) {
      calls(am, other);
    }
    awaitIdle();
    try (Master am = registered()) {
      launches(am);
      localizing(am);
    }
    awaitIdle();
    org.apache.hadoop.fs.FileUtil.fullyDelete(scratch.toFile());
  }

  void calls(Master am, Master other) throws Exception {
    for (Master each : List.of(am, other)) ConductPlacement.send(each, ConductPlacement.request(1, 2, "a", ConductPlacement.APART));
    List<Container> ours = grants(am, 2);
    grants(other, 2);
    Container sleeper = ours.get(0), elsewhere = ours.get(1);
    ContainerId id = sleeper.getId();
    ContainerManagementProtocol node = node(am, sleeper.getNodeId()), strangers = node(other, sleeper.getNodeId());
    Token token = sleeper.getContainerToken();
    check("status before start", "is not handled by this NodeManager", () -> am.nm.getContainerStatus(id, sleeper.getNodeId()));
    check("stop before start", () -> stop(node, id));
    check("start nothing", () -> start(node, shell("true")));
    check("start on the wrong node", () -> start(node, shell("true"), elsewhere.getContainerToken()));
    check("start with a wrong password", () -> start(node, shell("true"), Token.newInstance(bytes(token.getIdentifier()), token.getKind(), new byte[20], token.getService())));
    check("start another application's container", () -> start(strangers, shell("true"), token));
    check("start twice in one call", () -> start(node, shell("sleep 60"), token, token));
    check("status after start", () -> {
      ContainerStatus s = until(() -> am.nm.getContainerStatus(id, sleeper.getNodeId()), now -> now.getContainerSubState() == ContainerSubState.RUNNING);
      return all(s.getState(), s.getExitStatus(), s.getCapability(), s.getExecutionType());
    });
    check("start again while it runs", () -> start(node, shell("true"), token));
    check("statuses of a known and an unknown", () -> statuses(node, id, elsewhere.getId()));
    check("statuses of none", () -> statuses(node));
    check("status of another application's container", () -> statuses(strangers, id));
    check("stop another application's container", () -> stop(strangers, id));
    attempt("signal at the node, for a container that never was", () -> node.signalToContainer(SignalContainerRequest.newInstance(elsewhere.getId(), SignalContainerCommand.OUTPUT_THREAD_DUMP)));
    attempt("commit with nothing to commit", () -> node.commitLastReInitialization(id));
    attempt("roll back with nothing to roll back", () -> node.rollbackLastReInitialization(id));
    attempt("restart a container that never was", () -> node.restartContainer(elsewhere.getId()));
    pause(300);
    check("stop", () -> {
      Object stopped = stop(node, id);
      ContainerStatus status = am.outcome(sleeper);
      return all(stopped, status.getState(), status.getExitStatus(), status.getDiagnostics().contains("Container killed by the ApplicationMaster"));
    });
    check("stop twice", () -> stop(node, id));
    check("start again after it has ended", () -> start(node, shell("true"), token));
    ContainerManagementProtocol far = node(am, elsewhere.getNodeId());
    start(far, shell("sleep 60"), elsewhere.getContainerToken());
    until(() -> am.nm.getContainerStatus(elsewhere.getId(), elsewhere.getNodeId()).getContainerSubState(), ContainerSubState.RUNNING::equals);
    pause(300);
    attempt("restart a container", () -> far.restartContainer(elsewhere.getId()));
    check("a released container is killed at its node", () -> {
      Container container = running(am, ask(0, 1024, 1), "echo \\$\\$ >" + scratch + "/pid.new; mv " + scratch + "/pid.new " + scratch + "/pid; sleep 60");
      long pid = Long.parseLong(Files.readString(until(() -> scratch.resolve("pid"), Files::exists)).trim());
      am.release(container.getId());
      return until(() -> ProcessHandle.of(pid).isPresent(), alive -> !alive);
    });
    check("signal at the node", () -> {
      Container container = running(am, ask(0, 1024, 1), "sleep 60");
      node(am, container.getNodeId()).signalToContainer(SignalContainerRequest.newInstance(container.getId(), SignalContainerCommand.FORCEFUL_SHUTDOWN));
      return am.outcome(container).getExitStatus();
    });
  }

  static byte[] bytes(ByteBuffer buffer) {
    byte[] bytes = new byte[buffer.remaining()];
    buffer.duplicate().get(bytes);
    return bytes;
  }

  void launches(Master am) throws Exception {
    ran(am, "exit 3", "exit 3", l -> {});
    ran(am, "exit 255", "exit 255", l -> {});
    ran(am, "unknown program", "no-such-program", l -> {});
    ran(am, "no command", "", l -> l.setCommands(List.of()));
    ran(am, "environment", "for v in CONTAINER_ID HADOOP_TOKEN_FILE_LOCATION HOME JVM_PID LOCAL_DIRS LOCAL_USER_DIRS LOGNAME LOG_DIRS "
        + "NM_HOST NM_HTTP_PORT NM_PORT PWD USER; do printenv \\$v >/dev/null || echo \\$v; done >$OUT", l -> {});
    ran(am, "variables that refer to each other", "printenv A >$OUT", l -> l.setEnvironment(Map.of("A", "{{Z}}<CPS>$Z", "Z", "z")));
    ran(am, "variable that the node sets too", "printenv NM_PORT | grep -c mine >$OUT", l -> l.setEnvironment(Map.of("NM_PORT", "mine")));
    ran(am, "command in several words", "", l -> l.setCommands(List.of("exit", "6")));
    ran(am, "log directory", "test -d <LOG_DIR> && test <LOG_DIR> = \\$LOG_DIRS", l -> {});
    ran(am, "temporary directory", "test -d tmp", l -> {});
    ran(am, "empty variable", "printenv A | wc -c >$OUT", l -> l.setEnvironment(Map.of("A", "")));
    ran(am, "variable with a name that no shell takes", "true", l -> l.setEnvironment(Map.of("a.b", "c")));
    ran(am, "a container kills itself", "kill -9 \\$\\$", l -> {});
    ran(am, "unknown auxiliary service", "true", l -> l.setServiceData(Map.of("absent", ByteBuffer.allocate(1))));
    ran(am, "unreadable tokens", "true", l -> l.setTokens(ByteBuffer.wrap(new byte[] {1, 2, 3})));
    String failing = "echo ran >>$OUT; exit 4";
    ran(am, "retry on all errors", failing, retry(ContainerRetryPolicy.RETRY_ON_ALL_ERRORS, null, 1));
    ran(am, "retry on this code", failing, retry(ContainerRetryPolicy.RETRY_ON_SPECIFIC_ERROR_CODES, Set.of(4), 1));
    ran(am, "retry on another code", failing, retry(ContainerRetryPolicy.RETRY_ON_SPECIFIC_ERROR_CODES, Set.of(5), 1));
    ran(am, "never retry", failing, retry(ContainerRetryPolicy.NEVER_RETRY, null, 3));
    ran(am, "retry no times", failing, retry(ContainerRetryPolicy.RETRY_ON_ALL_ERRORS, null, 0));
    ran(am, "retry until it works", "test -e mark || { touch mark; exit 4; }", retry(ContainerRetryPolicy.RETRY_ON_ALL_ERRORS, null, -1));
  }

  void localizing(Master am) throws Exception {
    LocalResource data = file("data", "hello\n"), stale = file("stale", "old\n"), missing = file("missing", ""), resized = file("resized", "text\n");
    stale.setTimestamp(1);
    resized.setSize(1);
    Files.delete(scratch.resolve("missing"));
    ran(am, "file under a nested name", "cat a/b >$OUT", l -> l.setLocalResources(Map.of("a/b", data)));
    ran(am, "one file under two names", "cat a b >$OUT", l -> l.setLocalResources(Map.of("a", data, "b", data)));
    ran(am, "file whose name has a space", "cat 'a b' >$OUT", l -> l.setLocalResources(Map.of("a b", data)));
    LocalResource foreign = file("foreign", "");
    foreign.setResource(URL.newInstance("nofs", null, -1, "/file"));
    ran(am, "file of an unknown scheme", "true", l -> l.setLocalResources(Map.of("f", foreign)));
    LocalResource notPacked = file("plain.zip", "text\n");
    notPacked.setType(LocalResourceType.ARCHIVE);
    ran(am, "archive that is not one", "true", l -> l.setLocalResources(Map.of("f", notPacked)));
    ran(am, "file that has changed", "true", l -> l.setLocalResources(Map.of("f", stale)));
    ran(am, "file of another size", "cat f >$OUT", l -> l.setLocalResources(Map.of("f", resized)));
    ran(am, "missing file", "true", l -> l.setLocalResources(Map.of("f", missing)));
    Container waiter = running(am, ask(0, 1024, 1), "until test -e late; do sleep 0.05; done; grep -q hello late && exit 5");
    Container sleeper = running(am, ask(0, 1024, 1), "sleep 60");
    Use<String> state = key -> until(() -> am.nm.getLocalizationStatuses(sleeper.getId(), sleeper.getNodeId()).stream()
        .filter(s -> s.getResourceKey().equals(key)).map(s -> s.getLocalizationState().name()).toList(), now -> !now.isEmpty() && !now.contains("PENDING"));
    check("localize into a running container", () -> {
      am.nm.localize(waiter.getId(), waiter.getNodeId(), Map.of("late", data));
      return am.outcome(waiter).getExitStatus();
    });
    attempt("localize into an ended container", () -> am.nm.localize(waiter.getId(), waiter.getNodeId(), Map.of("later", data)));
    check("status of a localized file", () -> {
      am.nm.localize(sleeper.getId(), sleeper.getNodeId(), Map.of("good", file("good", "")));
      return state.of("good");
    });
    check("localize a missing file", () -> {
      missing.setResource(URL.newInstance("file", null, -1, scratch + "/absent"));
      am.nm.localize(sleeper.getId(), sleeper.getNodeId(), Map.of("bad", missing));
      return all(state.of("bad"), am.nm.getContainerStatus(sleeper.getId(), sleeper.getNodeId()).getState());
    });
  }
}
