package mohair.minicluster;

/** Says that a test needs something that only Hadoop's own MiniYARNCluster has. */
public final class Unsupported extends UnsupportedOperationException {
  private static final long serialVersionUID = 1;

  public Unsupported(String what) {
    super("Mohair's MiniYARNCluster does not support " + what
        + ". To run this test on Hadoop's, take mohair-minicluster off its class path");
  }
}
