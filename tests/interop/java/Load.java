import java.io.*;
import java.net.*;
import java.nio.ByteBuffer;
import java.nio.channels.*;
import java.util.*;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.locks.LockSupport;
import javax.security.auth.callback.*;
import javax.security.sasl.*;
import org.apache.hadoop.ipc.protobuf.IpcConnectionContextProtos.*;
import org.apache.hadoop.ipc.protobuf.ProtobufRpcEngine2Protos.RequestHeaderProto;
import org.apache.hadoop.ipc.protobuf.RpcHeaderProtos.*;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.thirdparty.protobuf.*;
import org.apache.hadoop.yarn.api.protocolrecords.SubmitApplicationRequest;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.proto.YarnProtos.*;
import org.apache.hadoop.yarn.proto.YarnServerCommonProtos.*;
import org.apache.hadoop.yarn.proto.YarnServerCommonServiceProtos.*;
import org.apache.hadoop.yarn.proto.YarnServiceProtos.*;

/**
 * Plays the nodes and masters of a large cluster against one manager: `Load NODES MASTERS QUEUES`. See bench/load.py.
 *
 * Each line of input is a stretch of work, `SECONDS IN_FLIGHT PER_SECOND`: the masters together keep that many
 * containers asked for or running, and ask for no more than that many a second. Each stretch prints a line of
 * `name=value` pairs. The work goes on between stretches, and ends with the input.
 *
 * Every peer has its own connection. One thread serves them all, since Hadoop's client would need two for each.
 */
public class Load {
  static final long SECOND = 1_000_000_000, LIFE = SECOND;
  static final ResourceProto NODE_SIZE = size(128), CONTAINER_SIZE = size(1);

  final Selector selector = Selector.open();
  final PriorityQueue<Peer> schedule = new PriorityQueue<>(Comparator.comparingLong(peer -> peer.due));
  final Map<String, Node> nodes = new HashMap<>();
  final Random random = new Random(1);
  double inFlightEach, perSecondEach;
  Counts counts = new Counts();

  Load() throws IOException {}

  public static void main(String[] args) throws Exception {
    int nodes = Integer.parseInt(args[0]), masters = Integer.parseInt(args[1]);
    Load load = new Load();
    load.assemble(nodes, masters, Integer.parseInt(args[2]));
    Queue<String> orders = new ConcurrentLinkedQueue<>();
    Thread reader = new Thread(() -> new BufferedReader(new InputStreamReader(System.in)).lines().forEach(orders::add));
    reader.setDaemon(true);
    reader.start();
    while (reader.isAlive() || !orders.isEmpty()) {
      if (orders.isEmpty()) {
        load.turn();
        continue;
      }
      double[] order = Arrays.stream(orders.remove().split(" ")).mapToDouble(Double::parseDouble).toArray();
      load.inFlightEach = order[1] / masters;
      load.perSecondEach = order[2] / masters;
      load.counts = new Counts();
      while (System.nanoTime() - load.counts.began < order[0] * SECOND) load.turn();
      System.out.println(load.counts);
    }
    System.exit(0);
  }

  /** Nodes come first, or each master would be told of each as it joins. */
  void assemble(int nodeCount, int masterCount, int queueCount) throws Exception {
    Yarn yarn = new Yarn();
    InetSocketAddress tracker = yarn.conf.getSocketAddr("yarn.resourcemanager.resource-tracker.address", null, 0);
    InetSocketAddress scheduler = yarn.conf.getSocketAddr("yarn.resourcemanager.scheduler.address", null, 0);
    List<Peer> peers = new ArrayList<>();
    for (int i = 0; i < nodeCount; i++) peers.add(new Node(tracker, i));
    Yarn.until(() -> yarn.client.getYarnClusterMetrics().getNumActiveNodeManagers(), count -> count == nodeCount);
    List<ApplicationId> ids = new ArrayList<>();
    for (int i = 0; i < masterCount; i++) {
      var draft = yarn.draft(null);
      draft.setQueue("q" + i % queueCount);
      yarn.rpc.submitApplication(SubmitApplicationRequest.newInstance(draft));
      ids.add(draft.getApplicationId());
    }
    for (ApplicationId id : ids) peers.add(new Master(scheduler, yarn.client.getAMRMToken(yarn.launched(id).getApplicationId())));
    for (Peer peer : peers) peer.begin();
  }

  /** Makes the calls that are due, and reads the answers that have come. */
  void turn() throws IOException {
    for (long now = System.nanoTime(); !schedule.isEmpty() && schedule.peek().due <= now; ) schedule.remove().call();
    // Sleeping apart from the selector gathers answers, which spares both ends most of their wake-ups.
    LockSupport.parkNanos(SECOND / 1000);
    selector.selectNow();
    for (SelectionKey key : selector.selectedKeys()) ((Peer) key.attachment()).read();
    selector.selectedKeys().clear();
  }

  static ResourceProto size(int gib) {
    return ResourceProto.newBuilder().setMemory(gib * 1024).setVirtualCores(gib).build();
  }

  static class Counts {
    final long began = System.nanoTime();
    final List<Long> latencies = new ArrayList<>(), heartbeatLatencies = new ArrayList<>();
    long grants, ends;

    static double p99Ms(List<Long> latencies) {
      Collections.sort(latencies);
      return latencies.isEmpty() ? Double.NaN : latencies.get(latencies.size() * 99 / 100) / 1e6;
    }

    @Override
    public String toString() {
      double seconds = (System.nanoTime() - began) / 1e9;
      return String.format(Locale.ROOT,
          "containers_per_s=%.1f heartbeats_per_s=%.1f allocate_p99_ms=%.2f heartbeat_p99_ms=%.2f",
          (grants + ends) / 2.0 / seconds, heartbeatLatencies.size() / seconds,
          p99Ms(latencies), p99Ms(heartbeatLatencies));
    }
  }

  /** One connection, on which a call is due at each interval. Those that fall due during a call are left out. */
  abstract class Peer {
    final SocketChannel channel;
    final String protocol;
    final ByteString clientId = ByteString.copyFromUtf8(UUID.randomUUID().toString().substring(20));
    ByteBuffer input = ByteBuffer.allocate(4096);
    long due, interval = SECOND;
    int callId, responseId;

    /** Until `begin`, it blocks. */
    Peer(InetSocketAddress address, String protocol, Token<?> token) throws IOException {
      this.protocol = protocol;
      channel = SocketChannel.open(address);
      channel.setOption(StandardSocketOptions.TCP_NODELAY, true);
      channel.write(ByteBuffer.wrap(new byte[] {'h', 'r', 'p', 'c', 9, 0, (byte) (token == null ? 0 : 0xDF)}));
      var context = IpcConnectionContextProto.newBuilder().setProtocol(protocol);
      if (token == null) context.getUserInfoBuilder().setEffectiveUser(System.getProperty("user.name"));
      else prove(token);
      write(-3, context.build());
    }

    abstract void call() throws IOException;

    abstract void answered(InputStream answer) throws IOException;

    void begin() throws IOException {
      channel.configureBlocking(false).register(selector, SelectionKey.OP_READ, this);
      due = System.nanoTime() + (long) (random.nextDouble() * interval);
      schedule.add(this);
    }

    void read() throws IOException {
      InputStream answer = receive();
      if (answer == null) return;
      answered(answer);
      due += ((System.nanoTime() - due) / interval + 1) * interval;
      schedule.add(this);
    }

    void send(String method, Message request) throws IOException {
      var header = RequestHeaderProto.newBuilder().setMethodName(method).setDeclaringClassProtocolName(protocol);
      write(callId++, header.setClientProtocolVersion(1).build(), request);
    }

    InputStream await() throws IOException {
      for (InputStream answer; ; ) if ((answer = receive()) != null) return answer;
    }

    private void write(int id, Message... messages) throws IOException {
      var header = RpcRequestHeaderProto.newBuilder().setRpcKind(RpcKindProto.RPC_PROTOCOL_BUFFER)
          .setRpcOp(RpcRequestHeaderProto.OperationProto.RPC_FINAL_PACKET).setCallId(id).setClientId(clientId);
      var bytes = new ByteArrayOutputStream(512);
      bytes.write(new byte[4]);
      header.build().writeDelimitedTo(bytes);
      for (Message message : messages) message.writeDelimitedTo(bytes);
      ByteBuffer frame = ByteBuffer.wrap(bytes.toByteArray()).putInt(0, bytes.size() - 4);
      while (frame.hasRemaining()) channel.write(frame);
    }

    /** The answer, or null while it is not whole. A refusal ends the run. */
    private InputStream receive() throws IOException {
      if (!input.hasRemaining()) input = ByteBuffer.allocate(4 + input.getInt(0)).put(input.flip());
      if (channel.read(input) < 0) throw new EOFException("the manager hung up");
      if (input.position() < 4 || input.position() < 4 + input.getInt(0)) return null;
      InputStream answer = new ByteArrayInputStream(input.array(), 4, input.getInt(0));
      input.clear();
      var header = RpcResponseHeaderProto.parseDelimitedFrom(answer);
      if (header.hasExceptionClassName()) throw new IOException(header.getErrorMsg());
      return answer;
    }

    private void prove(Token<?> token) throws IOException {
      write(-33, RpcSaslProto.newBuilder().setState(RpcSaslProto.SaslState.NEGOTIATE).build());
      RpcSaslProto.SaslAuth offer = RpcSaslProto.parseDelimitedFrom(await()).getAuths(0);
      Base64.Encoder base64 = Base64.getEncoder();
      CallbackHandler secrets = callbacks -> {
        for (Callback each : callbacks) {
          if (each instanceof NameCallback c) c.setName(base64.encodeToString(token.getIdentifier()));
          if (each instanceof PasswordCallback c) c.setPassword(base64.encodeToString(token.getPassword()).toCharArray());
          if (each instanceof RealmCallback c) c.setText(c.getDefaultText());
        }
      };
      String[] mechanisms = {offer.getMechanism()};
      SaslClient sasl = Sasl.createSaslClient(mechanisms, null, offer.getProtocol(), offer.getServerId(), null, secrets);
      ByteString proof = ByteString.copyFrom(sasl.evaluateChallenge(offer.getChallenge().toByteArray()));
      write(-33, RpcSaslProto.newBuilder().setState(RpcSaslProto.SaslState.INITIATE).setToken(proof)
          .addAuths(offer.toBuilder().clearChallenge()).build());
      await();
    }
  }

  record Resident(ContainerIdProto id, long ends) {}

  class Node extends Peer {
    final NodeIdProto id;
    final RegisterNodeManagerResponseProto registration;
    final Deque<Resident> residents = new ArrayDeque<>();

    Node(InetSocketAddress tracker, int number) throws IOException {
      super(tracker, "org.apache.hadoop.yarn.server.api.ResourceTrackerPB", null);
      // An address on loopback needs no look-up. Nobody calls it, since the masters are unmanaged.
      id = NodeIdProto.newBuilder().setHost("127.1." + number / 250 + "." + (number % 250 + 1)).setPort(1).build();
      nodes.put(id.getHost(), this);
      send("registerNodeManager", RegisterNodeManagerRequestProto.newBuilder().setNodeId(id).setHttpPort(2)
          .setResource(NODE_SIZE).setNmVersion("3.5.0").setNodeStatus(status()).build());
      registration = RegisterNodeManagerResponseProto.parseDelimitedFrom(await());
      if (registration.getNodeAction() != NodeActionProto.NORMAL) throw new IOException(registration.getDiagnosticsMessage());
    }

    NodeStatusProto.Builder status() {
      var health = NodeHealthStatusProto.newBuilder().setIsNodeHealthy(true).setHealthReport("");
      return NodeStatusProto.newBuilder().setNodeId(id).setResponseId(responseId)
          .setNodeHealthStatus(health.setLastHealthReportTime(System.currentTimeMillis()));
    }

    @Override
    void call() throws IOException {
      NodeStatusProto.Builder status = status();
      long now = System.nanoTime();
      for (Resident each : residents) {
        boolean ended = each.ends <= now;
        status.addContainersStatuses(ContainerStatusProto.newBuilder().setContainerId(each.id).setDiagnostics("")
            .setState(ended ? ContainerStateProto.C_COMPLETE : ContainerStateProto.C_RUNNING)
            .setExitStatus(ended ? 0 : -1000).setCapability(CONTAINER_SIZE));
      }
      residents.removeIf(each -> each.ends <= now);
      send("nodeHeartbeat", NodeHeartbeatRequestProto.newBuilder().setNodeStatus(status)
          .setLastKnownContainerTokenMasterKey(registration.getContainerTokenMasterKey())
          .setLastKnownNmTokenMasterKey(registration.getNmTokenMasterKey()).build());
    }

    @Override
    void answered(InputStream answer) throws IOException {
      NodeHeartbeatResponseProto orders = NodeHeartbeatResponseProto.parseDelimitedFrom(answer);
      if (orders.getNodeAction() != NodeActionProto.NORMAL) throw new IOException(orders.getDiagnosticsMessage());
      responseId = orders.getResponseId();
      counts.heartbeatLatencies.add(System.nanoTime() - due);
      long told = orders.getNextHeartBeatInterval() * SECOND / 1000;
      if (told > 0 && told != interval) {
        interval = told;
        due += (long) (random.nextDouble() * interval); // Or the heartbeats would keep to a part of the new interval.
      }
    }
  }

  class Master extends Peer {
    int inFlight;
    double allowance;

    Master(InetSocketAddress scheduler, Token<?> token) throws IOException {
      super(scheduler, "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB", token);
      send("registerApplicationMaster", RegisterApplicationMasterRequestProto.newBuilder().setHost("127.0.0.1").build());
      await();
      ask(1); // In turn, since Hadoop fails if the first asks that it gets come at once.
      take(await());
    }

    @Override
    void call() throws IOException {
      allowance = allowance % 1 + Math.min(perSecondEach, inFlightEach);
      ask((int) Math.min(allowance, inFlightEach - inFlight));
    }

    void ask(int count) throws IOException {
      var request = AllocateRequestProto.newBuilder().setResponseId(responseId).setProgress(0);
      if (count > 0) {
        // Under a new id, since a new count for an old one would cross the grants that are on their way.
        request.addAsk(ResourceRequestProto.newBuilder().setPriority(PriorityProto.newBuilder().setPriority(1))
            .setResourceName("*").setCapability(CONTAINER_SIZE).setNumContainers(count).setAllocationRequestId(callId));
        inFlight += count;
      }
      send("allocate", request.build());
    }

    @Override
    void answered(InputStream answer) throws IOException {
      for (long late = System.nanoTime() - due; late > 0; late -= interval) counts.latencies.add(late);
      take(answer);
    }

    void take(InputStream answer) throws IOException {
      long now = System.nanoTime();
      AllocateResponseProto response = AllocateResponseProto.parseDelimitedFrom(answer);
      responseId = response.getResponseId();
      for (ContainerProto each : response.getAllocatedContainersList()) {
        if (each.getContainerToken().getPassword().isEmpty()) throw new IOException("a container has no token");
        nodes.get(each.getNodeId().getHost()).residents.add(new Resident(each.getId(), now + LIFE));
        counts.grants++;
      }
      for (ContainerStatusProto each : response.getCompletedContainerStatusesList()) {
        if (each.getExitStatus() != 0) throw new IOException("a container was lost: " + each.getDiagnostics());
        inFlight--;
        counts.ends++;
      }
    }
  }
}
