import java.nio.file.*;
import java.util.*;
import java.util.function.Consumer;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;

/** Masters that the manager launches, and their successors. The container hands its token out, and we play its part. */
class ConductAttempts extends Conduct {
  final Path scratch = Files.createTempDirectory("conduct");

  ConductAttempts() throws Exception {}

  ApplicationId launch(Consumer<ApplicationSubmissionContext> change) throws Exception {
    String own = scratch + "/\\$CONTAINER_ID";
    String command = "env >" + own + ".env; cp \\$HADOOP_TOKEN_FILE_LOCATION " + own + ".new; mv " + own + ".new " + own
        + "; until test -e " + own + ".exit; do sleep 0.05; done; exit 9";
    return submit(rpc, draft(command, change.andThen(d -> d.setMaxAppAttempts(2))));
  }

  static ContainerId containerOf(ApplicationId id, int attempt) {
    return ContainerId.newContainerId(ApplicationAttemptId.newInstance(id, attempt), 1);
  }

  Master master(ApplicationId id, int number) throws Exception {
    ContainerId container = containerOf(id, number);
    Path file = until(() -> scratch.resolve(container.toString()), Files::exists);
    until(() -> client.getApplicationAttemptReport(container.getApplicationAttemptId()).getYarnApplicationAttemptState().name(), "LAUNCHED"::equals);
    var token = Credentials.readTokenStorageFile(file.toFile(), conf).getAllTokens().iterator().next();
    return new Master(container.getApplicationAttemptId(), token);
  }

  void exit(Master am) throws Exception {
    Files.createFile(scratch.resolve(ContainerId.newContainerId(am.attempt, 1) + ".exit"));
  }

  YarnApplicationAttemptState stateOf(Master am) throws Exception {
    return client.getApplicationAttemptReport(am.attempt).getYarnApplicationAttemptState();
  }

  void ask() throws Exception {
    finishing();
    succession(true);
    succession(false);
    check("a master releases its own container", () -> {
      try (Master am = master(launch(d -> {}), 1)) {
        am.register();
        am.release(containerOf(am.id, 1));
        master(am.id, 2);
        return stateOf(am);
      }
    });
    check("a master's container is killed by a signal", () -> {
      try (Master am = master(launch(d -> {}), 1)) {
        ConductChanges.signal(rpc, containerOf(am.id, 1), SignalContainerCommand.FORCEFUL_SHUTDOWN);
        master(am.id, 2);
        return client.getApplicationAttemptReport(am.attempt).getDiagnostics().contains("exitCode: 137");
      }
    });
    awaitIdle();
    org.apache.hadoop.fs.FileUtil.fullyDelete(scratch.toFile());
  }

  void finishing() throws Exception {
    try (Master am = master(launch(d -> {}), 1)) {
      ContainerId own = containerOf(am.id, 1);
      check("a master's variables", () -> Files.readAllLines(scratch.resolve(own + ".env")).stream()
          .filter(line -> line.equals("APPLICATION_WEB_PROXY_BASE=/proxy/" + am.id) || line.matches("APP_SUBMIT_TIME_ENV=\\d{13}|(USER|LOGNAME)=alice"))
          .map(line -> line.split("=")[0]).sorted().toList());
      check("report before the master registers", () -> {
        ApplicationReport r = report(am.id);
        return all(r.getYarnApplicationState(), r.getHost(), r.getRpcPort(), r.getAMRMToken(), r.getAmNodeLabelExpression(), r.getProgress());
      });
      check("a master's own container", () -> all(client.getApplicationAttemptReport(am.attempt).getAMContainerId().equals(own),
          client.getContainerReport(own).getPriority(), client.getContainers(am.attempt).size()));
      check("register with nothing", () -> {
        am.rm.registerApplicationMaster(RegisterApplicationMasterRequest.newInstance(null, 0, null));
        ApplicationReport r = until(() -> report(am.id), now -> now.getYarnApplicationState() == YarnApplicationState.RUNNING);
        return all("'" + r.getHost() + "'", r.getRpcPort(), r.getOriginalTrackingUrl());
      });
      Container worker = running(am, ask(0, 1024, 1), "sleep 60");
      check("first worker's number", () -> worker.getId().getContainerId());
      check("report after unregistering", () -> {
        until(() -> am.rm.finishApplicationMaster(FinishApplicationMasterRequest.newInstance(FinalApplicationStatus.FAILED, null, "http://localhost:1/past")).getIsUnregistered(), done -> done);
        ApplicationReport r = ended(am.id);
        return all(r.getYarnApplicationState(), r.getFinalApplicationStatus(), "'" + r.getDiagnostics() + "'", r.getOriginalTrackingUrl(), stateOf(am));
      });
      check("ask after unregistering", () -> {
        am.heartbeat(ask(1, 1024, 1));
        return grants(am, 0).size();
      });
      check("register after unregistering", am::register);
      check("worker after unregistering", () -> am.nm.getContainerStatus(worker.getId(), worker.getNodeId()).getState());
      check("kill and fail after unregistering", () -> {
        client.failApplicationAttempt(am.attempt);
        client.killApplication(am.id);
        return all(report(am.id).getYarnApplicationState(), report(am.id).getFinalApplicationStatus());
      });
      check("exit 9 after unregistering", () -> {
        exit(am);
        return all(until(() -> stateOf(am), state -> state != YarnApplicationAttemptState.FINISHING), client.getApplicationAttempts(am.id).size());
      });
    }
  }

  void succession(boolean keep) throws Exception {
    String how = keep ? ", keeping containers" : "";
    try (Master first = master(launch(d -> d.setKeepContainersAcrossApplicationAttempts(keep)), 1)) {
      first.register();
      Container worker = running(first, ask(0, 2048, 1), "sleep 60"), unstarted = first.obtain(ask(1, 1024, 1));
      exit(first);
      Master second = master(first.id, 2);
      check("between attempts" + how, () -> all(report(first.id).getYarnApplicationState(), report(first.id).getHost(), stateOf(first)));
      check("the old master allocates" + how, first::heartbeat);
      check("the old master unregisters" + how, () -> first.finish(FinalApplicationStatus.SUCCEEDED));
      RegisterApplicationMasterResponse registration = second.register();
      registration.getNMTokensFromPreviousAttempts().forEach(t -> second.tokens.setToken(t.getNodeId().toString(), t.getToken()));
      check("inheritance" + how, () -> all(registration.getContainersFromPreviousAttempts().stream().map(Container::getResource).toList(), registration.getNMTokensFromPreviousAttempts().size()));
      check("containers of the second attempt" + how, () -> client.getContainers(second.attempt).size());
      check("second attempt's first worker" + how, () -> second.obtain().getId().toString().replaceAll(".*_(\\d+_\\d+)$", "$1"));
      check("hears of the unstarted container" + how, () -> second.completed.containsKey(unstarted.getId()));
      if (keep) {
        check("status of an inherited container", () -> second.nm.getContainerStatus(worker.getId(), worker.getNodeId()).getState());
        check("shrink an inherited container", () -> new ConductResizing().send(second, true, ConductResizing.update(worker.getId(), 0, ConductResizing.SHRINK, 1024)));
      }
      check("release the old attempt's container" + how, () -> {
        second.release(worker.getId());
        return second.outcome(worker).getExitStatus();
      });
    }
    awaitIdle();
  }
}
