import sys

from pyspark.sql import SparkSession

from envkit.integrations.spark import compare_executors, use_env

spark = SparkSession.builder.getOrCreate()
use_env(spark, "requirements.txt")
compare_executors(spark).raise_for_errors()

print(spark.sparkContext.parallelize([1]).map(lambda _: sys.prefix).collect())
