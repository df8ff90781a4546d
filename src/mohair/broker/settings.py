"""Reads the broker's settings from keys and values."""

from collections.abc import Mapping

from msgspec.structs import replace

from mohair.broker.core.settings import MAX_DELAY, MIN_DELAY, NORMALIZING, QueueOptions, Settings
from mohair.config.hints import hint
from mohair.config.properties import Properties, as_setting
from mohair.model.errors import InputError
from mohair.model.queue_names import full_path


def read_settings(given: Mapping[str, object], origin: str = "settings") -> tuple[Settings, list[str]]:
    """Return the settings, and warnings about them. An unknown key is refused."""
    if not isinstance(given, Mapping):
        raise InputError(f"{origin} must map keys to values, and is a {type(given).__name__}")
    keys = Properties()
    keys.update({str(key): as_setting(value) for key, value in given.items()}, origin)
    every_queue = keys.fill(QueueOptions())
    by_queue: dict[str, QueueOptions] = {}
    for suffix in [key.removeprefix(stem) for stem in keys.consulted for key in keys if key.startswith(f"{stem}.")]:
        path = full_path(suffix[1:])
        by_queue[path] = keys.fill(by_queue.get(path, every_queue), suffix)
    warnings: list[str] = []
    every_queue = _checked(every_queue, "", warnings)
    by_queue = {path: _checked(options, f" for {path}", warnings) for path, options in by_queue.items()}
    settings = keys.fill(Settings(every_queue=every_queue, by_queue=by_queue))
    for key in keys:
        if key not in keys.consulted:
            raise InputError(f"{origin}: {key!r} is not a setting{hint(key, keys.consulted, 0.6)}")
    min_ms, max_ms = settings.back_off_min_ms, settings.back_off_max_ms
    if min_ms > max_ms:
        raise InputError(f"{origin}: {MIN_DELAY} ({min_ms}) is over {MAX_DELAY} ({max_ms})")
    return settings, warnings


def _checked(options: QueueOptions, where: str, warnings: list[str]) -> QueueOptions:
    """Turn caching off, with a warning, where normalizing is off."""
    if options.normalizes or not options.caches:
        return options
    warnings.append(f"caching is off{where}, because it needs {NORMALIZING}")
    return replace(options, caches=False)
