import java.util.List;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.security.client.RMDelegationTokenIdentifier;
import org.apache.hadoop.yarn.util.ConverterUtils;
import org.apache.hadoop.yarn.util.Records;

/** With the token in HADOOP_TOKEN_FILE_LOCATION, under each protection that is named: one line of what it could do. */
public class TokenProbe {
  public static void main(String[] levels) throws Exception {
    for (String level : levels) {
      YarnConfiguration conf = new YarnConfiguration();
      conf.set("hadoop.rpc.protection", level);
      // A connection is shared by all with equal settings, and the protection is not among them.
      conf.setInt("ipc.client.connection.maxidletime", 10_000 + level.length());
      try (YarnClient client = YarnClient.createYarnClient()) {
        client.init(conf);
        client.start();
        System.out.println(level + " " + owner(client) + " " + tokens(client, conf));
      }
    }
    System.exit(0);
  }

  /** The name makes the request and the reply far longer than one buffer of SASL's. */
  private static String owner(YarnClient client) throws Exception {
    ApplicationSubmissionContext context = client.createApplication().getApplicationSubmissionContext();
    ContainerLaunchContext launch = Records.newRecord(ContainerLaunchContext.class);
    launch.setCommands(List.of("true"));
    context.setAMContainerSpec(launch);
    context.setUnmanagedAM(true);
    context.setResource(Resource.newInstance(1024, 1));
    context.setApplicationName("n".repeat(200_000));
    ApplicationId id = client.submitApplication(context);
    client.killApplication(id);
    return client.getApplicationReport(id).getUser();
  }

  private static String tokens(YarnClient client, YarnConfiguration conf) throws Exception {
    Token<RMDelegationTokenIdentifier> token = ConverterUtils.convertFromYarn(
        client.getRMDelegationToken(new Text("someone")), ClientRMProxy.getRMDelegationTokenService(conf));
    RMDelegationTokenIdentifier claims = token.decodeIdentifier();
    boolean renewed = token.renew(conf) > System.currentTimeMillis();
    token.cancel(conf);
    try {
      token.renew(conf);
      return "renewed after it was cancelled";
    } catch (Exception refusal) {
      return claims.getOwner() + " " + renewed + " " + refusal.getClass().getSimpleName();
    }
  }
}
