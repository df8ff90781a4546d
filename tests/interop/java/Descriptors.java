import java.nio.file.*;
import java.util.*;
import org.apache.hadoop.thirdparty.protobuf.DescriptorProtos.*;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FileDescriptor;

/** Descriptors OUT CLASS...: writes the protobuf descriptors behind Hadoop's generated classes. */
public class Descriptors {
  static final Map<String, FileDescriptorProto> files = new LinkedHashMap<>();

  static void add(FileDescriptor file) {
    file.getDependencies().forEach(Descriptors::add);
    files.putIfAbsent(file.getName(), file.toProto());
  }

  public static void main(String[] args) throws Exception {
    for (String name : Arrays.copyOfRange(args, 1, args.length)) {
      add((FileDescriptor) Class.forName(name).getMethod("getDescriptor").invoke(null));
    }
    Files.write(Path.of(args[0]), FileDescriptorSet.newBuilder().addAllFile(files.values()).build().toByteArray());
  }
}
