import java.util.*;
import java.util.concurrent.Callable;
import org.apache.hadoop.util.VersionInfo;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.*;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * An application's life through the three clients, in calls that Hadoop has had since 2.10: BasicFlow FILE.
 * It submits itself as the master, which ships FILE to a container, stops another, and reports what it saw.
 */
public class BasicFlow {
  static final YarnConfiguration conf = new YarnConfiguration();

  public static void main(String[] args) throws Exception {
    if (args.length == 2) master(args[0]);
    else submitter(args[0]);
    System.exit(0);
  }

  static void until(Callable<Boolean> done) throws Exception {
    while (!done.call()) Thread.sleep(20);
  }

  static ContainerLaunchContext shell(String command, Map<String, LocalResource> files) {
    return ContainerLaunchContext.newInstance(files, Map.of(), List.of(command), null, null, null);
  }

  static ApplicationId submit(YarnClient client, String command) throws Exception {
    ApplicationSubmissionContext draft = client.createApplication().getApplicationSubmissionContext();
    draft.setApplicationName("basic");
    draft.setMaxAppAttempts(1);
    draft.setResource(Resource.newInstance(1024, 1));
    draft.setAMContainerSpec(shell(command, Map.of()));
    return client.submitApplication(draft);
  }

  static void submitter(String file) throws Exception {
    YarnClient client = YarnClient.createYarnClient();
    client.init(conf);
    client.start();
    System.out.println("version: " + VersionInfo.getVersion());
    System.out.println("nodes: " + client.getYarnClusterMetrics().getNumNodeManagers() + " "
        + client.getNodeReports(NodeState.RUNNING).get(0).getCapability().getMemorySize());
    System.out.println("queue: " + client.getQueueInfo("default").getCapacity());
    String java = System.getProperty("java.home") + "/bin/java -cp " + System.getProperty("java.class.path");
    ApplicationId id = submit(client, java + " BasicFlow " + file + " master 2><LOG_DIR>/stderr");
    until(() -> client.getApplicationReport(id).getFinishTime() > 0
        && client.getApplicationReport(id).getYarnApplicationState() != YarnApplicationState.RUNNING);
    ApplicationReport report = client.getApplicationReport(id);
    System.out.println("ended: " + report.getYarnApplicationState() + " " + report.getFinalApplicationStatus());
    System.out.println("master: " + report.getDiagnostics());
    System.out.println("attempts: " + client.getApplicationAttempts(id).size());
    ApplicationId sleeper = submit(client, "sleep 300");
    client.killApplication(sleeper);
    System.out.println("killed: " + client.getApplications(EnumSet.of(YarnApplicationState.KILLED)).stream()
        .anyMatch(each -> each.getApplicationId().equals(sleeper)));
  }

  static void master(String file) throws Exception {
    AMRMClient<AMRMClient.ContainerRequest> manager = AMRMClient.createAMRMClient();
    NMClient nodes = NMClient.createNMClient();
    manager.init(conf);
    manager.start();
    nodes.init(conf);
    nodes.start();
    long most = manager.registerApplicationMaster("localhost", -1, "").getMaximumResourceCapability().getMemorySize();
    for (int i = 0; i < 3; i++) {
      manager.addContainerRequest(new AMRMClient.ContainerRequest(Resource.newInstance(1500, 1), null, null, Priority.newInstance(0)));
    }
    List<Container> granted = new ArrayList<>();
    Map<ContainerId, Integer> exits = new HashMap<>();
    Callable<Boolean> heartbeat = () -> {
      var reply = manager.allocate(0.5f);
      granted.addAll(reply.getAllocatedContainers());
      reply.getCompletedContainersStatuses().forEach(status -> exits.put(status.getContainerId(), status.getExitStatus()));
      return true;
    };
    until(() -> heartbeat.call() && granted.size() >= 3);
    Container reader = granted.get(0), stopped = granted.get(1), released = granted.get(2);
    LocalResource shipped = LocalResource.newInstance(URL.newInstance("file", null, -1, file), LocalResourceType.FILE,
        LocalResourceVisibility.APPLICATION, 0, new java.io.File(file).lastModified());
    nodes.startContainer(reader, shell("exit $(cat code)", Map.of("code", shipped)));
    nodes.startContainer(stopped, shell("sleep 300", Map.of()));
    ContainerState state = nodes.getContainerStatus(stopped.getId(), stopped.getNodeId()).getState();
    nodes.stopContainer(stopped.getId(), stopped.getNodeId());
    manager.releaseAssignedContainer(released.getId());
    until(() -> heartbeat.call() && exits.size() >= 3);
    List<Object> seen = List.of(most, reader.getResource().getMemorySize(), state,
        exits.get(reader.getId()), exits.get(stopped.getId()), exits.get(released.getId()));
    manager.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, seen.toString(), "");
  }
}
