import java.nio.file.*;
import java.util.*;
import org.apache.hadoop.yarn.api.*;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.util.*;
import org.apache.hadoop.yarn.api.resource.PlacementConstraints;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocol;
import org.apache.hadoop.yarn.server.api.protocolrecords.*;

/** What rmadmin calls: labels, and then decommissioning, which leaves the cluster without nodes. */
class ConductOperators extends Conduct {
  final ResourceManagerAdministrationProtocol admin = adminOf("keeper");
  final Path excluded = Path.of(conf.get("yarn.resourcemanager.nodes.exclude-path"));

  ConductOperators() throws Exception {}

  ResourceManagerAdministrationProtocol adminOf(String user) throws Exception {
    return as(user, () -> ClientRMProxy.createRMProxy(conf, ResourceManagerAdministrationProtocol.class));
  }

  Object add(String label, boolean exclusive) throws Exception {
    admin.addToClusterNodeLabels(AddToClusterNodeLabelsRequest.newInstance(List.of(NodeLabel.newInstance(label, exclusive))));
    return labels();
  }

  Object remove(String label) throws Exception {
    admin.removeFromClusterNodeLabels(RemoveFromClusterNodeLabelsRequest.newInstance(Set.of(label)));
    return labels();
  }

  Object labels() throws Exception {
    return client.getClusterNodeLabels().stream().map(label -> label.getName() + "/" + label.isExclusive()).sorted().toList();
  }

  Object label(NodeId node, boolean onlyKnown, String... labels) throws Exception {
    ReplaceLabelsOnNodeRequest request = ReplaceLabelsOnNodeRequest.newInstance(Map.of(node, Set.of(labels)));
    request.setFailOnUnknownNodes(onlyKnown);
    admin.replaceLabelsOnNode(request);
    pause(100);
    return nodes().stream().map(NodeReport::getNodeLabels).toList();
  }

  void refresh(String hosts, DecommissionType type, Integer seconds) throws Exception {
    Files.writeString(excluded, hosts);
    admin.refreshNodes(RefreshNodesRequest.newInstance(type, seconds));
  }

  Object states(String expected) throws Exception {
    return until(() -> nodes().stream().map(node -> node.getNodeState().name()).sorted().toList().toString(), expected::equals);
  }

  static Object updates(Master am, int count) throws Exception {
    Map<NodeId, String> seen = new HashMap<>();
    until(am::heartbeat, reply -> {
      reply.getUpdatedNodes().forEach(n -> seen.put(n.getNodeId(), all(n.getNodeUpdateType(), n.getNodeState()).toString()));
      return seen.size() >= count;
    });
    return seen.values().stream().sorted().toList();
  }

  void ask() throws Exception {
    check("groups of a user", () -> List.of(admin.getGroupsForUser("keeper")));
    attempt("refresh nodes as a stranger", () -> adminOf("bob").refreshNodes(RefreshNodesRequest.newInstance()));
    attempt("add a label as a stranger", () -> adminOf("bob").addToClusterNodeLabels(AddToClusterNodeLabelsRequest.newInstance(List.of(NodeLabel.newInstance("red")))));
    labelling();
    draining();
  }

  void labelling() throws Exception {
    NodeId first = nodes().get(0).getNodeId(), host = NodeId.newInstance(first.getHost(), 0);
    ResourceRequest red = ConductMasters.ask(a -> a.setNodeLabelExpression("red"));
    check("no labels", this::labels);
    check("add a label", () -> add("red", true));
    check("add a shared label", () -> add("blue", false));
    check("add a label twice", () -> add("red", true));
    check("change a label's exclusivity", "Exclusivity cannot be modified", () -> add("red", false));
    for (String name : List.of("", "-a", "a b", "a".repeat(256))) check("label of '" + name.substring(0, Math.min(4, name.length())) + "'", () -> add(name, true));
    check("give a node an unknown label", () -> label(first, false, "green"));
    check("give a node two labels", () -> label(first, false, "red", "blue"));
    check("label an unknown node, strictly", "unknown nodes", () -> label(NodeId.newInstance("absent", 1), true, "red"));
    fresh("ask for a label that no node has, until one does", am -> {
      am.heartbeat(red);
      int before = grants(am, 0).size();
      label(first, true, "red");
      return all(before, grants(am, 1).get(0).getNodeId().equals(first));
    });
    check("nodes by label", () -> all(client.getLabelsToNodes().equals(Map.of("red", Set.of(first))), client.getLabelsToNodes(Set.of("blue", "green"))));
    check("labels by node", () -> client.getNodeToLabels().equals(Map.of(first, Set.of("red"))));
    fresh("an exclusive label keeps others out", am -> {
      am.heartbeat(ask(0, 8192, 2));
      return grants(am, 1).size();
    });
    fresh("label on a host's row", am -> am.heartbeat(ConductMasters.ask(a -> { a.setResourceName("absent"); a.setNodeLabelExpression("red"); })));
    fresh("label that the queue may not use", am -> am.heartbeat(ConductMasters.ask(a -> a.setNodeLabelExpression("blue"))));
    fresh("partition in a constraint", am -> ConductPlacement.granted(am, 1, ConductPlacement.request(1, 1, "a",
        PlacementConstraints.targetIn("node", PlacementConstraints.PlacementTargets.nodePartition("red")))).get(0).getNodeId().equals(first));
    check("an application's label", () -> {
      try (Master am = registered(d -> d.setNodeLabelExpression("red"))) {
        ResourceRequest plain = ConductMasters.ask(a -> a.setNodeLabelExpression(null));
        return all(am.obtain(plain).getNodeId().equals(first), report(am.id).getAppNodeLabelExpression());
      }
    });
    fresh("a container outlives its node's label", am -> {
      Container container = running(am, red, "sleep 60");
      return all(label(first, false), grants(am, 0).size(), am.completed.size(), client.getContainerReport(container.getId()).getContainerState());
    });
    check("remove a label that a queue names", "is using this label", () -> remove("red"));
    check("remove an unknown label", () -> remove("green"));
    check("label a whole host", () -> label(host, true, "blue"));
    check("remove a label that nodes have", () -> all(remove("blue"), nodes().stream().map(NodeReport::getNodeLabels).toList()));
    awaitIdle();
  }

  void draining() throws Exception {
    String host = nodes().get(0).getNodeId().getHost();
    try (Master am = registered()) {
      ConductPlacement.send(am, ConductPlacement.request(1, 2, "a", ConductPlacement.APART));
      List<Container> held = grants(am, 2);
      for (Container each : held) am.nm.startContainer(each, shell("sleep 60"));
      pause(1000);
      check("refresh with nothing excluded", () -> {
        refresh("# none\n", DecommissionType.NORMAL, null);
        return states("[RUNNING, RUNNING]");
      });
      check("graceful decommission", () -> {
        refresh(host, DecommissionType.GRACEFUL, 600);
        return all(states("[DECOMMISSIONING, DECOMMISSIONING]"), nodes().get(0).getDecommissioningTimeout(), client.getYarnClusterMetrics().getNumDecommissioningNodeManagers());
      });
      check("a master hears of draining nodes", () -> updates(am, 2));
      check("draining nodes", () -> admin.checkForDecommissioningNodes(CheckForDecommissioningNodesRequest.newInstance()).getDecommissioningNodes().size());
      check("a draining node keeps its containers, and gets no more", () -> {
        pause(200);
        am.heartbeat(ask(5, 1024, 1));
        return all(grants(am, 0).size(), am.completed.size());
      });
      check("recommission", () -> {
        refresh("", DecommissionType.NORMAL, null);
        return all(states("[RUNNING, RUNNING]"), grants(am, 1).size(), nodes().get(0).getCapability());
      });
      check("forceful decommission", () -> {
        refresh(host, DecommissionType.GRACEFUL, -1);
        states("[DECOMMISSIONING, DECOMMISSIONING]");
        updates(am, 2);
        refresh(host, DecommissionType.FORCEFUL, null);
        return all(states("[DECOMMISSIONED, DECOMMISSIONED]"), updates(am, 2));
      });
      check("container of a decommissioned node", () -> all(am.outcome(held.get(0)).getExitStatus(), am.outcome(held.get(0)).getDiagnostics()));
      attempt("ask for a negative count", () -> am.heartbeat(ask(0, 1024, -3))); // Last, since it throws Hadoop's metrics off.
      check("metrics with no node left", () -> {
        YarnClusterMetrics m = client.getYarnClusterMetrics();
        return all(m.getNumNodeManagers(), m.getNumActiveNodeManagers(), m.getNumDecommissionedNodeManagers(), am.heartbeat().getNumClusterNodes());
      });
    }
  }
}
