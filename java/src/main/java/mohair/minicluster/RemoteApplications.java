package mohair.minicluster;

import java.io.File;
import java.io.IOException;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentMap;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptReport;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationReport;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerReport;
import org.apache.hadoop.yarn.api.records.YarnApplicationAttemptState;
import org.apache.hadoop.yarn.security.AMRMTokenIdentifier;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppState;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptState;

/** Stands in for the manager's records of applications and their attempts. */
final class RemoteApplications {
  private static final long POLL_MS = 5;

  private final MohairCluster cluster;
  /** Tests change the token that they are given, and expect to see that change in the next one. */
  private final Map<ApplicationAttemptId, Token<?>> masterTokens = new ConcurrentHashMap<>();

  RemoteApplications(MohairCluster cluster) {
    this.cluster = cluster;
  }

  ConcurrentMap<ApplicationId, RMApp> all() {
    return new LiveMap<>(
        "RMContext.getRMApps",
        this::reports,
        ApplicationReport::getApplicationId,
        each -> app(each.getApplicationId()));
  }

  private RMApp app(ApplicationId id) {
    return new StandIn<>(RMApp.class, id)
        .answer("getApplicationId", () -> id)
        .answer("getState", () -> RMAppState.valueOf(report(id).getYarnApplicationState().name()))
        .answer("createApplicationState", () -> report(id).getYarnApplicationState())
        .answer("getFinalApplicationStatus", () -> report(id).getFinalApplicationStatus())
        .answer("getDiagnostics", () -> new StringBuilder(report(id).getDiagnostics()))
        .answer("getName", () -> report(id).getName())
        .answer("getUser", () -> report(id).getUser())
        .answer("getQueue", () -> report(id).getQueue())
        .answer("getApplicationType", () -> report(id).getApplicationType())
        .answer("getApplicationTags", () -> report(id).getApplicationTags())
        .answer("getApplicationPriority", () -> report(id).getPriority())
        .answer("getProgress", () -> report(id).getProgress())
        .answer("getTrackingUrl", () -> report(id).getTrackingUrl())
        .answer("getOriginalTrackingUrl", () -> report(id).getOriginalTrackingUrl())
        .answer("getStartTime", () -> report(id).getStartTime())
        .answer("getFinishTime", () -> report(id).getFinishTime())
        .answer("getAppAttempts", () -> attempts(id))
        .answer("getRMAppAttempt", arguments -> attempts(id).get(arguments[0]))
        .answer("getCurrentAppAttempt", () -> attempts(id).get(report(id).getCurrentApplicationAttemptId()))
        .build();
  }

  private Map<ApplicationAttemptId, RMAppAttempt> attempts(ApplicationId id) {
    return new LiveMap<>(
        "RMApp.getAppAttempts",
        () -> cluster.connection().ask(client -> client.getApplicationAttempts(id)),
        ApplicationAttemptReport::getApplicationAttemptId,
        each -> attempt(each.getApplicationAttemptId()));
  }

  private RMAppAttempt attempt(ApplicationAttemptId id) {
    return new StandIn<>(RMAppAttempt.class, id)
        .answer("getAppAttemptId", () -> id)
        .answer("getAppAttemptState", () -> RMAppAttemptState.valueOf(state(id).name()))
        .answer("getState", () -> RMAppAttemptState.valueOf(state(id).name()))
        .answer("createApplicationAttemptState", () -> state(id))
        .answer("getDiagnostics", () -> report(id).getDiagnostics())
        .answer("getHost", () -> report(id).getHost())
        .answer("getRpcPort", () -> report(id).getRpcPort())
        .answer("getTrackingUrl", () -> report(id).getTrackingUrl())
        .answer("getOriginalTrackingUrl", () -> report(id).getOriginalTrackingUrl())
        .answer("getMasterContainer", () -> masterContainer(id))
        .answer("getAMRMToken", () -> masterToken(id))
        .build();
  }

  /** The master's container, without its token, or null if it has none yet. */
  private Container masterContainer(ApplicationAttemptId attempt) {
    ContainerId id = report(attempt).getAMContainerId();
    if (id == null) {
      return null;
    }
    ContainerReport report = cluster.connection().ask(client -> client.getContainerReport(id));
    return Container.newInstance(
        id, report.getAssignedNode(), report.getNodeHttpAddress(), report.getAllocatedResource(), report.getPriority(),
        null);
  }

  /** The token by which a test can act as a master, or null if no master is being launched or runs. */
  private Token<?> masterToken(ApplicationAttemptId id) throws IOException, InterruptedException {
    while (!masterTokens.containsKey(id) && isLaunched(state(id))) {
      Token<?> token = report(id.getApplicationId()).isUnmanagedApp()
          ? cluster.connection().ask(client -> client.getAMRMToken(id.getApplicationId()))
          : tokenGivenTo(report(id).getAMContainerId());
      if (token == null) {
        Thread.sleep(POLL_MS);
      } else {
        masterTokens.putIfAbsent(id, token);
      }
    }
    return masterTokens.get(id);
  }

  /** No call gives a launched master's token, so it is read from that container's credentials, once they are there. */
  private Token<?> tokenGivenTo(ContainerId master) throws IOException {
    File[] clusters = cluster.firstLocalDir().listFiles(File::isDirectory);
    for (File files : clusters) {
      for (File node : files.listFiles(File::isDirectory)) {
        File credentials = new File(node, "records/" + master + "/container_tokens");
        if (credentials.length() > 0) {
          return Credentials.readTokenStorageFile(credentials, cluster.getConfig()).getAllTokens().stream()
              .filter(token -> token.getKind().equals(AMRMTokenIdentifier.KIND_NAME))
              .findFirst()
              .orElseThrow(() -> new IOException(credentials + " has no master's token"));
        }
      }
    }
    return null;
  }

  private static boolean isLaunched(YarnApplicationAttemptState state) {
    return state == YarnApplicationAttemptState.ALLOCATED
        || state == YarnApplicationAttemptState.LAUNCHED
        || state == YarnApplicationAttemptState.RUNNING;
  }

  private List<ApplicationReport> reports() {
    List<ApplicationReport> reports = cluster.connection().ask(client -> client.getApplications());
    reports.sort(Comparator.comparing(ApplicationReport::getApplicationId));
    return reports;
  }

  private ApplicationReport report(ApplicationId id) {
    return cluster.connection().ask(client -> client.getApplicationReport(id));
  }

  private ApplicationAttemptReport report(ApplicationAttemptId id) {
    return cluster.connection().ask(client -> client.getApplicationAttemptReport(id));
  }

  private YarnApplicationAttemptState state(ApplicationAttemptId id) {
    return report(id).getYarnApplicationAttemptState();
  }
}
