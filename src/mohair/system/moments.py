"""Moments as people write them. One that names no time zone is in this machine's."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from mohair.model.errors import InputError
from mohair.model.units import parse_ms
from mohair.system.common import now_ms

_DAYS_AGO = {"today": 0, "yesterday": 1, "tomorrow": -1}
_UNITS = {"s": "seconds?|secs", "m": "minutes?|mins", "h": "hours?|hrs?", "d": "days?"}
_DAYS_IN = {"w": 7, "m": 30, "y": 365}


def parse_moment(text: str) -> int:
    """Read how long ago, a date, a time of day or a Unix timestamp, as milliseconds since 1970."""
    with suppress(InputError, ValueError, OverflowError, OSError):
        if len(text) < 100:
            return max(_parse(" ".join(text.lower().split())), 0)
    raise InputError(f"{text!r} is not a time; write how long ago, such as 2h, or a date, such as 2027-01-31 09:00")


def _parse(text: str) -> int:
    if text == "now":
        return now_ms()
    if match := re.fullmatch(r"(?:@|(?=\d{9}))(\d{1,13}(?:\.\d+)?)", text, re.ASCII):
        number = float(match[1])
        return round(number if number >= 10**11 else number * 1000)  # So many seconds would be the year 5138.
    if re.fullmatch(r"(19|20)\d{6}(t.+)?", text, re.ASCII):
        return _in_ms(datetime.fromisoformat(text.upper()))
    if re.fullmatch(r"(19|20)\d\d", text, re.ASCII):
        return _on(date(int(text), 1, 1), None)
    if re.fullmatch(r"-?[\d.]+( ago)?", text):
        raise ValueError  # With no unit, 7 is more likely days than the seconds that `parse_ms` would make it.
    if match := re.fullmatch(r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?)(?:[ t](.+))?)?", text, re.ASCII):
        return _on(date(int(match[1]), int(match[2]), int(match[3] or 1)), match[4])
    if match := re.fullmatch(r"(today|yesterday|tomorrow)(?: (.+))?|\d\d?:\d\d.*", text, re.ASCII):
        today = date.fromtimestamp(now_ms() / 1000)
        return _on(today - timedelta(_DAYS_AGO[match[1]]), match[2]) if match[1] else _on(today, text)
    return now_ms() - parse_ms(_in_short_units(text.removesuffix(" ago").removeprefix("-")))


def _on(day: date, clock: str | None) -> int:
    clock = re.sub(r"^\d(?=:)", r"0\g<0>", clock or "00:00")
    clock = re.sub(r" ?(utc|gmt|z)$", "Z", clock).replace(" +", "+").replace(" -", "-")
    return _in_ms(datetime.combine(day, time.fromisoformat(clock)))


def _in_ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def _in_short_units(text: str) -> str:
    """Rewrite a duration such as `2 weeks 3 days` as `parse_ms` takes it."""
    longer = r"([\d.]+) ?(weeks?|w|months?|mo|years?|y)(?![a-z])"
    text = re.sub(longer, lambda match: f"{float(match[1]) * _DAYS_IN[match[2][0]]:f}d", text)
    for unit, words in _UNITS.items():
        text = re.sub(rf"(?<![a-z])(?:{words})(?![a-z])", unit, text)
    return text
