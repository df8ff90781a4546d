"""The cluster's own log, as lines of text or of JSON."""

import logging
from datetime import UTC, datetime

from msgspec import json

# What a call may pass in `extra`, to be a field of its own.
_FIELDS = ("application", "state", "queue", "user")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **{name: str(getattr(record, name)) for name in _FIELDS if hasattr(record, name)},
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        encodable = {name: text.encode(errors="backslashreplace").decode() for name, text in entry.items()}
        return json.encode(encodable).decode()


def start_logging(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines() if as_json else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
