"""Opening an SQLite file of ours, without changing one that turns out to be damaged or newer."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import DecodeError

from mohair.model.errors import StoreError


def open_or_create(path: Path, schema: str, version: int) -> sqlite3.Connection:
    """Open a database, or create it with `schema`, which sets `user_version`. Use it from one thread at a time."""
    if not path.exists():
        _create(path, schema)
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as untouched:
        found = untouched.execute("PRAGMA user_version").fetchone()[0]
    if found > version:
        raise StoreError(f"{path} has format {found}, and this Mohair reads {version}: upgrade it")
    if found < 1:
        raise sqlite3.DatabaseError("it has been emptied")
    return sqlite3.connect(path, check_same_thread=False)


@contextmanager
def as_store_errors(path: Path, advice: str, damage: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Raise a database's failures as `StoreError`. `advice` is for damage, of which `damage` has more signs."""
    signs: tuple[type[Exception], ...] = sqlite3.Error, DecodeError, *damage
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise StoreError(f"cannot use {path}: {getattr(error, 'strerror', None) or error}") from error
    except signs as error:
        raise StoreError(f"{path} is damaged ({error}), and has been left as it is. {advice}") from error


def _create(path: Path, schema: str) -> None:
    """Create the file atomically, so that one which is found empty is known to be damaged."""
    partial = path.with_suffix(".new")
    for stale in (partial, Path(f"{path}-wal")):
        stale.unlink(missing_ok=True)
    partial.touch(0o600)
    with closing(sqlite3.connect(partial)) as db:
        db.executescript(f"PRAGMA journal_mode = MEMORY; {schema}")
    partial.replace(path)
