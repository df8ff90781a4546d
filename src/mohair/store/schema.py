"""The manager's tables, their migrations, and every kind of change that is made to them."""

from enum import IntEnum, auto

from mohair.model.saved import ERASED_JOB_DATA
from mohair.store import usage_tables

# Raise it, and add a migration, when a table or a stored struct changes in any way but a new default.
FORMAT_VERSION = 4

# Only ended applications are listed from here, so an unfinished one costs these indexes nothing.
# A job's parts are named by UTF-8 bytes, since a key of its store may be any text. See `padding_for`.
_SINCE_2 = """
CREATE INDEX applications_by_end ON applications (finished_ms) WHERE finished_ms > 0;
CREATE INDEX applications_in_brief ON applications (
    cluster, number, submitted_ms, finished_ms, state, final_status, searched) WHERE finished_ms > 0;
CREATE TABLE job_data (
    cluster INTEGER, number INTEGER, name BLOB, padding BLOB NOT NULL, value BLOB NOT NULL,
    PRIMARY KEY (cluster, number, name));
"""

# `records` is a JSON object of `count` containers' reports, by their serials, which are from `first` to `last`.
_CONTAINER_LOG = """
CREATE TABLE container_log (
    cluster INTEGER, number INTEGER, attempt INTEGER, first INTEGER, last INTEGER, count INTEGER,
    records BLOB NOT NULL);
CREATE INDEX container_log_by_application ON container_log (cluster, number);
"""

USER, QUEUE = (f"json_extract(CAST(report AS TEXT), '$.{name}')" for name in ("user", "queue"))


def _count(row: str, step: int) -> str:
    queue = QUEUE.replace("report", f"{row}.report")
    return f"""
    INSERT INTO ended_counts SELECT {queue}, {row}.state, {row}.final_status, {row}.type, {step}
    WHERE {row}.finished_ms > 0 ON CONFLICT (queue, state, final_status, type) DO UPDATE SET count = count + {step};"""


_SINCE_4 = f"""
CREATE INDEX applications_by_user ON applications ({USER}, cluster, number) WHERE finished_ms > 0;
CREATE INDEX applications_by_queue ON applications ({QUEUE}, cluster, number) WHERE finished_ms > 0;
CREATE TABLE ended_counts (
    queue TEXT, state TEXT, final_status TEXT, type TEXT, count INTEGER,
    PRIMARY KEY (queue, state, final_status, type)) WITHOUT ROWID;
INSERT INTO ended_counts
    SELECT {QUEUE}, state, final_status, type, count(*) FROM applications WHERE finished_ms > 0 GROUP BY 1, 2, 3, 4;
CREATE TRIGGER count_added AFTER INSERT ON applications WHEN NEW.finished_ms > 0 BEGIN {_count("NEW", 1)} END;
CREATE TRIGGER count_changed AFTER UPDATE ON applications WHEN NEW.finished_ms > 0 OR OLD.finished_ms > 0
    BEGIN {_count("NEW", 1)} {_count("OLD", -1)} END;
CREATE TRIGGER count_removed AFTER DELETE ON applications BEGIN {_count("OLD", -1)} END;
"""

# The names are the stored ones: `facts` has values by key, and `standings` has scheduling states.
SCHEMA = f"""
PRAGMA page_size = 4096;
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE applications (
    cluster INTEGER, number INTEGER, submitted_ms INTEGER NOT NULL, finished_ms INTEGER NOT NULL,
    state TEXT NOT NULL, final_status TEXT NOT NULL, type TEXT NOT NULL, searched BLOB NOT NULL,
    report BLOB NOT NULL, attempts BLOB NOT NULL,
    PRIMARY KEY (cluster, number));
CREATE TABLE submissions (cluster INTEGER, number INTEGER, submission BLOB NOT NULL, PRIMARY KEY (cluster, number));
CREATE TABLE standings (cluster INTEGER, number INTEGER, standing BLOB NOT NULL, PRIMARY KEY (cluster, number));
CREATE TABLE containers (
    cluster INTEGER, number INTEGER, attempt INTEGER, serial INTEGER, report BLOB NOT NULL,
    PRIMARY KEY (cluster, number, attempt, serial));
{_SINCE_2}
{usage_tables.TABLES}
{_CONTAINER_LOG}
{_SINCE_4}
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

# What brings each format to the next.
MIGRATIONS = {
    1: f"DROP INDEX applications_by_end; DROP INDEX applications_in_brief; {_SINCE_2}",
    2: f"{usage_tables.TABLES} {usage_tables.COUNT_HISTORY}",
    3: f"DROP INDEX applications_by_kind; {_CONTAINER_LOG} {_SINCE_4}",
}

# In SQLite's file format, with pages of 4,096 bytes: what an overflow page holds, and the least of a row in its leaf.
_OVERFLOW_BYTES = 4092
_LEAF_BYTES = 489
_ROW_OVERHEAD_BYTES = 100


def padding_for(secret: bytes) -> int:
    """Return how many bytes to put before a secret, at the end of a row, so that it lies wholly in overflow pages.

    Those never move, and `secure_delete` clears them. A row that moves between leaves may leave a copy behind.
    """
    least = _LEAF_BYTES + _ROW_OVERHEAD_BYTES
    return least + (_LEAF_BYTES - least - len(secret)) % _OVERFLOW_BYTES


class Change(IntEnum):
    """A kind of change, which `CHANGES` spells out."""

    PUT_VALUE = auto()
    DELETE_VALUE = auto()
    PUT_APPLICATION = auto()
    PUT_SUBMISSION = auto()
    PUT_SCHEDULING_STATE = auto()
    PUT_CONTAINERS = auto()
    LOG_CONTAINERS = auto()
    UNLOG_CONTAINERS = auto()
    PUT_JOB_DATA = auto()
    DELETE_JOB_DATA = auto()
    DELETE_JOB = auto()
    END_JOB = auto()
    END_APPLICATION = auto()
    FORGET = auto()
    COUNT_RESIZE = auto()
    COUNT_UNLISTED = auto()


def _delete_from(*tables: str, where: str = "1") -> str:
    return "; ".join(f"DELETE FROM {table} WHERE cluster = ?1 AND number = ?2 AND {where}" for table in tables)


# No UTF-8 text has the byte ff, so each of these covers all the names that begin in one way.
_ERASE_JOB = "; ".join(
    _delete_from("job_data", where=f"name >= x'{start}' AND name < x'{start}ff'")
    for start in (name.encode().hex() for name in ERASED_JOB_DATA)
)

# The statements of each change. ?1 stands for its first value, and so on.
CHANGES: dict[int, str] = {
    Change.PUT_VALUE: "REPLACE INTO facts VALUES (?1, ?2)",
    Change.DELETE_VALUE: "DELETE FROM facts WHERE name = ?1",
    Change.PUT_APPLICATION: """
        INSERT INTO applications VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (cluster, number) DO
        UPDATE SET (submitted_ms, finished_ms, state, final_status, type, searched, report, attempts)
            = (?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)""",
    Change.PUT_SUBMISSION: "REPLACE INTO submissions VALUES (?1, ?2, ?3)",
    Change.PUT_SCHEDULING_STATE: """
        INSERT INTO standings VALUES (?1, ?2, ?3) ON CONFLICT (cluster, number) DO UPDATE SET standing = ?3""",
    Change.PUT_CONTAINERS: f"""
        REPLACE INTO containers SELECT ?1, ?2, ?3, key, CAST(value AS BLOB) FROM json_each(CAST(?4 AS TEXT));
        {usage_tables.COUNT_SPANS}""",
    Change.LOG_CONTAINERS: "INSERT INTO container_log VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
    Change.UNLOG_CONTAINERS: _delete_from("container_log", where="rowid <= ?3"),
    Change.PUT_JOB_DATA: """
        INSERT INTO job_data VALUES (?1, ?2, ?3, zeroblob(?4), ?5)
        ON CONFLICT (cluster, number, name) DO UPDATE SET padding = zeroblob(?4), value = ?5""",
    Change.DELETE_JOB_DATA: _delete_from("job_data", where="name = ?3"),
    Change.DELETE_JOB: _delete_from("job_data"),
    Change.END_JOB: _ERASE_JOB,
    Change.END_APPLICATION: f"{_delete_from('submissions', 'standings')}; {_ERASE_JOB}",
    Change.FORGET: _delete_from("applications", "containers", "submissions", "standings", "job_data"),
    Change.COUNT_RESIZE: usage_tables.COUNT_RESIZE,
    Change.COUNT_UNLISTED: usage_tables.COUNT_UNLISTED,
}
