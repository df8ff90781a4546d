import java.io.IOException;
import java.util.Arrays;
import java.util.Random;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapreduce.*;
import org.apache.hadoop.mapreduce.lib.input.NLineInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/**
 * MapReduce: Bulk INPUT OUTPUT. Each line of INPUT is `FIRST END`, and its map makes a record of 64 KiB for each
 * number in that range. The reduces check every byte, and write the numbers. One map and one reduce die once.
 */
public class Bulk extends Configured implements Tool {
  static byte[] record(int number) {
    byte[] bytes = new byte[65536];
    new Random(number).nextBytes(bytes);
    return bytes;
  }

  static void dieOnce(TaskAttemptContext task) {
    TaskAttemptID attempt = task.getTaskAttemptID();
    if (attempt.getTaskID().getId() == 0 && attempt.getId() == 0) Runtime.getRuntime().halt(7);
  }

  public static class Make extends Mapper<LongWritable, Text, IntWritable, BytesWritable> {
    @Override
    protected void map(LongWritable offset, Text line, Context task) throws IOException, InterruptedException {
      dieOnce(task);
      String[] range = line.toString().split(" ");
      for (int number = Integer.parseInt(range[0]); number < Integer.parseInt(range[1]); number++) {
        task.write(new IntWritable(number), new BytesWritable(record(number)));
      }
    }
  }

  public static class Check extends Reducer<IntWritable, BytesWritable, IntWritable, BooleanWritable> {
    @Override
    protected void reduce(IntWritable number, Iterable<BytesWritable> records, Context task)
        throws IOException, InterruptedException {
      dieOnce(task);
      for (BytesWritable each : records) {
        task.write(number, new BooleanWritable(Arrays.equals(each.copyBytes(), record(number.get()))));
      }
    }
  }

  @Override
  public int run(String[] args) throws Exception {
    Job job = Job.getInstance(getConf(), "bulk");
    job.setJarByClass(Bulk.class);
    job.setInputFormatClass(NLineInputFormat.class);
    job.setMapperClass(Make.class);
    job.setMapOutputKeyClass(IntWritable.class);
    job.setMapOutputValueClass(BytesWritable.class);
    job.setReducerClass(Check.class);
    job.setNumReduceTasks(2);
    job.setSpeculativeExecution(false);
    NLineInputFormat.addInputPath(job, new Path(args[0]));
    FileOutputFormat.setOutputPath(job, new Path(args[1]));
    if (!job.waitForCompletion(false)) return 1;
    Counters counters = job.getCounters();
    for (Enum<?> name : new Enum<?>[] {TaskCounter.REDUCE_SHUFFLE_BYTES, JobCounter.NUM_FAILED_MAPS, JobCounter.NUM_FAILED_REDUCES}) {
      System.out.println(name + " " + counters.findCounter(name).getValue());
    }
    return 0;
  }

  public static void main(String[] args) throws Exception {
    System.exit(ToolRunner.run(new Bulk(), args));
  }
}
