"""Apache Hadoop YARN in Python, with no JVM.

The public names are those of `mohair.client` and `mohair.testing`. Every other module is private.
"""

__version__ = "0.1.0"
