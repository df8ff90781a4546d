"""The tables of usage, and the triggers that fill them from the history.

An entry is a span of time, a user, a queue and a name, with the columns of `Totals`. A container's has `AMOUNTS`, which
are spread evenly over the span, and a job's has `COUNTS`. Each is made by the statement that writes that end to its
table, so the two agree after any crash. If the history's record is replaced, a negative entry takes the first back.

New entries go to `usage_recent`, and `usage_merging` moves the oldest to `usage_merged`. Pruning touches neither.
"""

from mohair.model.resources import GPU
from mohair.model.usage import MAX_NAME_LENGTH, Totals

COLUMNS = Totals.__struct_fields__
AMOUNTS, COUNTS = COLUMNS[: COLUMNS.index("jobs")], COLUMNS[COLUMNS.index("jobs") :]
OUTCOMES = ("succeeded", "failed", "killed")
MAXIMUM = "max_wait_ms"  # The one column that is not summed.
NO_NAME = "x''"  # Stands for the names that are not kept. No text is equal to it.
COMPLETE_SINCE_KEY = "local/usage complete since"  # Applications that ended elsewhere before then may be missing.

_TOTALS = """
    memory_mib_ms REAL, vcore_ms REAL, gpu_ms REAL,
    used_memory_mib_ms REAL, used_vcore_ms REAL, used_gpu_ms REAL, measured_mib_ms REAL,
    jobs INTEGER, succeeded INTEGER, failed INTEGER, killed INTEGER, wait_ms REAL, max_wait_ms REAL"""

TABLES = f"""
CREATE TABLE usage_recent (user TEXT, queue TEXT, name TEXT, start_ms INTEGER, end_ms INTEGER, {_TOTALS});
CREATE TABLE usage_merged (
    has_names INTEGER, step_ms INTEGER, user TEXT, queue TEXT, name TEXT, first_step INTEGER, last_step INTEGER,
    start_ms INTEGER, end_ms INTEGER, {_TOTALS},
    PRIMARY KEY (has_names, step_ms, user, queue, name, first_step, last_step)) WITHOUT ROWID;
"""

_INSERT = "INSERT INTO usage_recent"
_NO_COUNTS = ", ".join(["NULL"] * len(COUNTS))
_SPAN = ("sign", "start_ms", "end_ms", "memory_mib", "vcores", "gpus", "measured")
_NOT_MEASURED = "NULL, NULL, NULL, NULL"


def _field(row: str, path: str) -> str:
    return f"json_extract(CAST({row}.report AS TEXT), '$.{path}')"


def _gpus(row: str, path: str) -> str:
    named = _field(row, path)
    found = f"SELECT json_extract(value, '$[1]') FROM json_each({named}) WHERE json_extract(value, '$[0]') = '{GPU}'"
    return f"CASE WHEN {named} NOTNULL THEN ifnull(({found}), 0) ELSE 0 END"


def _size(container: str) -> list[str]:
    plain = [f"ifnull({_field(container, f'size.{name}')}, 0)" for name in ("memory_mib", "vcores")]
    return [*plain, _gpus(container, "size.named")]


def _owner(app: str) -> str:
    return f"{_field(app, 'user')}, {_field(app, 'queue')}, substr({_field(app, 'name')}, 1, {MAX_NAME_LENGTH})"


def _span(container: str, sign: int = 1) -> str:
    """The columns of `spans` for a row of `containers`."""
    times = [_field(container, name) for name in ("created_ms", "finished_ms")]
    values = [f"{sign}.0", *times, *_size(container), _field(container, "measured")]
    return ", ".join(f"{value} AS {name}" for value, name in zip(values, _SPAN, strict=True))


def _amounts() -> list[str]:
    """An entry's `AMOUNTS` for a row of `spans`."""
    held = [f"sign * {amount} * (end_ms - start_ms)" for amount in ("memory_mib", "vcores", "gpus")]
    used = [f"sign * json_extract(measured, '$.{name}')" for name in ("memory_mib_ms", "cpu_ms", "gpu_ms")]
    return [*held, *used, f"CASE WHEN measured NOTNULL THEN {held[0]} END"]


def _has_held(container: str) -> str:
    return f"{_field(container, 'finished_ms')} > {_field(container, 'created_ms')}"


def _job_entry(app: str, sign: int = 1) -> str:
    """An entry's values for a row of `applications` that has ended."""
    end = f"max({app}.finished_ms, {app}.submitted_ms + 1)"
    wait = f"max(ifnull(nullif({_field(app, 'launched_ms')}, 0), {end}) - {app}.submitted_ms, 0)"
    outcomes = [f"{sign} * ({app}.final_status = '{name.upper()}')" for name in OUTCOMES]
    counts = [str(sign), *outcomes, f"{sign} * {wait}", wait]
    return ", ".join([_owner(app), f"{app}.submitted_ms", end, *["NULL"] * len(AMOUNTS), *counts])


def _unlisted_entry(listed: list[str]) -> str:
    """An entry's values for what the report of `app` says that it held, beyond the amounts that are `listed`."""
    start = f"min(max({_field('app', 'launched_ms')}, app.submitted_ms), app.finished_ms - 1)"
    seconds = [_field("app", "memory_mib_seconds"), _field("app", "vcore_seconds"), _gpus("app", "named_seconds")]
    held = [f"max(1000.0 * {total} - {part}, 0)" for total, part in zip(seconds, listed, strict=True)]
    return ", ".join([_owner("app"), start, "app.finished_ms", *held, _NOT_MEASURED, _NO_COUNTS])


_WITH_APPLICATIONS = "containers AS kept JOIN applications AS app USING (cluster, number)"
_THE_CONTAINER = "(cluster, number, attempt, serial)"
_SAME_AS_NEW = f"{_THE_CONTAINER} = (NEW.cluster, NEW.number, NEW.attempt, NEW.serial)"

# `spans` has what the containers that one change writes have held, until that change ends with `COUNT_SPANS`.
TRIGGERS = f"""
CREATE TEMP TABLE spans ({", ".join(_SPAN)});
CREATE TEMP TRIGGER count_container BEFORE INSERT ON main.containers BEGIN
    INSERT INTO spans SELECT {_span("kept", -1)} FROM containers AS kept
        WHERE {_SAME_AS_NEW} AND report != NEW.report AND {_has_held("kept")};
    INSERT INTO spans SELECT {_span("NEW")} WHERE {_has_held("NEW")}
        AND NOT EXISTS (SELECT 1 FROM containers WHERE {_SAME_AS_NEW} AND report = NEW.report);
END;
CREATE TEMP TRIGGER count_new_job AFTER INSERT ON main.applications WHEN NEW.finished_ms > 0 BEGIN
    {_INSERT} SELECT {_job_entry("NEW")};
END;
CREATE TEMP TRIGGER count_job AFTER UPDATE ON main.applications WHEN NEW.finished_ms != OLD.finished_ms BEGIN
    {_INSERT} SELECT {_job_entry("OLD", -1)} WHERE OLD.finished_ms > 0;
    {_INSERT} SELECT {_job_entry("NEW")} WHERE NEW.finished_ms > 0;
END;
"""

# The first two values are an application's id. Spans that lie within one step of the fifth value's length share an
# entry, as they would once it was merged. With 0 none do.
COUNT_SPANS = f"""
    {_INSERT} SELECT {_owner("app")}, summed.*, {_NO_COUNTS} FROM applications AS app, (
        SELECT min(start_ms), max(end_ms), {", ".join(f"sum({each})" for each in _amounts())} FROM spans
        GROUP BY CASE WHEN start_ms / ?5 = (end_ms - 1) / ?5 THEN start_ms / ?5 ELSE -rowid END) AS summed
    WHERE (cluster, number) = (?1, ?2);
    DELETE FROM spans"""

# A container is counted at its last size for its whole life, and this corrects that. The values are its id, the time,
# and its new memory, vcores and GPUs.
_SINCE = _field("kept", "created_ms")
COUNT_RESIZE = f"""
    {_INSERT} SELECT {_owner("app")}, {_SINCE}, ?5,
        {", ".join(f"1.0 * ({old} - ?{at}) * (?5 - {_SINCE})" for at, old in enumerate(_size("kept"), 6))},
        {_NOT_MEASURED}, {_NO_COUNTS}
    FROM {_WITH_APPLICATIONS} WHERE {_THE_CONTAINER} = (?1, ?2, ?3, ?4) AND ?5 > {_SINCE}"""

# For an ended application of which the history has only some containers. Those still running are about to be closed.
_LIFE = f"max(ifnull(nullif({_field('kept', 'finished_ms')}, 0), app.finished_ms) - {_SINCE}, 0)"
_LISTED = [f"total({amount} * {_LIFE})" for amount in _size("kept")]
COUNT_UNLISTED = f"""
    {_INSERT} SELECT {_unlisted_entry(_LISTED)}
    FROM applications AS app LEFT JOIN containers AS kept USING (cluster, number)
    WHERE (cluster, number) = (?1, ?2) GROUP BY cluster, number"""

# Counts a history that was written before there were totals, in the order of the ends.
COUNT_HISTORY = f"""
    {_INSERT} SELECT {_owner("app")}, start_ms, end_ms, {", ".join(_amounts())}, {_NO_COUNTS}
    FROM (SELECT cluster, number, {_span("kept")} FROM containers AS kept WHERE {_has_held("kept")})
        JOIN applications AS app USING (cluster, number)
    UNION ALL SELECT {_job_entry("app")} FROM applications AS app WHERE finished_ms > 0
    UNION ALL SELECT {_unlisted_entry(["0"] * 3)} FROM applications AS app WHERE finished_ms > 0
        AND NOT EXISTS (SELECT 1 FROM containers WHERE (cluster, number) = (app.cluster, app.number))
        AND {_field("app", "memory_mib_seconds")} > 0
    ORDER BY 5"""
