"""A PySpark job with a shuffle: spark-submit --master yarn examples/spark_shuffle.py"""

from operator import add

from pyspark import SparkContext

with SparkContext(appName="shuffle") as spark:
    sums = spark.parallelize(range(1000), 4).map(lambda n: (n % 3, n)).reduceByKey(add).collect()
    print("sums:", sorted(sums))
