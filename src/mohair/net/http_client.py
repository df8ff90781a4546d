"""The former home of `hadoop_web`, until its last importers have moved."""

from mohair.net.hadoop_web import HadoopWeb as HttpClient
from mohair.net.hadoop_web import error_message

__all__ = ["HttpClient", "error_message"]
