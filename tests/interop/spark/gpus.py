"""A Spark job with a task on each of two executors, which prints the GPUs that those were given."""

import os

from pyspark import BarrierTaskContext, SparkContext
from pyspark.ml.torch.distributor import _get_gpus_owned


def look(rows):
    task, visible = BarrierTaskContext.get(), os.environ["CUDA_VISIBLE_DEVICES"]
    by_torch = _get_gpus_owned(task) if "MOHAIR_GPU_ADDRESSES" in os.environ else None
    yield visible, sorted(task.resources()["gpu"].addresses), by_torch and sorted(by_torch)


with SparkContext() as spark:
    print("RESULT", sorted(spark.range(2, numSlices=2).barrier().mapPartitions(look).collect()))
