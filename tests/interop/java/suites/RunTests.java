import java.io.IOException;
import java.io.PrintWriter;
import java.lang.reflect.Method;
import java.util.Arrays;
import org.junit.jupiter.api.Disabled;
import org.junit.platform.commons.annotation.Testable;
import org.junit.platform.commons.support.AnnotationSupport;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.TestSource;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/**
 * `RunTests CLASS PATTERN` runs the JUnit methods of a class whose names match. It writes a line for each case to
 * results.tsv: its method, its outcome, its seconds, and why it failed. With no pattern, it prints the methods' names.
 */
public class RunTests implements TestExecutionListener {
  private final PrintWriter results;
  private long began;

  RunTests(PrintWriter results) {
    this.results = results;
  }

  public static void main(String[] args) throws IOException, ClassNotFoundException {
    if (args.length == 1) {
      Arrays.stream(Class.forName(args[0]).getMethods())
          .filter(method -> AnnotationSupport.isAnnotated(method, Testable.class))
          .filter(method -> !method.isAnnotationPresent(Disabled.class))
          .map(Method::getName).sorted().forEach(System.out::println);
      return;
    }
    PostDiscoveryFilter byName = test -> FilterResult.includedIf(
        test.getSource().map(RunTests::method).map(name -> name.matches(args[1])).orElse(true));
    var request = LauncherDiscoveryRequestBuilder.request()
        .selectors(DiscoverySelectors.selectClass(args[0]))
        .filters(byName)
        // Some of Hadoop's tests wait in loops that swallow interrupts.
        .configurationParameter("junit.jupiter.execution.timeout.thread.mode.default", "SEPARATE_THREAD")
        .configurationParameter("junit.jupiter.execution.timeout.default", "300 s");
    try (PrintWriter results = new PrintWriter("results.tsv")) {
      LauncherFactory.create().execute(request.build(), new RunTests(results));
    }
    System.exit(0);
  }

  @Override
  public void executionStarted(TestIdentifier test) {
    began = System.nanoTime();
  }

  @Override
  public void executionFinished(TestIdentifier test, TestExecutionResult result) {
    if (test.isTest() || result.getThrowable().isPresent()) {
      String name = test.getSource().map(RunTests::method).orElse(test.getDisplayName());
      String why = result.getThrowable().map(error -> error.toString().replaceAll("\\s+", " ")).orElse("");
      results.println(String.join("\t", name, result.getStatus().name(), "" + (System.nanoTime() - began) / 1e9, why));
      results.flush();
      result.getThrowable().ifPresent(Throwable::printStackTrace);
    }
  }

  private static String method(TestSource source) {
    return source instanceof MethodSource method ? method.getMethodName() : null;
  }
}
