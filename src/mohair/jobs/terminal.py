"""Writes a submission's notes and upload progress to standard error."""

import sys
from contextlib import suppress

from mohair.model.units import MIB

_WIDTH = 24


def note(text: str) -> None:
    _write(f"mohair: {text}\n")


def upload_progress(name: str, sent_bytes: int, size_bytes: int) -> None:
    """Show an upload's progress: as a bar where there is someone to watch it, and elsewhere as one line."""
    name, size = ascii(name)[1:-1][:40], f"{size_bytes / MIB:.1f} MiB"
    if size_bytes < MIB:
        return
    if (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules:
        bar = "#" * (_WIDTH * sent_bytes // size_bytes)
        end = "\n" if sent_bytes == size_bytes else ""
        _write(f"\r{name} [{bar:-<{_WIDTH}}] {sent_bytes * 100 // size_bytes:3}% of {size}{end}")
    elif not sent_bytes:
        note(f"uploading {name} ({size})")


def _write(text: str) -> None:
    with suppress(OSError, AttributeError, ValueError):  # It may be closed, or absent.
        sys.stderr.write(text)
        sys.stderr.flush()
