"""A throwaway cluster for tests. Installing Mohair also gives pytest the `yarn_cluster` fixture."""

from mohair.testing.cluster import YarnCluster

__all__ = ["YarnCluster"]
