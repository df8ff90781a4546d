"""Benchmarks. Each measures Mohair and real Hadoop in one run; docs/performance.md has the method."""
