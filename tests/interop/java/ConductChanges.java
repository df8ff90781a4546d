import java.util.*;
import org.apache.hadoop.yarn.api.*;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.util.*;

/** Changing, signalling and ending an application, as its owner and as others. */
class ConductChanges extends Conduct {
  ConductChanges() throws Exception {}

  static Priority priority(ApplicationClientProtocol line, ApplicationId id, int priority) throws Exception {
    return line.updateApplicationPriority(UpdateApplicationPriorityRequest.newInstance(id, Priority.newInstance(priority))).getApplicationPriority();
  }

  static String expire(ApplicationClientProtocol line, ApplicationId id, String time) throws Exception {
    var request = UpdateApplicationTimeoutsRequest.newInstance(id, Map.of(ApplicationTimeoutType.LIFETIME, time));
    return line.updateApplicationTimeouts(request).getApplicationTimeouts().get(ApplicationTimeoutType.LIFETIME);
  }

  static String inHours(int hours) {
    return Times.formatISO8601(System.currentTimeMillis() + hours * 3_600_000L);
  }

  static long hoursUntil(String time) throws Exception {
    return Math.round((Times.parseISO8601ToLocalTimeInMillis(time) - System.currentTimeMillis()) / 3.6e6);
  }

  String move(ApplicationClientProtocol line, ApplicationId id, String queue) throws Exception {
    line.moveApplicationAcrossQueues(MoveApplicationAcrossQueuesRequest.newInstance(id, queue));
    return report(id).getQueue();
  }

  static void signal(ApplicationClientProtocol line, ContainerId id, SignalContainerCommand command) throws Exception {
    line.signalToContainer(SignalContainerRequest.newInstance(id, command));
  }

  /** Every change, one after another. */
  void everything(String whose, ApplicationClientProtocol line, ApplicationAttemptId attempt, ContainerId container, String phrase) {
    ApplicationId id = attempt.getApplicationId();
    check("priority of " + whose, phrase, () -> priority(line, id, 1));
    check("lifetime of " + whose, phrase, () -> hoursUntil(expire(line, id, inHours(5))));
    check("move " + whose, phrase, () -> move(line, id, "other"));
    attempt("signal " + whose, phrase, () -> signal(line, container, SignalContainerCommand.OUTPUT_THREAD_DUMP));
    attempt("fail " + whose, phrase, () -> line.failApplicationAttempt(FailApplicationAttemptRequest.newInstance(attempt)));
    attempt("kill " + whose, phrase, () -> line.forceKillApplication(KillApplicationRequest.newInstance(id)));
  }

  void ask() throws Exception {
    everything("an unknown application", rpc, UNKNOWN_ATTEMPT, UNKNOWN_CONTAINER, null);
    try (Master am = registered()) {
      Container held = am.obtain();
      everything("another's application", rpcOf("bob"), am.attempt, held.getId(), "cannot perform operation MODIFY_APP");
      check("raise the priority", () -> all(priority(rpc, am.id, 3), report(am.id).getPriority(), am.heartbeat().getApplicationPriority()));
      check("raise the priority past the maximum", () -> priority(rpc, am.id, Integer.MAX_VALUE));
      check("lower the priority below zero", () -> priority(rpc, am.id, -2));
      check("priority by an administrator", () -> priority(rpcOf("keeper"), am.id, 4));
      check("set a lifetime", () -> all(hoursUntil(expire(rpc, am.id, inHours(5))), ConductSubmissions.minutesLeft(report(am.id))));
      check("lifetime in the past", "Expire time is less than current time", () -> expire(rpc, am.id, inHours(-1)));
      verdict("lifetime that is no time", () -> expire(rpc, am.id, "soon"));
      verdict("lifetime without a zone", () -> expire(rpc, am.id, "2099-01-01T00:00:00.000"));
      check("no lifetime at all", "At least one", () -> rpc.updateApplicationTimeouts(UpdateApplicationTimeoutsRequest.newInstance(am.id, Map.of())));
      check("move to the same queue", () -> move(rpc, am.id, "default"));
      check("move to an unknown queue", () -> move(rpc, am.id, "nowhere"));
      check("move to a parent queue", () -> move(rpc, am.id, "root"));
      check("move to a stopped queue", () -> move(rpc, am.id, "closed"));
      check("move to another's queue", () -> move(rpc, am.id, "private"));
      check("move with a container", () -> all(move(rpc, am.id, "brief"), client.getQueueInfo("brief").getCurrentCapacity() > 0, client.getQueueInfo("default").getCurrentCapacity()));
      check("lifetime past the queue's maximum", () -> hoursUntil(expire(rpc, am.id, inHours(9))));
      attempt("fail an attempt that never was", () -> client.failApplicationAttempt(ApplicationAttemptId.newInstance(am.id, 9)));
      check("kill with a reason", () -> {
        client.killApplication(am.id, "  enough  ");
        String said = ended(am.id).getDiagnostics();
        return all(said.contains("was killed by user alice"), said.endsWith("with diagnostic message: enough"));
      });
      awaitIdle();
      everything("an ended application", rpc, am.attempt, held.getId(), null);
      everything("another's ended application", rpcOf("bob"), am.attempt, held.getId(), null);
    }
    try (Master am = registered(d -> d.getAMContainerSpec().setApplicationACLs(Map.of(ApplicationAccessType.MODIFY_APP, "bob staff")))) {
      check("priority by a user in its ACL", () -> priority(rpcOf("bob"), am.id, 1));
      check("priority by a user outside its ACL", () -> priority(rpcOf("carol"), am.id, 1));
      check("fail an unmanaged attempt", () -> {
        client.failApplicationAttempt(am.attempt);
        return all(ended(am.id).getYarnApplicationState(), report(am.id).getDiagnostics().contains("Attempt failed by user"));
      });
    }
    attempt("kill by the queue's administrator", () -> {
      ApplicationId id = settled(submit(rpcOf("bob"), draft(null, d -> d.setQueue("private")))).getApplicationId();
      rpcOf("carol").forceKillApplication(KillApplicationRequest.newInstance(id));
    });
    attempts();
    signals();
    awaitIdle();
  }

  void attempts() throws Exception {
    ApplicationId id = submit(rpc, draft("sleep 60", d -> d.setMaxAppAttempts(2)));
    ApplicationAttemptId first = ApplicationAttemptId.newInstance(id, 1), second = ApplicationAttemptId.newInstance(id, 2);
    Use<ApplicationAttemptId> launched = attempt -> until(() -> client.getApplicationAttempts(id),
        all -> all.stream().anyMatch(a -> a.getApplicationAttemptId().equals(attempt) && a.getYarnApplicationAttemptState().name().equals("LAUNCHED")));
    launched.of(first);
    check("fail the first of two attempts", () -> {
      client.failApplicationAttempt(first);
      launched.of(second);
      ApplicationAttemptReport failed = client.getApplicationAttemptReport(first);
      return all(report(id).getYarnApplicationState(), failed.getYarnApplicationAttemptState(), failed.getDiagnostics().contains("Attempt failed by user"));
    });
    check("fail the first attempt again", () -> {
      client.failApplicationAttempt(first);
      pause(200);
      return client.getApplicationAttemptReport(second).getYarnApplicationAttemptState();
    });
    check("fail the last attempt", () -> {
      client.failApplicationAttempt(second);
      return all(ended(id).getYarnApplicationState(), report(id).getDiagnostics().contains("failed 2 times"));
    });
  }

  void signals() throws Exception {
    try (Master am = registered()) {
      for (SignalContainerCommand command : List.of(SignalContainerCommand.GRACEFUL_SHUTDOWN, SignalContainerCommand.FORCEFUL_SHUTDOWN)) {
        check("exit status after " + command, () -> {
          Container container = running(am, ask(0, 1024, 1), "sleep 60");
          signal(rpc, container.getId(), command);
          return am.outcome(container).getExitStatus();
        });
      }
      attempt("signal a container that has not started", () -> signal(rpc, am.obtain().getId(), SignalContainerCommand.FORCEFUL_SHUTDOWN));
      attempt("signal a container that never was", "Trying to signal an absent container",
          () -> signal(rpc, ContainerId.newContainerId(am.attempt, 99), SignalContainerCommand.FORCEFUL_SHUTDOWN));
    }
  }
}
