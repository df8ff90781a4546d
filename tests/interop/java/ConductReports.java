import java.util.*;
import java.util.function.Consumer;
import org.apache.hadoop.yarn.api.*;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.util.*;

/** Reports, listings and their filters. */
class ConductReports extends Conduct {
  static final String TYPE = "Listed";

  ConductReports() throws Exception {}

  void listed(String name, Consumer<GetApplicationsRequest> filter) {
    check("list " + name, () -> {
      GetApplicationsRequest request = GetApplicationsRequest.newInstance(Set.of(TYPE));
      filter.accept(request);
      return rpc.getApplications(request).getApplicationList().stream().map(ApplicationReport::getName).sorted().toList();
    });
  }

  ApplicationId listable(String user, String name, String queue, String... tags) throws Exception {
    Thread.sleep(5);
    ApplicationId id = submit(rpcOf(user), draft(null, d -> {
      d.setApplicationType(TYPE);
      d.setApplicationName(name);
      d.setQueue(queue);
      d.setApplicationTags(Set.of(tags));
    }));
    return settled(id).getApplicationId();
  }

  QueueInfo queue(String name, boolean applications, boolean children) throws Exception {
    return rpc.getQueueInfo(GetQueueInfoRequest.newInstance(name, applications, children, false)).getQueueInfo();
  }

  void ask() throws Exception {
    filters();
    unknowns();
    cluster();
    try (Master am = registered()) {
      Container container = am.obtain(ask(3, 1500, 1));
      ApplicationReport r = report(am.id);
      ApplicationResourceUsageReport use = r.getApplicationResourceUsageReport();
      check("running report", () -> all(r.getUser(), r.getHost(), r.getRpcPort(), r.getFinalApplicationStatus(), r.getFinishTime(), r.isUnmanagedApp(), r.getDiagnostics(), r.getLogAggregationStatus()));
      check("labels in a report", () -> all(r.getAppNodeLabelExpression(), r.getAmNodeLabelExpression()));
      check("use in a report", () -> all(use.getNumUsedContainers(), use.getNumReservedContainers(), use.getUsedResources(), use.getReservedResources(), use.getNeededResources()));
      check("shares in a report", () -> all(Math.round(use.getQueueUsagePercentage()), use.getClusterUsagePercentage()));
      check("resource seconds in a report", () -> all(use.getResourceSecondsMap().containsKey("memory-mb"), use.getPreemptedMemorySeconds()));
      check("master's token once it has registered", () -> r.getAMRMToken() != null);
      check("attempt report", () -> {
        ApplicationAttemptReport a = client.getApplicationAttemptReport(am.attempt);
        return all(a.getYarnApplicationAttemptState(), a.getHost(), a.getRpcPort(), a.getAMContainerId(), a.getFinishTime(), a.getDiagnostics());
      });
      check("container report", () -> {
        ContainerReport c = client.getContainerReport(container.getId());
        return all(c.getAllocatedResource(), c.getContainerState(), c.getPriority(), c.getExecutionType(), c.getContainerExitStatus(), c.getFinishTime(),
            c.getAssignedNode().equals(container.getNodeId()), c.getLogUrl().contains(container.getId().toString()));
      });
      check("containers of an attempt", () -> client.getContainers(am.attempt).size());
      check("use of a node", () -> nodes().stream().filter(n -> n.getNumContainers() > 0).map(n -> all(n.getUsed(), n.getNumContainers())).toList());
      check("use of a queue", () -> {
        QueueStatistics s = queue("default", false, false).getQueueStatistics();
        return all(s.getAllocatedMemoryMB(), s.getAllocatedVCores(), s.getPendingMemoryMB(), s.getNumAppsRunning(), s.getNumAppsPending(), s.getAllocatedContainers());
      });
      ApplicationAttemptId ninth = ApplicationAttemptId.newInstance(am.id, 9);
      check("attempt that never was", () -> client.getApplicationAttemptReport(ninth));
      check("containers of an attempt that never was", () -> client.getContainers(ninth));
      check("container that never was", () -> client.getContainerReport(ContainerId.newContainerId(am.attempt, 99)));
      check("container of an attempt that never was", () -> client.getContainerReport(ContainerId.newContainerId(ninth, 1)));
      ApplicationClientProtocol bob = rpcOf("bob");
      check("a stranger's view of a report", () -> {
        ApplicationReport seen = bob.getApplicationReport(GetApplicationReportRequest.newInstance(am.id)).getApplicationReport();
        return all(seen.getName(), seen.getYarnApplicationState(), seen.getHost(), seen.getApplicationResourceUsageReport().getNumUsedContainers());
      });
      verdict("a stranger's view of attempts", () -> bob.getApplicationAttempts(GetApplicationAttemptsRequest.newInstance(am.id)));
      verdict("a stranger's view of containers", () -> bob.getContainers(GetContainersRequest.newInstance(am.attempt)));
      client.killApplication(am.id);
      ended(am.id);
      awaitIdle();
      check("killed report", () -> all(report(am.id).getFinalApplicationStatus(), report(am.id).getProgress(), report(am.id).getFinishTime() > 0));
      check("killed attempt", () -> client.getApplicationAttemptReport(am.attempt).getYarnApplicationAttemptState());
      check("containers of an ended attempt", () -> client.getContainers(am.attempt));
      check("container of an ended attempt", () -> client.getContainerReport(container.getId()));
    }
  }

  void filters() throws Exception {
    ApplicationId a = listable("alice", "a", "default", "x", "y"), b = listable("bob", "b", "other", "y"), c = listable("alice", "c", "other");
    client.killApplication(c);
    long began = rpcOf("bob").getApplicationReport(GetApplicationReportRequest.newInstance(b)).getApplicationReport().getStartTime();
    listed("by type", r -> {});
    listed("by type in capitals", r -> r.setApplicationTypes(Set.of("LISTED", "absent")));
    listed("by state", r -> r.setApplicationStates(EnumSet.of(YarnApplicationState.KILLED, YarnApplicationState.RUNNING)));
    listed("by user", r -> r.setUsers(Set.of("bob")));
    listed("by user in capitals", r -> r.setUsers(Set.of("BOB")));
    listed("by queue", r -> r.setQueues(Set.of("other")));
    listed("by queue's path", r -> r.setQueues(Set.of("root.other")));
    listed("by parent queue", r -> r.setQueues(Set.of("root")));
    listed("by unknown queue", r -> r.setQueues(Set.of("nowhere")));
    listed("by tag", r -> r.setApplicationTags(Set.of("y")));
    listed("by any of two tags", r -> r.setApplicationTags(Set.of("X", "absent")));
    listed("by name", r -> r.setName("b"));
    listed("by empty name", r -> r.setName(""));
    listed("started from", r -> r.setStartRange(began, Long.MAX_VALUE));
    listed("started until", r -> r.setStartRange(0, began));
    listed("finished from", r -> r.setFinishRange(1, Long.MAX_VALUE));
    listed("finished until", r -> r.setFinishRange(0, 1));
    listed("limit 0", r -> r.setLimit(0));
    listed("negative limit", r -> r.setLimit(-1));
    listed("huge limit", r -> r.setLimit(Long.MAX_VALUE));
    listed("limit after the other filters", r -> { r.setLimit(1); r.setName("a"); });
    listed("own", r -> r.setScope(ApplicationsRequestScope.OWN));
    listed("own, by another user", r -> { r.setScope(ApplicationsRequestScope.OWN); r.setUsers(Set.of("bob")); });
    listed("viewable", r -> r.setScope(ApplicationsRequestScope.VIEWABLE));
    check("applications in a parent queue", () -> queue("root", true, false).getApplications().stream().map(ApplicationReport::getName).sorted().toList());
    check("a stranger is given no master's token", () -> rpcOf("bob").getApplicationReport(GetApplicationReportRequest.newInstance(a)).getApplicationReport().getAMRMToken());
    check("applications in a queue", () -> queue("default", true, false).getApplications().stream().map(ApplicationReport::getName).toList());
    client.killApplication(a);
    rpcOf("bob").forceKillApplication(KillApplicationRequest.newInstance(b));
  }

  void unknowns() {
    check("unknown application", () -> report(UNKNOWN));
    check("application of no id", () -> rpc.getApplicationReport(Records.newRecord(GetApplicationReportRequest.class)));
    check("application of extreme id", () -> report(ApplicationId.newInstance(Long.MIN_VALUE, Integer.MAX_VALUE)));
    check("attempts of an unknown application", () -> client.getApplicationAttempts(UNKNOWN));
    check("attempt of an unknown application", () -> client.getApplicationAttemptReport(UNKNOWN_ATTEMPT));
    check("containers of an unknown application", () -> client.getContainers(UNKNOWN_ATTEMPT));
    check("container of an unknown application", () -> client.getContainerReport(UNKNOWN_CONTAINER));
    check("container of no id", () -> rpc.getContainerReport(Records.newRecord(GetContainerReportRequest.class)));
  }

  void cluster() {
    check("new ids rise", () -> draft(null).getApplicationId().compareTo(draft(null).getApplicationId()));
    check("maximum for a new application", () -> client.createApplication().getNewApplicationResponse().getMaximumResourceCapability());
    check("nodes", () -> nodes().stream().map(n -> all(n.getNodeState(), n.getRackName(), n.getCapability(), n.getNodeLabels(), n.getHealthReport())).toList());
    check("lost nodes", () -> client.getNodeReports(NodeState.LOST));
    check("metrics", () -> {
      YarnClusterMetrics m = client.getYarnClusterMetrics();
      return all(m.getNumNodeManagers(), m.getNumActiveNodeManagers(), m.getNumLostNodeManagers(), m.getNumDecommissionedNodeManagers());
    });
    check("queue", () -> {
      QueueInfo q = queue("default", false, false);
      return all(q.getQueueName(), q.getQueuePath(), Math.round(q.getCapacity() * 100), q.getMaximumCapacity(), q.getQueueState(), q.getAccessibleNodeLabels(), q.getDefaultNodeLabelExpression());
    });
    check("state of a stopped queue", () -> queue("closed", false, false).getQueueState());
    check("queue that is unknown", () -> queue("nowhere", false, false));
    check("queue by its path, asked for", () -> queue("root.other", false, false).getQueueName());
    check("queue of no name", () -> queue("", false, false));
    check("root queue", () -> all(queue("root", false, false).getCapacity(), queue("root", false, false).getAccessibleNodeLabels()));
    check("child queues", () -> queue("root", false, true).getChildQueues().stream().map(QueueInfo::getQueueName).sorted().toList());
    check("child queues, unasked", () -> queue("root", false, false).getChildQueues().size());
    for (String user : List.of("alice", "carol")) {
      check("rights of " + user, () -> rpcOf(user).getQueueUserAcls(Records.newRecord(GetQueueUserAclsInfoRequest.class))
          .getUserAclsInfoList().stream().map(q -> q.getQueueName() + new TreeSet<>(q.getUserAcls())).sorted().toList());
    }
    check("resource types", () -> client.getResourceTypeInfo().stream().map(t -> t.getName() + "/" + t.getDefaultUnit()).sorted().toList());
    check("resource profiles", client::getResourceProfiles);
    check("one resource profile", () -> client.getResourceProfile("default"));
    check("new reservation", "Reservation is not enabled", client::createReservation);
    check("reservations", "Reservation is not enabled", () -> client.listReservations(ReservationListRequest.newInstance("default", "")));
    check("node attributes", () -> all(client.getClusterAttributes(), client.getAttributesToNodes(Set.of()), client.getNodeToAttributes(Set.of("absent"))));
  }
}
