"""Saved state and history, in one SQLite file. `database` blocks; `writer` keeps it off the event loop."""
