import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.Base64;
import org.apache.hadoop.util.ToolRunner;
import org.apache.hadoop.yarn.client.cli.*;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.webapp.util.WebServiceClient;

/** Runs each argument as a `yarn` command, in one JVM, and prints its exit code and its output in Base64. */
public class Tools {
  public static void main(String[] commands) throws Exception {
    PrintStream real = System.out;
    WebServiceClient.initialize(new YarnConfiguration());
    for (String command : commands) {
      ByteArrayOutputStream captured = new ByteArrayOutputStream();
      System.setOut(new PrintStream(captured, true));
      int code;
      try {
        code = run(command.split(" "));
      } catch (Exception uncaught) {
        code = 1;
      }
      real.println((code & 255) + " " + Base64.getEncoder().encodeToString(captured.toByteArray()));
    }
    System.exit(0);
  }

  static int run(String[] words) throws Exception {
    String[] rest = Arrays.copyOfRange(words, 1, words.length);
    if (words[0].equals("logs")) {
      LogsCLI logs = new LogsCLI();
      logs.setConf(new YarnConfiguration());
      return logs.run(rest);
    }
    YarnCLI tool = words[0].equals("node") ? new NodeCLI() : words[0].equals("queue") ? new QueueCLI() : new ApplicationCLI();
    tool.setSysOutPrintStream(System.out);
    tool.setSysErrPrintStream(System.err);
    return ToolRunner.run(tool, tool instanceof ApplicationCLI ? ApplicationCLI.preProcessArgs(words) : rest);
  }
}
