import java.util.*;
import org.apache.hadoop.yarn.api.*;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.util.*;

/** Growing and shrinking containers, at the manager and at the node. */
class ConductResizing extends Conduct {
  static final ContainerUpdateType GROW = ContainerUpdateType.INCREASE_RESOURCE, SHRINK = ContainerUpdateType.DECREASE_RESOURCE;
  Container latest;

  ConductResizing() throws Exception {}

  static UpdateContainerRequest update(ContainerId id, int version, ContainerUpdateType type, int mb) {
    return UpdateContainerRequest.newInstance(version, id, type, Resource.newInstance(mb, 1), null);
  }

  /** All that comes of the requests, within a few heartbeats unless an update is `expected`. */
  List<Object> send(Master am, boolean expected, UpdateContainerRequest... requests) throws Exception {
    List<Object> results = new ArrayList<>(), updates = new ArrayList<>();
    Use<AllocateResponse> note = reply -> {
      reply.getUpdateErrors().forEach(e -> results.add(all(e.getReason(), e.getCurrentContainerVersion(), e.getUpdateContainerRequest().getContainerUpdateType())));
      for (UpdatedContainer each : reply.getUpdatedContainers()) {
        latest = each.getContainer();
        updates.add(all(each.getUpdateType(), latest.getResource().getMemorySize(), latest.getVersion(), latest.getExecutionType()));
      }
      return reply;
    };
    note.of(am.send(AllocateRequest.newBuilder().updateRequests(List.of(requests)).build()));
    if (expected) until(() -> note.of(am.heartbeat()), reply -> !updates.isEmpty());
    else if (results.isEmpty()) pause(250);
    note.of(am.heartbeat());
    results.addAll(updates);
    return results;
  }

  long atNode(Master am, Container container, long mb) throws Exception {
    return until(() -> am.nm.getContainerStatus(container.getId(), container.getNodeId()).getCapability().getMemorySize(), now -> now == mb);
  }

  long used(Master am, long mb) throws Exception {
    return until(() -> report(am.id).getApplicationResourceUsageReport().getUsedResources().getMemorySize(), now -> now == mb);
  }

  void ask() throws Exception {
    try (Master am = registered()) {
      Container first = running(am, ask(0, 2048, 1), "sleep 60");
      ContainerId id = first.getId();
      check("grow a container that never was", () -> send(am, false, update(ContainerId.newContainerId(am.attempt, 99), 0, GROW, 4096)));
      check("grow an unknown application's container", () -> send(am, false, update(UNKNOWN_CONTAINER, 0, GROW, 4096)));
      check("grow with a wrong version", () -> send(am, false, update(id, 3, GROW, 4096)));
      check("grow past the maximum", () -> send(am, false, update(id, 0, GROW, 9000)));
      check("shrink below zero", () -> send(am, false, update(id, 0, SHRINK, -1)));
      check("grow to the same size", () -> send(am, false, update(id, 0, GROW, 2048)));
      check("grow to a smaller size", () -> send(am, false, update(id, 0, GROW, 1024)));
      check("promote a guaranteed container", () -> send(am, false, UpdateContainerRequest.newInstance(0, id, ContainerUpdateType.PROMOTE_EXECUTION_TYPE, null, ExecutionType.GUARANTEED)));
      check("grow twice in one call", () -> send(am, true, update(id, 0, GROW, 2500), update(id, 0, GROW, 4096)));
      check("growth is charged", () -> all(used(am, 3072), client.getContainerReport(id).getAllocatedResource().getMemorySize()));
      check("size at the node before it has the token", () -> atNode(am, first, 2048));
      check("size at the node once it has the token", () -> {
        am.nm.updateContainerResource(latest);
        return atNode(am, first, 3072);
      });
      attempt("the same token again", () -> am.nm.updateContainerResource(latest));
      attempt("the first token again", () -> am.nm.updateContainerResource(first));
      check("grow with the old version", () -> send(am, false, update(id, 0, GROW, 4096)));
      check("shrink", () -> send(am, true, update(id, 1, SHRINK, 1)));
      check("the node is told of a decrease", () -> all(atNode(am, first, 1024), used(am, 1024)));
      check("grow where there is no room, then there is", () -> {
        am.heartbeat(ask(1, 1024, 15));
        List<Container> rest = grants(am, 15);
        List<Object> whileFull = send(am, false, update(id, 2, GROW, 2048));
        for (Container each : rest) am.release(each.getId());
        until(() -> all(am.heartbeat(), client.getContainerReport(id).getAllocatedResource().getMemorySize()), now -> now.contains(2048L));
        return all(whileFull, used(am, 2048));
      });
      check("grow a released container", () -> {
        am.release(id);
        am.outcome(first);
        return send(am, false, update(id, 3, GROW, 4096));
      });
    }
    try (Master am = registered()) {
      ContainerId id = running(am, ask(0, 2048, 1), "sleep 60").getId();
      check("shrink to a larger size", () -> send(am, false, update(id, 0, SHRINK, 4096)));
    }
    try (Master am = registered(); Master other = registered()) {
      ContainerId id = running(am, ask(0, 2048, 1), "sleep 60").getId(), second = running(am, ask(0, 2048, 1), "sleep 60").getId();
      check("demote", () -> send(am, false, UpdateContainerRequest.newInstance(0, id, ContainerUpdateType.DEMOTE_EXECUTION_TYPE, null, ExecutionType.OPPORTUNISTIC)));
      check("shrink another's container", () -> send(other, false, update(second, 0, SHRINK, 1024)));
    }
    awaitIdle();
  }
}
