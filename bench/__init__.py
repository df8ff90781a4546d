"""Mohair beside its peers. `python -m bench` prints rows and their method, and docs/performance.md has the main ones.

A part is a module with `measure(bench: Workbench) -> Iterator[Row]`, and its docstring is its method.
"""
