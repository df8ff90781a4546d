"""A Spark job whose map outputs are fetched only after their executors have gone. It shuffles ARGV[1] bytes."""

import random
import sys
import time
from pathlib import Path

from pyspark import SparkContext

RECORD, PARTS = 100_000, 8


def executors(spark):
    return spark._jsc.sc().getExecutorIds().size()


with SparkContext() as spark:
    count, mapped = int(sys.argv[1]) // RECORD, spark.accumulator(0)

    def make(number):
        mapped.add(1)
        return number, random.Random(number).randbytes(RECORD)

    shuffled = spark.range(count, numSlices=PARTS - 1).map(make).partitionBy(PARTS)
    shuffled.take(1)
    while executors(spark):
        time.sleep(0.1)
    for signal in map(Path, sys.argv[2:]):  # The test removes it when it has restarted the agent.
        signal.touch()
        while signal.exists():
            time.sleep(0.1)
    intact = shuffled.filter(lambda pair: pair[1] == random.Random(pair[0]).randbytes(RECORD)).count()
    print(f"RESULT {intact} of {count} intact, {mapped.value} mapped")
