"""The bytes of `spark_shuffle`, Spark's external shuffle service, as Spark 3 and 4 speak it.

`frames` cuts the stream into requests and builds the replies. `blocks` has the calls that those carry, and says where
an executor keeps each block. `login` proves an application's secret, and `ciphers` encrypts what follows.
"""
