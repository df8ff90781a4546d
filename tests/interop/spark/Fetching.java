import java.io.*;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.concurrent.*;
import java.util.zip.Adler32;
import org.apache.spark.network.buffer.*;
import org.apache.spark.network.sasl.SecretKeyHolder;
import org.apache.spark.network.shuffle.*;
import org.apache.spark.network.shuffle.protocol.ExecutorShuffleInfo;
import org.apache.spark.network.util.*;

/** Uses a shuffle service through Spark's own client: APP PORT SECRET DIRECTORY, and then each set of settings. */
public class Fetching {
  static final String HOST = "127.0.0.1";

  public static void main(String[] args) {
    try {
      for (int at = 4; at < args.length; at++) {
        System.out.println("RESULT " + use(args[0], Integer.parseInt(args[1]), args[2], args[3], args[at]));
      }
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  static List<Object> use(String app, int port, String secret, String directory, String given) throws Exception {
    Map<String, String> settings = new HashMap<>(Map.of("spark.shuffle.io.maxRetries", "0"));
    for (String pair : given.split(",")) settings.put(pair.split("=")[0], pair.split("=")[1]);
    TransportConf conf = new TransportConf("shuffle", new MapConfigProvider(settings));
    SecretKeyHolder keys = new SecretKeyHolder() {
      public String getSaslUser(String id) { return "sparkSaslUser"; }
      public String getSecretKey(String id) { return secret; }
    };
    try (ExternalBlockStoreClient client = new ExternalBlockStoreClient(conf, keys, true, 60_000)) {
      client.init(app);
      client.registerWithShuffleServer(HOST, port, "1", new ExecutorShuffleInfo(new String[] {directory}, 4, "sort"));
      DownloadFileManager onDisk = new DownloadFileManager() {
        public DownloadFile createTempFile(TransportConf conf) {
          return new SimpleDownloadFile(new File(directory, UUID.randomUUID().toString()), conf);
        }
        public boolean registerTempFileToClean(DownloadFile file) { return true; }
      };
      CompletableFuture<Map<String, String[]>> directories = new CompletableFuture<>();
      client.getHostLocalDirs(HOST, port, new String[] {"1"}, directories);
      String[] many = new String[10_000];  // So that the call is longer than a cipher's piece.
      Arrays.setAll(many, at -> "rdd_9_" + at);
      String[] small = new String[200];  // So that several replies come in one read.
      Arrays.setAll(small, at -> "shuffle_0_9_" + at);
      return List.of(
          fetch(client, port, null, small),
          fetch(client, port, null, "shuffle_0_7_0", "shuffle_0_7_1", "shuffle_0_7_2"),
          fetch(client, port, onDisk, "shuffle_0_7_1_4"),
          fetch(client, port, null, "rdd_3_4"),
          fetch(client, port, onDisk, "shuffle_0_8_0"),
          directories.get().get("1")[0].equals(directory),
          client.diagnoseCorruption(HOST, port, "1", 0, 7, 2, 1, "ADLER32"),
          push(client, port),
          client.removeBlocks(HOST, port, "1", many).get());
    }
  }

  /** Returns the checksum of all the blocks, or "refused". */
  static Object fetch(BlockStoreClient client, int port, DownloadFileManager files, String... blocks) throws Exception {
    BlockingQueue<Object> fetched = new LinkedBlockingQueue<>();
    client.fetchBlocks(HOST, port, "1", blocks, new BlockFetchingListener() {
      public void onBlockFetchSuccess(String block, ManagedBuffer data) { fetched.add(data.retain()); }
      public void onBlockFetchFailure(String block, Throwable error) { fetched.add(error); }
    }, files);
    Adler32 sum = new Adler32();
    for (String block : blocks) {
      Object each = fetched.take();
      if (each instanceof Throwable) return each.toString().contains("Cannot serve") ? "refused" : each;
      sum.update(((ManagedBuffer) each).nioByteBuffer());
    }
    return sum.getValue();
  }

  static Object push(ExternalBlockStoreClient client, int port) throws Exception {
    CompletableFuture<Object> outcome = new CompletableFuture<>();
    ManagedBuffer[] data = {new NioManagedBuffer(ByteBuffer.allocate(200_000))};
    client.pushBlocks(HOST, port, new String[] {"shufflePush_0_0_7_0"}, data, new BlockPushingListener() {
      public void onBlockPushSuccess(String block, ManagedBuffer sent) { outcome.complete("pushed"); }
      public void onBlockPushFailure(String block, Throwable error) {
        outcome.complete(error.toString().contains("spark.shuffle.push.enabled") ? "refused" : error);
      }
    });
    return outcome.get();
  }
}
