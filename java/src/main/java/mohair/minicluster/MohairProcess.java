package mohair.minicluster;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One run of {@code mohair up --temporary}. That ends its containers and leaves when its standard input closes, which
 * happens however this JVM ends.
 */
final class MohairProcess {
  private static final Logger LOG = LoggerFactory.getLogger(MohairProcess.class);
  private static final String COMMAND_PROPERTY = "mohair.command";
  private static final long STOP_TIMEOUT_S = 90;

  private final String command = System.getProperty(COMMAND_PROPERTY, "mohair");
  private final Process process;
  private final Thread logCopier = new Thread(this::copyLog, "Mohair's log");
  private volatile String lastLogLine = "";
  private volatile boolean isInUse;

  MohairProcess(int nodes, File settings) throws IOException {
    ProcessBuilder builder =
        new ProcessBuilder(command, "up", "--temporary", "--nodes=" + nodes, "--conf=" + settings);
    builder.environment().putIfAbsent("JAVA_HOME", System.getProperty("java.home")); // For the containers.
    try {
      process = builder.start();
    } catch (IOException e) {
      throw new IOException("Cannot run \"" + command + "\", which this MiniYARNCluster needs. Install Mohair and put"
          + " it on the PATH, or give its path as the system property " + COMMAND_PROPERTY, e);
    }
    logCopier.setDaemon(true);
    logCopier.start();
  }

  /** Waits until every node has joined, and returns the directory of the cluster's client files. */
  File awaitClientFiles() throws IOException, InterruptedException {
    String directory = lines(process.getInputStream()).readLine();
    if (directory == null) {
      logCopier.join();
      throw new IOException("\"" + command + " up --temporary\" exited with " + process.waitFor() + ": " + lastLogLine);
    }
    isInUse = true;
    return new File(directory);
  }

  /** Returns when the cluster and its containers have gone. */
  void stop() throws IOException, InterruptedException {
    isInUse = false;
    process.getOutputStream().close();
    if (!process.waitFor(STOP_TIMEOUT_S, TimeUnit.SECONDS)) {
      throw new IOException("Mohair has not stopped in " + STOP_TIMEOUT_S + " s");
    }
    logCopier.join();
  }

  private void copyLog() {
    try (BufferedReader log = lines(process.getErrorStream())) {
      for (String line = log.readLine(); line != null; line = log.readLine()) {
        lastLogLine = line;
        if (line.startsWith("mohair: warning:")) {
          LOG.warn(line);
        } else {
          LOG.info(line);
        }
      }
      if (isInUse) {
        LOG.error("Mohair has ended before the MiniYARNCluster was stopped: {}", lastLogLine);
      }
    } catch (IOException e) {
      LOG.warn("Cannot read Mohair's log", e);
    }
  }

  private static BufferedReader lines(InputStream stream) {
    return new BufferedReader(new InputStreamReader(stream, UTF_8));
  }
}
