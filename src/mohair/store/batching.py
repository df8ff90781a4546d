"""An SQLite connection that makes a whole transaction's changes with one statement.

Python gives up the GIL about six times for each statement, and a busy event loop is slow to return it. So changes are
gathered as the rows of one INSERT into a temporary view, whose triggers carry them out in order.
"""

import re
import sqlite3
from collections.abc import Mapping, Sequence

_MAX_VALUES = 10
_MAX_CHANGES = 64
_PADDING = (0,) * _MAX_VALUES
_ROW = f"({', '.join('?' * (1 + _MAX_VALUES))})"

# SQLite keeps the last values of each prepared statement, so larger ones all go through the same statement, alone.
_LARGE_BYTES = 64 << 10


class BatchingConnection:
    """`changes` has the statements of each kind of change, in which ?1 stands for its first value, and so on."""

    def __init__(self, db: sqlite3.Connection, changes: Mapping[int, str]) -> None:
        self._db = db
        self._values: list[object] = []
        self._count = 0
        db.isolation_level = None
        columns = ", ".join(f"0 AS v{number + 1}" for number in range(_MAX_VALUES))
        script = [f"PRAGMA temp_store = MEMORY; CREATE TEMP VIEW changes AS SELECT 0 AS kind, {columns}"]
        for kind, statements in changes.items():
            trigger = f"change_{kind:d} INSTEAD OF INSERT ON changes WHEN NEW.kind = {kind:d}"
            body = re.sub(r"\?(?=\d)", "NEW.v", statements)
            script.append(f"CREATE TEMP TRIGGER {trigger} BEGIN {body}; END")
        db.executescript("; ".join(script))

    def close(self) -> None:
        self._db.close()

    def change(self, kind: int, *values: object) -> None:
        """Make a change in the present transaction. If it cannot be made, a later call says so."""
        is_large = any(type(value) is bytes and len(value) > _LARGE_BYTES for value in values)
        if is_large or self._count == _MAX_CHANGES:
            self._apply()
        self._values += (int(kind), *values, *_PADDING[len(values) :])
        self._count += 1
        if is_large:
            self._apply()

    def execute(self, query: str, values: Sequence[object] = ()) -> sqlite3.Cursor:
        """Run a query, which sees every change so far."""
        self._apply()
        return self._db.execute(query, values)

    def write(self, statement: str) -> None:
        """Run in the present transaction a statement that is not one of the `changes`."""
        self._apply()
        if not self._db.in_transaction:
            self._db.execute("BEGIN")
        self._db.execute(statement)

    def commit(self) -> None:
        if self._count:
            self._insert()  # Outside a transaction, it is one by itself.
        self._db.commit()

    def roll_back(self) -> None:
        self._values, self._count = [], 0
        self._db.rollback()

    def _apply(self) -> None:
        if self._count:
            if not self._db.in_transaction:
                self._db.execute("BEGIN")
            self._insert()

    def _insert(self) -> None:
        values, count, self._values, self._count = self._values, self._count, [], 0
        self._db.execute(f"INSERT INTO changes VALUES {', '.join([_ROW] * count)}", values)
