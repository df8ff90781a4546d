package mohair.minicluster;

import java.io.IOException;
import java.io.InputStream;
import java.net.Proxy;
import java.net.URI;
import java.net.URLConnection;
import java.util.List;
import javax.xml.parsers.DocumentBuilderFactory;
import javax.xml.parsers.ParserConfigurationException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.yarn.api.records.NodeReport;
import org.apache.hadoop.yarn.api.records.NodeState;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.exceptions.YarnRuntimeException;
import org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocol;
import org.apache.hadoop.yarn.server.api.protocolrecords.RefreshQueuesRequest;
import org.w3c.dom.Element;
import org.xml.sax.SAXException;

/** Asks a running cluster, by Hadoop's RPC and REST. */
final class Connection {
  interface Question<T> {
    T ask(YarnClient client) throws IOException, YarnException;
  }

  private final Configuration conf;
  private final YarnClient client = YarnClient.createYarnClient();

  Connection(Configuration ofCluster) {
    conf = new Configuration(ofCluster);
    conf.setBoolean(YarnConfiguration.TIMELINE_SERVICE_ENABLED, false);
    conf.setBoolean(YarnConfiguration.APPLICATION_HISTORY_ENABLED, false);
    conf.setLong(YarnConfiguration.RESOURCEMANAGER_CONNECT_MAX_WAIT_MS, 0); // A manager that has gone stays away.
    conf.setLong(YarnConfiguration.RESOURCEMANAGER_CONNECT_RETRY_INTERVAL_MS, 1);
    client.init(conf);
    client.start();
  }

  /** Hadoop's objects throw no checked exceptions, so their stand-ins cannot. */
  <T> T ask(Question<T> question) {
    try {
      return question.ask(client);
    } catch (IOException | YarnException e) {
      throw new YarnRuntimeException(e);
    }
  }

  /** The nodes that have joined and have not left. */
  List<NodeReport> nodes() {
    return ask(yarn -> yarn.getNodeReports(NodeState.RUNNING, NodeState.UNHEALTHY, NodeState.DECOMMISSIONING));
  }

  void refreshQueues() throws IOException {
    ResourceManagerAdministrationProtocol admin =
        ClientRMProxy.createRMProxy(conf, ResourceManagerAdministrationProtocol.class);
    try {
      admin.refreshQueues(RefreshQueuesRequest.newInstance());
    } catch (YarnException e) {
      throw new IOException(e);
    } finally {
      RPC.stopProxy(admin);
    }
  }

  /** A figure from the manager's /ws/v1/cluster/metrics. */
  long metric(String name) {
    return Long.parseLong(text(get(conf.get(YarnConfiguration.RM_WEBAPP_ADDRESS), "/ws/v1/cluster/metrics"), name));
  }

  /** A REST document, as XML, for which Java needs no library. */
  Element get(String address, String path) {
    try {
      URLConnection request = URI.create("http://" + address + path).toURL().openConnection(Proxy.NO_PROXY);
      request.setRequestProperty("Accept", "application/xml");
      try (InputStream body = request.getInputStream()) {
        return DocumentBuilderFactory.newInstance().newDocumentBuilder().parse(body).getDocumentElement();
      }
    } catch (IOException | ParserConfigurationException | SAXException e) {
      throw new YarnRuntimeException(e);
    }
  }

  static String text(Element document, String field) {
    return document.getElementsByTagName(field).item(0).getTextContent();
  }

  void close() {
    client.stop();
  }
}
