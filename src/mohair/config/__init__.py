"""Reads Hadoop's configuration files into `model`'s settings, and writes the files that clients need."""
