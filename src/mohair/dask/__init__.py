"""Dask on YARN. `YarnCluster` is public, and docs/dask.md is its guide.

`options` makes a job of its arguments, `services` is what that job's instances run, and `room` says how many
workers a cluster could hold.
"""

try:
    from mohair.dask.cluster import YarnCluster
except ModuleNotFoundError as error:
    if error.name not in ("dask", "distributed"):
        raise
    raise ModuleNotFoundError("mohair.dask needs Dask: pip install distributed", name=error.name) from None

__all__ = ["YarnCluster"]
