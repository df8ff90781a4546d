"""The lines that Hadoop's nodes and `yarn logs` put around a log file."""

from datetime import UTC, datetime, tzinfo


def title(container: object, node: object) -> str:
    return f"Container: {container} on {node}"


def heading(container: object, node: object, kind: str, name: str, modified: str, size_bytes: int) -> str:
    """Return what comes before a file. `kind` is LOCAL or AGGREGATED."""
    first = title(container, node)
    return (
        f"{first}\nLogAggregationType: {kind}\n{'=' * len(first)}\nLogType:{name}\n"
        f"LogLastModifiedTime:{modified}\nLogLength:{size_bytes}\nLogContents:\n"
    )


def local_ending(container: object, name: str, running: bool) -> str:
    caution = f"This log file belongs to a running container ({container}) and so may not be complete."
    return f"End of LogType:{name}.{caution if running else ''}\n{'*' * (len(name) + 65)}\n\n"


def aggregated_ending(name: str) -> str:
    return f"\nEnd of LogType:{name}\n{'*' * (len(name) + 65)}\n\n"


def span(size_bytes: int, wanted_bytes: int | None) -> tuple[int, int]:
    """Return the range of a file that `size` asks for: so many bytes from its start, or if negative, from its end."""
    if wanted_bytes is None:
        return 0, size_bytes
    return (max(size_bytes + wanted_bytes, 0), size_bytes) if wanted_bytes < 0 else (0, min(wanted_bytes, size_bytes))


def date(at_ms: int, zone: tzinfo | None = UTC) -> str:
    """Format a time as Hadoop's reports do. With no `zone` it is the local time."""
    moment = datetime.fromtimestamp(min(max(at_ms // 1000, 0), 1 << 37), UTC).astimezone(zone)
    return f"{moment:%a %b %d %H:%M:%S %z %Y}"
