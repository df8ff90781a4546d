"""A Spark job with a task on each of two executors, which prints the GPUs that those were given."""

import os

from pyspark import BarrierTaskContext, SparkContext


def look(rows):
    yield os.environ["CUDA_VISIBLE_DEVICES"], sorted(BarrierTaskContext.get().resources()["gpu"].addresses)


with SparkContext() as spark:
    print("RESULT", sorted(spark.range(2, numSlices=2).barrier().mapPartitions(look).collect()))
