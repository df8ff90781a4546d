"""The time at which an application is to be killed, in the form that Hadoop's clients write and read."""

from datetime import UTC, datetime

from mohair.model.errors import InputError
from mohair.system.common import now_ms

_LATEST_S = 253_402_214_400  # The last day that has a four-digit year.


def read_expiry_ms(text: str) -> int:
    try:
        if (moment := datetime.fromisoformat(text.strip())).tzinfo:
            return round(moment.timestamp() * 1000)
    except ValueError:
        pass
    raise InputError(f"expiryTime is {text!r}; write a time with its zone, such as 2030-01-31T18:00:00.000+0000")


def expiry_text(expires_ms: int) -> str:
    if not expires_ms:
        return "UNLIMITED"
    expiry = datetime.fromtimestamp(min(expires_ms // 1000, _LATEST_S), UTC)
    return f"{expiry:%Y-%m-%dT%H:%M:%S}.{expires_ms % 1000:03d}+0000"


def remaining_s(expires_ms: int) -> int:
    return max(expires_ms - now_ms(), 0) // 1000 if expires_ms else -1
