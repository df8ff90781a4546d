import java.nio.ByteBuffer;
import java.util.*;
import java.util.function.Consumer;
import org.apache.hadoop.yarn.api.*;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.util.*;

/** Each field of a submission. */
class ConductSubmissions extends Conduct {
  ConductSubmissions() throws Exception {}

  /** Submits with one change, reads something from the report, and kills the application. */
  void submitted(String name, String command, Consumer<ApplicationSubmissionContext> change, Use<ApplicationReport> read) {
    check(name, () -> {
      ApplicationId id = submit(rpc, draft(command, change));
      try {
        return read.of(settled(id));
      } finally {
        client.killApplication(id);
      }
    });
  }

  void unmanaged(String name, Consumer<ApplicationSubmissionContext> change, Use<ApplicationReport> read) {
    submitted(name, null, change, read);
  }

  void unmanaged(String name, Consumer<ApplicationSubmissionContext> change) {
    unmanaged(name, change, ApplicationReport::getYarnApplicationState);
  }

  void managed(String name, Consumer<ApplicationSubmissionContext> change) {
    submitted(name, "sleep 60", change, ApplicationReport::getYarnApplicationState);
  }

  static Set<String> tags(int count) {
    Set<String> tags = new HashSet<>();
    while (tags.size() < count) tags.add("t" + tags.size());
    return tags;
  }

  static Consumer<ApplicationSubmissionContext> lifetime(String queue, long seconds) {
    return draft -> {
      draft.setQueue(queue);
      draft.setApplicationTimeouts(Map.of(ApplicationTimeoutType.LIFETIME, seconds));
    };
  }

  static Object minutesLeft(ApplicationReport report) {
    ApplicationTimeout timeout = report.getApplicationTimeouts().get(ApplicationTimeoutType.LIFETIME);
    return timeout.getRemainingTime() < 0 ? timeout.getExpiryTime() : Math.round(timeout.getRemainingTime() / 300.0) * 5;
  }

  static ResourceRequest row(String place, int mb, boolean relax) {
    return ResourceRequest.newInstance(Priority.newInstance(0), place, Resource.newInstance(mb, 1), 1, relax);
  }

  Object masterSize(ApplicationReport report) throws Exception {
    return until(() -> report(report.getApplicationId()).getApplicationResourceUsageReport().getUsedResources().getMemorySize(), mb -> mb > 0);
  }

  Object failures(String command, Consumer<ApplicationSubmissionContext> change, String phrase) throws Exception {
    ApplicationReport report = ended(submit(rpc, draft(command, change)));
    return all(report.getYarnApplicationState(), report.getFinalApplicationStatus(),
        report.getCurrentApplicationAttemptId().getAttemptId(), report.getDiagnostics().contains(phrase));
  }

  void ask() throws Exception {
    unmanaged("no name", d -> d.setApplicationName(null), ApplicationReport::getName);
    unmanaged("empty name", d -> d.setApplicationName(""), r -> r.getName().length());
    unmanaged("name of 5000 characters", d -> d.setApplicationName("n".repeat(5000)), r -> r.getName().length());
    unmanaged("name with a line break and an accent", d -> d.setApplicationName("a\n\u00e9"), r -> r.getName().equals("a\n\u00e9"));
    unmanaged("no type", d -> {}, ApplicationReport::getApplicationType);
    unmanaged("long type", d -> d.setApplicationType("abcdefghijklmnopqrstuvwxyz"), ApplicationReport::getApplicationType);
    unmanaged("no queue", d -> d.setQueue(null), ApplicationReport::getQueue);
    unmanaged("empty queue", d -> d.setQueue(""));
    unmanaged("queue between spaces", d -> d.setQueue(" default "));
    unmanaged("empty type", d -> d.setApplicationType(""), r -> r.getApplicationType().length());
    unmanaged("empty tag", d -> d.setApplicationTags(Set.of("")), r -> r.getApplicationTags().size());
    unmanaged("queue by its path", d -> d.setQueue("root.other"), ApplicationReport::getQueue);
    unmanaged("queue in capitals", d -> d.setQueue("OTHER"));
    unmanaged("parent queue", d -> d.setQueue("root"));
    unmanaged("stopped queue", d -> d.setQueue("closed"), r -> all(r.getYarnApplicationState(), r.getDiagnostics().contains("STOPPED")));
    unmanaged("unknown queue", d -> d.setQueue("nowhere"), r -> all(r.getYarnApplicationState(), r.getDiagnostics().contains("unknown queue")));
    attempt("another user's queue", "does not have permission to submit", () -> submit(rpc, draft(null, d -> d.setQueue("private"))));
    unmanaged("tags", d -> d.setApplicationTags(Set.of("One", "two words", "k=v")), r -> new TreeSet<>(r.getApplicationTags()));
    unmanaged("10 tags", d -> d.setApplicationTags(tags(10)));
    attempt("11 tags", "Too many applicationTags", () -> submit(rpc, draft(null, d -> d.setApplicationTags(tags(11)))));
    unmanaged("tag of 100 characters", d -> d.setApplicationTags(Set.of("t".repeat(100))));
    attempt("tag of 101 characters", "is too long", () -> submit(rpc, draft(null, d -> d.setApplicationTags(Set.of("t".repeat(101))))));
    attempt("tag with an accent", "only have ASCII", () -> submit(rpc, draft(null, d -> d.setApplicationTags(Set.of("\u00e9")))));
    unmanaged("tag with a tab", d -> d.setApplicationTags(Set.of("a\tb")));
    unmanaged("no priority", d -> {}, ApplicationReport::getPriority);
    unmanaged("the queue's priority", d -> d.setQueue("other"), ApplicationReport::getPriority);
    unmanaged("priority over the maximum", d -> d.setPriority(Priority.newInstance(99)), ApplicationReport::getPriority);
    unmanaged("negative priority", d -> d.setPriority(Priority.newInstance(-3)), ApplicationReport::getPriority);
    unmanaged("no lifetime", d -> {}, ConductSubmissions::minutesLeft);
    unmanaged("lifetime of 20 minutes", lifetime("default", 1200), ConductSubmissions::minutesLeft);
    attempt("lifetime of zero", "Invalid application timeout", () -> submit(rpc, draft(null, lifetime("default", 0))));
    unmanaged("lifetime of a thousand years", lifetime("default", 31_536_000_000L), r -> r.getApplicationTimeouts().get(ApplicationTimeoutType.LIFETIME).getRemainingTime() > 31_535_000_000L);
    unmanaged("negative lifetime", lifetime("default", -5));
    unmanaged("the queue's default lifetime", d -> d.setQueue("brief"), ConductSubmissions::minutesLeft);
    unmanaged("lifetime within the queue's maximum", lifetime("brief", 1200), ConductSubmissions::minutesLeft);
    unmanaged("lifetime over the queue's maximum", lifetime("brief", 99999), ConductSubmissions::minutesLeft);
    unmanaged("unknown label, unmanaged", d -> d.setNodeLabelExpression("nowhere"));
    managed("unknown label", d -> d.setNodeLabelExpression("nowhere"));
    managed("master of no size", d -> d.setResource(null));
    managed("master over the maximum", d -> d.setResource(Resource.newInstance(9000, 1)));
    managed("master with too many vcores", d -> d.setResource(Resource.newInstance(1024, 99)));
    managed("master of negative size", d -> d.setResource(Resource.newInstance(-1, 1)));
    managed("master over its queue's maximum", d -> { d.setQueue("other"); d.setResource(Resource.newInstance(3072, 1)); });
    unmanaged("unmanaged master of no size", d -> d.setResource(null));
    unmanaged("unmanaged master over the maximum", d -> d.setResource(Resource.newInstance(9000, 1)));
    submitted("master of 0 MB", "sleep 60", d -> d.setResource(Resource.newInstance(0, 0)), this::masterSize);
    submitted("master's request beats its size", "sleep 60", d -> d.setAMContainerResourceRequests(List.of(row("*", 1500, true))), this::masterSize);
    managed("master's requests without *", d -> d.setAMContainerResourceRequests(List.of(row("/default-rack", 1024, true))));
    managed("master's requests with * twice", d -> d.setAMContainerResourceRequests(List.of(row("*", 1024, true), row("*", 2048, true))));
    submitted("master that insists on an absent rack", "sleep 60",
        d -> d.setAMContainerResourceRequests(List.of(row("*", 1024, false), row("/absent", 1024, true))), r -> {
          pause(400);
          return report(r.getApplicationId()).getApplicationResourceUsageReport().getNumUsedContainers();
        });
    String host = nodes().get(0).getNodeId().getHost();
    submitted("master that insists on our host", "sleep 60",
        d -> d.setAMContainerResourceRequests(List.of(row("*", 1024, false), row("/default-rack", 1024, false), row(host, 1024, true))), this::masterSize);
    verdict("master with no launch context", () -> submit(rpc, draft("true", d -> d.setAMContainerSpec(null))));
    verdict("submission with no id", () -> submit(rpc, draft(null, d -> d.setApplicationId(null))));
    verdict("submission with nothing in it", () -> rpc.submitApplication(Records.newRecord(SubmitApplicationRequest.class)));
    unmanaged("id that was never issued", d -> d.setApplicationId(ApplicationId.newInstance(7, 7)));
    unmanaged("negative id", d -> d.setApplicationId(ApplicationId.newInstance(7, -7)));
    unmanaged("reservation", d -> d.setReservationID(ReservationId.newInstance(1, 1)));
    unmanaged("log aggregation context", d -> d.setLogAggregationContext(LogAggregationContext.newInstance("a", "b")));
    unmanaged("scheduling property of no meaning", d -> d.setApplicationSchedulingPropertiesMap(Map.of("a", "b")));
    unmanaged("tokens kept when complete", d -> d.setCancelTokensWhenComplete(false));
    unmanaged("token settings of 20 kB", d -> d.getAMContainerSpec().setTokensConf(ByteBuffer.allocate(20_000)));
    check("master exits 7, twice", () -> failures("exit 7", d -> d.setMaxAppAttempts(2), "exitCode: 7"));
    check("master exits 0 without registering", () -> failures("true", d -> {}, "failed 1 times"));
    check("more attempts than the cluster allows", () -> failures("exit 1", d -> d.setMaxAppAttempts(50), "failed 3 times"));
    check("negative attempts", () -> failures("exit 1", d -> d.setMaxAppAttempts(-1), "failed 3 times"));
    check("master with unreadable tokens", () -> failures("true", d -> d.getAMContainerSpec().setTokens(ByteBuffer.wrap(new byte[] {1, 2, 3})), "Failing the application"));
    submitted("failures outside the window do not count", "sleep 0.2; exit 1", d -> { d.setMaxAppAttempts(2); d.setAttemptFailuresValidityInterval(50); },
        r -> until(() -> report(r.getApplicationId()), now -> now.getFinishTime() > 0 || now.getCurrentApplicationAttemptId().getAttemptId() > 3).getFinishTime());
    check("failures inside the window count", () -> failures("exit 1", d -> { d.setMaxAppAttempts(2); d.setAttemptFailuresValidityInterval(600_000); }, "failed 2 times"));
    check("lifetime runs out", () -> failures(null, lifetime("default", 1), "exceeded the lifetime"));
    check("submit twice, kill twice", () -> {
      ApplicationSubmissionContext draft = draft("sleep 60");
      ApplicationId id = client.submitApplication(draft);
      draft.setApplicationName("second");
      submit(rpc, draft);
      client.killApplication(id);
      client.killApplication(id);
      submit(rpc, draft);
      ApplicationReport report = ended(id);
      return all(report.getName(), report.getYarnApplicationState(), report.getFinalApplicationStatus(), client.getApplicationAttempts(id).size());
    });
    awaitIdle();
  }
}
