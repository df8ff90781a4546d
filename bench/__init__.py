"""Mohair beside real Hadoop. `python -m bench` prints what docs/performance.md holds.

A part is a module with `measure(bench: Workbench) -> Iterator[Row]`, and its docstring is its method.
"""
