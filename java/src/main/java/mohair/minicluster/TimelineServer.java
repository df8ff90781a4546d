package mohair.minicluster;

import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.service.AbstractService;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.applicationhistoryservice.ApplicationHistoryServer;
import org.apache.hadoop.yarn.server.applicationhistoryservice.MemoryApplicationHistoryStore;
import org.apache.hadoop.yarn.server.timeline.MemoryTimelineStore;
import org.apache.hadoop.yarn.server.timeline.recovery.MemoryTimelineStateStore;
import org.apache.hadoop.yarn.util.timeline.TimelineUtils;

/** Runs Hadoop's own timeline server in this JVM, for applications to post to. Mohair posts nothing to it. */
public final class TimelineServer extends AbstractService {
  private final ApplicationHistoryServer server = new ApplicationHistoryServer();

  public TimelineServer() {
    super("Timeline server");
  }

  public ApplicationHistoryServer server() {
    return server;
  }

  @Override
  protected void serviceInit(Configuration conf) {
    if (!Settings.hasFixedPorts(conf)) {
      conf.set(YarnConfiguration.TIMELINE_SERVICE_ADDRESS, "localhost:0");
      conf.set(YarnConfiguration.TIMELINE_SERVICE_WEBAPP_ADDRESS, "localhost:0");
    }
    conf.set(YarnConfiguration.APPLICATION_HISTORY_STORE, MemoryApplicationHistoryStore.class.getName());
    conf.set(YarnConfiguration.TIMELINE_SERVICE_STATE_STORE_CLASS, MemoryTimelineStateStore.class.getName());
    if (!TimelineUtils.timelineServiceV1_5Enabled(conf)) { // Then the test names a store.
      conf.set(YarnConfiguration.TIMELINE_SERVICE_STORE, MemoryTimelineStore.class.getName());
    }
    server.init(conf);
  }

  @Override
  protected void serviceStart() {
    server.start();
    if (!Settings.hasFixedPorts(getConfig())) {
      getConfig().set(YarnConfiguration.TIMELINE_SERVICE_WEBAPP_ADDRESS, "localhost:" + server.getPort());
    }
  }

  @Override
  protected void serviceStop() {
    server.stop();
  }
}
