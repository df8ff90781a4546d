/**
 * What is behind Mohair's {@code MiniYARNCluster}. Tests use only that class.
 *
 * <ul>
 *   <li>{@code MohairCluster} writes the test's {@code Settings}, and starts a {@code MohairProcess} with them.
 *   <li>The {@code Remote} classes stand in for the objects inside Hadoop's servers. They keep no state, and answer
 *       each call through a {@code Connection}.
 *   <li>{@code TimelineServer} and {@code HistoryServer} are for Hadoop's own servers that run beside it.
 *   <li>{@code StandIn} and {@code LiveMap} are their plumbing, and {@code Unsupported} is their refusal.
 * </ul>
 */
package mohair.minicluster;
