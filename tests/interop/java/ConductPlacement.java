import java.util.*;
import org.apache.hadoop.yarn.api.*;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.util.*;
import org.apache.hadoop.yarn.api.resource.PlacementConstraint.AbstractConstraint;
import static org.apache.hadoop.yarn.api.resource.PlacementConstraints.*;
import static org.apache.hadoop.yarn.api.resource.PlacementConstraints.PlacementTargets.*;

/** Scheduling requests, with their tags and placement constraints. */
class ConductPlacement extends Conduct {
  static final AbstractConstraint APART = targetNotIn(NODE, allocationTag("a")), BESIDE = targetIn(NODE, allocationTag("a"));

  ConductPlacement() throws Exception {}

  static SchedulingRequest request(int id, int count, String tag, AbstractConstraint constraint) {
    return SchedulingRequest.newInstance(id, Priority.newInstance(id), ExecutionTypeRequest.newInstance(), Set.of(tag),
        ResourceSizing.newInstance(count, Resource.newInstance(1000, 1)), constraint == null ? null : constraint.build());
  }

  static AllocateResponse send(Master am, SchedulingRequest... requests) throws Exception {
    return am.send(AllocateRequest.newBuilder().schedulingRequests(List.of(requests)).build());
  }

  static List<Container> granted(Master am, int expected, SchedulingRequest... requests) throws Exception {
    send(am, requests);
    return grants(am, expected);
  }

  /** How many are on each node. */
  static List<Integer> spread(List<Container> containers) {
    Map<NodeId, Integer> counts = new HashMap<>();
    containers.forEach(each -> counts.merge(each.getNodeId(), 1, Integer::sum));
    return counts.values().stream().sorted().toList();
  }

  void placed(String name, int expected, SchedulingRequest... requests) {
    fresh(name, am -> spread(granted(am, expected, requests)));
  }

  void ask() throws Exception {
    fresh("scheduling request", am -> granted(am, 1, request(4, 1, "a", null)).stream()
        .map(c -> all(c.getResource(), c.getPriority(), c.getAllocationRequestId(), c.getAllocationTags())).toList());
    placed("anti-affinity", 2, request(1, 3, "a", APART));
    placed("anti-affinity by rack", 1, request(1, 3, "a", targetNotIn(RACK, allocationTag("a"))));
    placed("affinity", 4, request(1, 1, "a", null), request(2, 3, "b", BESIDE));
    placed("affinity to what is asked for later", 4, request(1, 3, "b", BESIDE), request(2, 1, "a", null));
    placed("affinity to nothing", 0, request(1, 1, "a", BESIDE));
    placed("affinity to two tags needs both", 1, request(1, 1, "a", null), request(2, 1, "c", targetIn(NODE, allocationTag("a", "b"))));
    placed("cardinality", 6, request(1, 9, "a", cardinality(NODE, 0, 2, "a")));
    placed("least cardinality", 1, request(1, 1, "a", null), request(2, 1, "b", minCardinality(NODE, 2, "a")));
    placed("and", 2, request(1, 1, "a", null), request(2, 3, "b", and(BESIDE, targetNotIn(NODE, allocationTag("b")))));
    placed("or", 2, request(1, 3, "a", or(targetIn(NODE, allocationTag("absent")), APART)));
    placed("delayed or", 0, request(1, 1, "a", delayedOr(timedOpportunitiesConstraint(APART, 1))));
    placed("node attribute", 0, request(1, 1, "a", targetNodeAttribute(NODE, NodeAttributeOpCode.EQ, nodeAttribute("java", "17"))));
    placed("unknown namespace", 0, request(1, 1, "a", targetNotIn(NODE, allocationTagWithNamespace("whose", "a"))));
    placed("the default partition", 1, request(1, 1, "a", targetIn(NODE, nodePartition(""))));
    placed("scheduling request for none", 0, request(1, 0, "a", null));
    fresh("a release lifts anti-affinity", am -> {
      am.release(granted(am, 2, request(1, 3, "a", APART)).get(0).getId());
      return grants(am, 1).size();
    });
    fresh("cancel a scheduling request", am -> {
      send(am, request(1, 1, "b", BESIDE));
      return granted(am, 1, request(1, 0, "b", BESIDE), request(2, 1, "a", null)).size();
    });
    fresh("change a pending constraint", am -> all(send(am, request(1, 1, "b", BESIDE)), send(am, request(1, 1, "b", APART))).size());
    fresh("opportunistic scheduling request", am -> {
      SchedulingRequest request = request(1, 1, "a", null);
      request.setExecutionType(ExecutionTypeRequest.newInstance(ExecutionType.OPPORTUNISTIC));
      return granted(am, 0, request).size();
    });
    fresh("scheduling request of no size", am -> {
      SchedulingRequest request = request(1, 1, "a", null);
      request.setResourceSizing(null);
      return granted(am, 0, request).size();
    });
    fresh("scheduling request above the maximum", am -> {
      SchedulingRequest request = request(1, 1, "a", null);
      request.setResourceSizing(ResourceSizing.newInstance(1, Resource.newInstance(9000, 1)));
      return granted(am, 1, request).get(0).getResource();
    });
    check("constraint given when registering", () -> {
      try (Master am = new Master()) {
        RegisterApplicationMasterRequest request = RegisterApplicationMasterRequest.newInstance("localhost", -1, "");
        request.setPlacementConstraints(Map.of(Set.of("a"), APART.build()));
        am.rm.registerApplicationMaster(request);
        return spread(granted(am, 2, request(1, 3, "a", null)));
      }
    });
    awaitIdle();
    try (Master holder = registered(d -> d.setApplicationTags(Set.of("db")))) {
      granted(holder, 2, request(1, 2, "a", APART));
      for (String whose : List.of("self", "not-self", "all", "app-id/" + holder.id, "app-id/" + UNKNOWN, "app-tag/db", "app-tag/absent")) {
        check("apart from the tags of " + whose.replace(holder.id.toString(), "another"), () -> {
          try (Master am = registered()) {
            boolean free = whose.equals("self") || whose.endsWith("absent") || whose.endsWith(UNKNOWN.toString());
            return granted(am, free ? 1 : 0, request(1, 1, "b", targetNotIn(NODE, allocationTagWithNamespace(whose, "a")))).size();
          }
        });
      }
    }
    awaitIdle();
  }
}
