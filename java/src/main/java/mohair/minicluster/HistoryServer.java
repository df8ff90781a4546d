package mohair.minicluster;

import org.apache.hadoop.service.Service;

/**
 * The job history server that a MiniMRYarnCluster has. That starts it in a thread, and reads its port as soon as YARN
 * is up, which is late enough only when YARN is slow to start.
 */
public final class HistoryServer {
  private static final String ADDRESS = "mapreduce.jobhistory.address";
  private static final long POLL_MS = 10;

  private HistoryServer() {}

  /** Waits until the cluster's history server has a port or has failed, if it has one. */
  public static void awaitPort(Service cluster) throws ReflectiveOperationException, InterruptedException {
    Service server = of(cluster);
    if (server == null) {
      return;
    }
    while (server.isInState(Service.STATE.STARTED) && server.getConfig().get(ADDRESS).endsWith(":0")) {
      Thread.sleep(POLL_MS);
    }
  }

  /** By reflection, since most tests do not have MapReduce's jars. */
  private static Service of(Service cluster) throws ReflectiveOperationException {
    for (Class<?> type = cluster.getClass(); type != null; type = type.getSuperclass()) {
      if (type.getName().equals("org.apache.hadoop.mapreduce.v2.MiniMRYarnCluster")) {
        return (Service) type.getMethod("getHistoryServer").invoke(cluster);
      }
    }
    return null;
  }
}
