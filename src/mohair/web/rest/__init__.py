"""Hadoop's REST routes, with the shapes of its version 3.5.0. docs/rest.md lists the differences.

`documents` writes replies and `bodies` reads requests, each in JSON or XML. `records`, `capacity` and `submission`
define documents, and every other module has the `ROUTES` of one subject.
"""
