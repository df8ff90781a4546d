package mohair.minicluster;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.URL;
import java.nio.file.Files;
import java.nio.file.StandardCopyOption;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** Carries a test's configuration to Mohair, and Mohair's addresses back. */
final class Settings {
  private static final List<String> ADDRESSES = Arrays.asList(
      YarnConfiguration.RM_ADDRESS,
      YarnConfiguration.RM_SCHEDULER_ADDRESS,
      YarnConfiguration.RM_RESOURCE_TRACKER_ADDRESS,
      YarnConfiguration.RM_ADMIN_ADDRESS,
      YarnConfiguration.RM_WEBAPP_ADDRESS);
  /** Without the waits, a client would try a cluster that has gone for a quarter of an hour. A test's own are kept. */
  private static final List<String> FOR_CLIENTS = Arrays.asList(
      YarnConfiguration.PROXY_ADDRESS,
      YarnConfiguration.RESOURCEMANAGER_CONNECT_MAX_WAIT_MS,
      YarnConfiguration.RESOURCEMANAGER_CONNECT_RETRY_INTERVAL_MS);
  /** The settings for which Mohair has another default, and a test expects Hadoop's. */
  private static final List<String> HADOOPS_DEFAULTS = Arrays.asList(
      YarnConfiguration.RM_SCHEDULER,
      YarnConfiguration.NM_VMEM_CHECK_ENABLED,
      YarnConfiguration.NM_SLEEP_DELAY_BEFORE_SIGKILL_MS);
  /** Each switches on something that Mohair lacks, and for which a test would wait in vain. */
  private static final List<String> UNSUPPORTED = Arrays.asList(
      YarnConfiguration.NM_CONTAINER_STATE_TRANSITION_LISTENERS,
      YarnConfiguration.AMRM_PROXY_ENABLED,
      YarnConfiguration.FEDERATION_ENABLED,
      YarnConfiguration.RM_HA_ENABLED);
  private static final String ALLOCATION_FILE = "yarn.scheduler.fair.allocation.file";
  private static final String FAIR_SCHEDULER_XML = "fair-scheduler.xml";

  private final File directory;
  private final String localDirs;
  private final File logDir;

  Settings(File directory, String localDirs, File logDir) {
    this.directory = directory;
    this.localDirs = localDirs;
    this.logDir = logDir;
  }

  static void refuseUnsupported(Configuration conf) {
    for (String key : UNSUPPORTED) {
      String value = conf.getTrimmed(key, "");
      if (!value.isEmpty() && !value.equalsIgnoreCase("false")) {
        throw new Unsupported("the setting " + key);
      }
    }
  }

  static boolean hasFixedPorts(Configuration conf) {
    return conf.getBoolean(YarnConfiguration.YARN_MINICLUSTER_FIXED_PORTS, false);
  }

  static boolean hasScheduler(Configuration conf, String kind) {
    return conf.getTrimmed(YarnConfiguration.RM_SCHEDULER, "").endsWith(kind + "Scheduler");
  }

  /** Puts the addresses from Mohair's client files in a test's configuration. */
  static void readAddresses(File clientFiles, Configuration conf) throws IOException {
    Configuration site = new Configuration(false);
    site.addResource(new File(clientFiles, "yarn-site.xml").toURI().toURL());
    ADDRESSES.forEach(key -> conf.set(key, site.get(key)));
    FOR_CLIENTS.forEach(key -> conf.set(key, site.get(key)));
  }

  /** Writes the files for {@code mohair up --conf}, and returns their directory. */
  File write(Configuration conf) throws IOException {
    Files.createDirectories(directory.toPath());
    Configuration site = withoutDefaults(conf);
    placeServers(conf, site);
    sizeNodes(conf, site);
    copyAllocationFile(conf, site);
    try (OutputStream file = Files.newOutputStream(new File(directory, "yarn-site.xml").toPath())) {
      site.writeXml(file);
    }
    return directory;
  }

  /** What the test has set, on top of the files that Hadoop's servers would find on the class path. */
  private static Configuration withoutDefaults(Configuration conf) {
    Configuration site = new Configuration(false);
    site.setClassLoader(conf.getClassLoader());
    site.addResource(YarnConfiguration.NODE_RESOURCES_CONFIGURATION_FILE);
    if (hasScheduler(conf, "Capacity")) {
      site.addResource(YarnConfiguration.CS_CONFIGURATION_FILE);
    }
    for (Map.Entry<String, String> setting : conf) {
      String key = setting.getKey();
      String[] sources = conf.getPropertySources(key);
      boolean isDefault = sources != null && sources[sources.length - 1].endsWith("-default.xml");
      boolean isOurs = key.startsWith("yarn.minicluster.") || key.equals(YarnConfiguration.IS_MINI_YARN_CLUSTER);
      if (HADOOPS_DEFAULTS.contains(key) || !(isDefault || isOurs)) {
        site.set(key, conf.get(key)); // With its variables expanded, since some are this JVM's properties.
      }
    }
    return site;
  }

  private void placeServers(Configuration conf, Configuration site) {
    for (String key : ADDRESSES) {
      String address = hasFixedPorts(conf) ? conf.get(key) : ":0";
      site.set(key, "127.0.0.1" + address.substring(address.lastIndexOf(':')));
    }
    site.unset(YarnConfiguration.RM_HOSTNAME);
    site.unset(YarnConfiguration.NM_ADDRESS);
    site.unset(YarnConfiguration.NM_WEBAPP_ADDRESS);
    site.set(YarnConfiguration.NM_LOCAL_DIRS, localDirs);
    site.set(YarnConfiguration.NM_LOG_DIRS, logDir.getPath());
    site.setBoolean("mohair.logs.prune", false); // Tests expect only containers in an application's directory.
  }

  /** As in Hadoop's class, a node's size does not depend on the machine, and by default nothing enforces it. */
  private static void sizeNodes(Configuration conf, Configuration site) {
    site.setInt(YarnConfiguration.NM_PMEM_MB, memoryMb(conf));
    if (conf.getInt(YarnConfiguration.NM_VCORES, -1) == -1) {
      site.setInt(YarnConfiguration.NM_VCORES, YarnConfiguration.DEFAULT_NM_VCORES);
    }
    // Hadoop's nodes leave an "enforced" limit to cgroups, which those of its class do not have.
    if (!conf.getBoolean(YarnConfiguration.YARN_MINICLUSTER_CONTROL_RESOURCE_MONITORING, false)
        || conf.getBoolean(YarnConfiguration.NM_MEMORY_RESOURCE_ENFORCED, true)) {
      site.setBoolean(YarnConfiguration.NM_PMEM_CHECK_ENABLED, false);
      site.setBoolean(YarnConfiguration.NM_VMEM_CHECK_ENABLED, false);
    }
  }

  static int memoryMb(Configuration conf) {
    return conf.getInt(
        YarnConfiguration.YARN_MINICLUSTER_NM_PMEM_MB, YarnConfiguration.DEFAULT_YARN_MINICLUSTER_NM_PMEM_MB);
  }

  /** Hadoop looks for Fair's queues on the class path, unless their file has an absolute path. */
  private void copyAllocationFile(Configuration conf, Configuration site) throws IOException {
    String name = conf.get(ALLOCATION_FILE, FAIR_SCHEDULER_XML);
    URL resource = name.startsWith("/") ? null : conf.getResource(name);
    if (resource != null && hasScheduler(conf, "Fair")) {
      try (InputStream queues = resource.openStream()) {
        Files.copy(queues, new File(directory, FAIR_SCHEDULER_XML).toPath(), StandardCopyOption.REPLACE_EXISTING);
      }
      site.set(ALLOCATION_FILE, FAIR_SCHEDULER_XML);
    }
  }
}
