import java.util.*;
import java.util.function.Consumer;
import org.apache.hadoop.yarn.api.*;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.util.*;
import org.apache.hadoop.yarn.security.ContainerTokenIdentifier;

/** A master's three calls. */
class ConductMasters extends Conduct {
  ConductMasters() throws Exception {}

  static ResourceRequest ask(Consumer<ResourceRequest> change) {
    ResourceRequest ask = ask(0, 1024, 1);
    change.accept(ask);
    return ask;
  }

  static ResourceRequest at(String place, boolean relax) {
    return ResourceRequest.newInstance(Priority.newInstance(0), place, Resource.newInstance(1024, 1), 1, relax);
  }

  static AllocateRequest blacklist(List<String> added, List<String> removed) {
    return AllocateRequest.newInstance(0, 0, List.of(), List.of(), ResourceBlacklistRequest.newInstance(added, removed));
  }

  void granted(String name, int expected, ResourceRequest... asks) {
    fresh(name, am -> {
      am.heartbeat(asks);
      return grants(am, expected).size();
    });
  }

  void ask() throws Exception {
    sequence();
    asks();
    preemption();
    endings();
    awaitIdle();
  }

  void sequence() throws Exception {
    var acls = Map.of(ApplicationAccessType.VIEW_APP, "bob");
    try (Master am = new Master(draft(null, d -> d.getAMContainerSpec().setApplicationACLs(acls))); Master other = registered(d -> d.setQueue("other"))) {
      check("finish before register", "Application Master is trying to unregister before registering for:", () -> am.finish(FinalApplicationStatus.FAILED));
      check("allocate before register", am::heartbeat);
      RegisterApplicationMasterResponse registration = am.register();
      check("registration", () -> all(registration.getSchedulerResourceTypes(), registration.getMaximumResourceCapability(), registration.getQueue(), registration.getContainersFromPreviousAttempts()));
      check("ACLs in the registration", registration::getApplicationACLs);
      check("register twice", "Application Master is already registered", am::register);
      check("first answer", () -> {
        AllocateResponse r = am.heartbeat();
        return all(r.getResponseId(), r.getNumClusterNodes(), r.getUpdatedNodes(), r.getPreemptionMessage(), r.getAMCommand(), r.getAMRMToken());
      });
      for (float progress : new float[] {Float.POSITIVE_INFINITY, Float.NaN, 9, Float.NEGATIVE_INFINITY, 0.5f, -1}) {
        check("progress " + progress, () -> {
          am.send(AllocateRequest.newInstance(0, progress, List.of(), List.of(), null));
          pause(200);
          return report(am.id).getProgress();
        });
      }
      check("new tracking URL", () -> {
        am.send(AllocateRequest.newBuilder().trackingUrl("http://localhost:1/new").build());
        return until(() -> report(am.id).getOriginalTrackingUrl(), url -> url.contains("new"));
      });
      Container container = am.obtain(ask(0, 1500, 1));
      check("1500 MB is granted as", container::getResource);
      check("headroom", () -> am.heartbeat().getAvailableResources().getMemorySize());
      check("grant", () -> all(container.getVersion(), container.getExecutionType(), container.getAllocationRequestId(), container.getAllocationTags(), container.getId().getContainerId()));
      check("token names this start of the manager", () -> {
        ContainerTokenIdentifier token = ConverterUtils.<ContainerTokenIdentifier>convertFromYarn(container.getContainerToken(), (org.apache.hadoop.io.Text) null).decodeIdentifier();
        return all(token.getRMIdentifier() == am.id.getClusterTimestamp(), token.getContainerID().equals(container.getId()), token.getApplicationSubmitter(), token.getContainerType());
      });
      attempt("release another's container", "not belonging to this application attempt", () -> other.release(container.getId()));
      attempt("release a container that never was", () -> am.release(ContainerId.newContainerId(am.attempt, 99)));
      attempt("release a container of another attempt", () -> am.release(ContainerId.newContainerId(ApplicationAttemptId.newInstance(am.id, 2), 1)));
      check("repeated allocate is replayed", () -> {
        int seen = am.responseId--;
        return all(am.heartbeat(ask(7, 1024, 1)).getResponseId() == seen, grants(am, 0).size());
      });
      for (int offset : new int[] {5, -2, Integer.MIN_VALUE}) {
        check("allocate out of sequence by " + offset, "Invalid responseId", () -> am.rm.allocate(AllocateRequest.newInstance(am.responseId + offset, 0, List.of(), List.of(), null)));
      }
      check("ask above the maximum", "greater than maximum allowed allocation", () -> am.heartbeat(ask(1, 9000, 1)));
      check("ask above the queue's maximum", () -> other.heartbeat(ask(1, 3072, 1)));
      check("ask for too many vcores", () -> am.heartbeat(ask(a -> a.setCapability(Resource.newInstance(1024, 5)))));
      check("ask for negative memory", "less than 0", () -> am.heartbeat(ask(1, -1, 1)));
      check("ask for negative vcores", () -> am.heartbeat(ask(a -> a.setCapability(Resource.newInstance(1024, -1)))));
      check("ask for the most memory there is", () -> am.heartbeat(ask(a -> a.setCapability(Resource.newInstance(Long.MAX_VALUE, 1)))));
      check("ask for none, above the maximum", () -> am.heartbeat(ask(1, 9000, 0)));
      verdict("ask of no size", () -> am.heartbeat(ask(a -> a.setCapability(null))));
      check("ask with an unknown label", () -> am.heartbeat(ask(a -> a.setNodeLabelExpression("nowhere"))));
      check("ask with two labels", () -> am.heartbeat(ask(a -> a.setNodeLabelExpression("a&&b"))));
      check("one bad ask refuses the rest", () -> {
        try {
          am.heartbeat(ask(2, 1024, 1), ask(3, 9000, 1));
        } catch (org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException refusal) {
          return grants(am, 0).size();
        }
        return "accepted";
      });
      check("blacklist *", "Cannot add * to the blacklist", () -> am.send(blacklist(List.of("*"), List.of())));
      attempt("unblacklist what was never there", () -> am.send(blacklist(List.of(), List.of("absent"))));
      check("released container", () -> {
        am.release(container.getId());
        ContainerStatus status = am.outcome(container);
        return all(status.getState(), status.getExitStatus(), status.getDiagnostics());
      });
      check("release twice", () -> {
        am.completed.clear();
        am.release(container.getId());
        grants(am, 0);
        return am.completed.size();
      });
    }
  }

  void asks() throws Exception {
    String host = nodes().get(0).getNodeId().getHost();
    fresh("0 MB is granted as", am -> am.obtain(ask(a -> a.setCapability(Resource.newInstance(0, 0)))).getResource());
    fresh("4 vcores are granted as", am -> am.obtain(ask(a -> a.setCapability(Resource.newInstance(1024, 4)))).getResource());
    fresh("negative priority is granted as", am -> am.obtain(ask(-5, 1024, 1)).getPriority());
    fresh("allocation id is echoed", am -> am.obtain(ask(a -> a.setAllocationRequestId(Long.MAX_VALUE))).getAllocationRequestId());
    for (boolean enforced : new boolean[] {false, true}) {
      fresh("opportunistic ask, enforced " + enforced, am -> am.obtain(ask(a -> a.setExecutionTypeRequest(ExecutionTypeRequest.newInstance(ExecutionType.OPPORTUNISTIC, enforced)))).getExecutionType());
    }
    granted("ask for none", 0, ask(0, 1024, 0));
    granted("ask for a million", 2, ask(0, 8192, 1_000_000));
    granted("later row replaces the earlier", 1, ask(0, 1024, 3), ask(0, 1024, 1));
    granted("two allocation ids", 2, ask(a -> a.setAllocationRequestId(1)), ask(a -> a.setAllocationRequestId(2)));
    granted("host without *", 0, at(host, true));
    granted("host, rack and * are one ask", 1, at(host, true), at("/default-rack", true), at("*", true));
    granted("absent host, relaxed", 1, at("absent", true), at("/default-rack", true), at("*", true));
    granted("absent host, strict", 0, at("absent", true), at("/default-rack", false), at("*", false));
    granted("our host, strict", 1, at(host, true), at("/default-rack", false), at("*", false));
    granted("* that does not relax", 0, at("*", false));
    granted("absent rack, strict", 0, at("/absent", true), at("*", false));
    fresh("two sizes under one key", am -> {
      am.heartbeat(ask(0, 1024, 1), ask(0, 2048, 1));
      return grants(am, 1).stream().map(Container::getResource).toList();
    });
    fresh("ask with no priority", am -> am.obtain(ask(a -> a.setPriority(null))).getPriority());
    fresh("ask with a label of spaces", am -> am.obtain(ask(a -> a.setNodeLabelExpression("  "))).getResource());
    fresh("ask and release in one call", am -> {
      ContainerId held = am.obtain().getId();
      am.send(AllocateRequest.newInstance(0, 0, List.of(ask(1, 1024, 1)), List.of(held, held), null));
      return all(grants(am, 1).size(), until(() -> all(am.heartbeat(), am.completed.size()), now -> !now.contains(0)).get(1));
    });
    fresh("blacklist and unblacklist in one call", am -> {
      am.send(blacklist(List.of(host), List.of(host)));
      am.heartbeat(ask(0, 1024, 1));
      return grants(am, 1).size();
    });
    fresh("blacklisted rack", am -> {
      am.send(blacklist(List.of("/default-rack"), List.of()));
      am.heartbeat(ask(0, 1024, 1));
      return grants(am, 0).size();
    });
    fresh("pending asks go along in a move", am -> {
      am.send(blacklist(List.of(host), List.of()));
      am.heartbeat(ask(0, 1024, 1));
      client.moveApplicationAcrossQueues(am.id, "other");
      am.send(blacklist(List.of(), List.of(host)));
      return all(grants(am, 1).size(), client.getQueueInfo("other").getQueueStatistics().getAllocatedMemoryMB());
    });
    fresh("blacklisted host", am -> {
      am.send(blacklist(List.of(host), List.of()));
      am.heartbeat(ask(0, 1024, 1));
      int during = grants(am, 0).size();
      am.send(blacklist(List.of(), List.of(host)));
      return all(during, grants(am, 1).size());
    });
    fresh("lower priority number goes first", am -> {
      am.heartbeat(ask(9, 8192, 2), ask(1, 8192, 2));
      return grants(am, 2).stream().map(Container::getPriority).toList();
    });
    fresh("one token for each node", am -> {
      int[] tokens = {am.heartbeat(ask(0, 4096, 4)).getNMTokens().size()};
      until(() -> tokens[0] += am.heartbeat().getNMTokens().size(), n -> am.granted.size() == 4);
      return tokens[0];
    });
  }

  void preemption() throws Exception {
    awaitIdle();
    try (Master borrower = registered(); Master owed = registered(d -> d.setQueue("other"))) {
      borrower.heartbeat(ask(0, 1024, 16));
      grants(borrower, 16);
      owed.heartbeat(ask(0, 1024, 1));
      Set<ContainerId> warned = new HashSet<>();
      check("notice of preemption", () -> {
        PreemptionMessage notice = until(borrower::heartbeat, reply -> reply.getPreemptionMessage() != null).getPreemptionMessage();
        notice.getContract().getContainers().forEach(each -> warned.add(each.getId()));
        ResourceRequest room = notice.getContract().getResourceRequest().get(0).getResourceRequest();
        return all(notice.getStrictContract(), room.getPriority(), room.getResourceName(), room.getCapability(), room.getNumContainers() == warned.size());
      });
      check("a preempted container", () -> {
        until(borrower::heartbeat, reply -> !borrower.completed.isEmpty());
        ContainerStatus status = borrower.completed.values().iterator().next();
        return all(warned.contains(status.getContainerId()), status.getExitStatus(), status.getDiagnostics(), grants(owed, 1).size());
      });
    }
  }

  void endings() throws Exception {
    for (FinalApplicationStatus status : FinalApplicationStatus.values()) {
      fresh("finish as " + status, am -> {
        until(() -> am.finish(status), done -> done);
        ApplicationReport r = ended(am.id);
        return all(r.getYarnApplicationState(), r.getFinalApplicationStatus(), r.getProgress(), r.getDiagnostics());
      });
    }
    fresh("finish with no status", am -> {
      am.finish(null);
      return all(ended(am.id).getYarnApplicationState(), report(am.id).getFinalApplicationStatus());
    });
    fresh("finish twice, then kill", am -> {
      am.finish(FinalApplicationStatus.SUCCEEDED);
      ended(am.id);
      boolean again = am.finish(FinalApplicationStatus.FAILED);
      client.killApplication(am.id);
      return all(again, report(am.id).getYarnApplicationState(), report(am.id).getFinalApplicationStatus());
    });
    fresh("finish with 100 kB of diagnostics", am -> {
      am.rm.finishApplicationMaster(FinishApplicationMasterRequest.newInstance(FinalApplicationStatus.FAILED, "x".repeat(100_000) + "end", ""));
      String said = ended(am.id).getDiagnostics();
      return all(said.length() < 70_000, said.endsWith("end"));
    });
    fresh("allocate after finish", am -> {
      am.finish(FinalApplicationStatus.SUCCEEDED);
      ended(am.id);
      pause(200);
      return am.heartbeat();
    });
    fresh("allocate after a kill", am -> {
      client.killApplication(am.id);
      ended(am.id);
      pause(200);
      return am.heartbeat();
    });
    check("unmanaged master that keeps containers registers again", () -> {
      try (Master am = registered(d -> d.setKeepContainersAcrossApplicationAttempts(true))) {
        running(am, ask(0, 1024, 1), "sleep 60");
        RegisterApplicationMasterResponse again = am.register();
        am.responseId = 0;
        return all(again.getContainersFromPreviousAttempts().size(), again.getNMTokensFromPreviousAttempts().size(), am.heartbeat().getResponseId());
      }
    });
  }
}
