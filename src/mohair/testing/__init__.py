"""A throwaway cluster for tests. Installing Mohair also gives pytest the `yarn_cluster` fixture, from `plugin`.

It touches only a temporary directory and free ports on loopback, and never the user's own local cluster.
"""

from mohair.testing.cluster import YarnCluster

__all__ = ["YarnCluster"]
