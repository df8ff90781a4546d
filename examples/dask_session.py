"""Counts primes on a Dask cluster that grows with the work. It needs the `dask` extra."""

from math import isqrt

from distributed import Client

from mohair.dask import YarnCluster


def count_primes(start: int, stop: int) -> int:
    return sum(all(n % divisor for divisor in range(2, isqrt(n) + 1)) for n in range(max(start, 2), stop))


with YarnCluster(worker_memory="512MiB", scheduler_memory="512MiB") as cluster, Client(cluster) as client:
    cluster.adapt(minimum=1, maximum=4)
    client.wait_for_workers(1, timeout=300)
    counts = [client.submit(count_primes, start, start + 50_000) for start in range(0, 1_000_000, 50_000)]
    print(f"{sum(client.gather(counts))} primes below a million, counted by {cluster.app_id}")
