package mohair.minicluster;

import java.util.AbstractMap;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentMap;
import java.util.function.Function;
import java.util.function.Supplier;

/** A map that asks the cluster each time it is read, since tests keep one of Hadoop's and wait for it to change. */
final class LiveMap<K, V> extends AbstractMap<K, V> implements ConcurrentMap<K, V> {
  private final String name;
  private final Supplier<Map<K, V>> contents;

  /** The map has an entry for each of the reports. Its {@code name} is that of the method that returns it. */
  <R> LiveMap(String name, Supplier<List<R>> reports, Function<R, K> key, Function<R, V> value) {
    this.name = name;
    this.contents = () -> {
      Map<K, V> now = new LinkedHashMap<>();
      reports.get().forEach(report -> now.put(key.apply(report), value.apply(report)));
      return now;
    };
  }

  @Override
  public Set<Entry<K, V>> entrySet() {
    return Collections.unmodifiableMap(contents.get()).entrySet();
  }

  @Override
  public V put(K key, V value) {
    throw readOnly();
  }

  @Override
  public V putIfAbsent(K key, V value) {
    throw readOnly();
  }

  @Override
  public V replace(K key, V value) {
    throw readOnly();
  }

  @Override
  public boolean replace(K key, V oldValue, V newValue) {
    throw readOnly();
  }

  @Override
  public V remove(Object key) {
    throw readOnly();
  }

  @Override
  public boolean remove(Object key, Object value) {
    throw readOnly();
  }

  @Override
  public void clear() {
    throw readOnly();
  }

  private Unsupported readOnly() {
    return new Unsupported("changing the map from " + name);
  }
}
