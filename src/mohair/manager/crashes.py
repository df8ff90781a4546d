"""Stops a manager that has found a bug in itself, and keeps the next one from meeting that bug for ever.

After an unexpected exception the state may be half changed, so nothing more is served or saved: the process exits
as if it had been killed, and recovery takes over. Only a note of the crash is stored, with the application that it
seems to concern. The next manager fails an application that has been the suspect twice.
"""

import logging
import os
import traceback
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn, Protocol

from msgspec import Struct

from mohair.manager.core import events
from mohair.manager.core.event_log import EventLog, describe
from mohair.manager.core.state import Application
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.saved import SavedApplication
from mohair.scheduler.state import SchedulerApp
from mohair.store.database import Database
from mohair.store.writer import Store

_KEY = "crashes"
_MAX_SUSPECTS = 100
_MAX_UNEXPLAINED = 5
_SOON_S = 60.0
_SAVE_TIMEOUT_S = 2.0

log = logging.getLogger(__name__)


class Leadership(Protocol):
    """An elected manager's right to be the active one."""

    def holds(self) -> bool: ...

    def resign_now(self) -> None: ...


class Crashes(Struct, frozen=True):
    """The stored note of earlier crashes.

    `unexplained` counts those in a row that came soon after a start, with no suspect and no caller to blame.
    """

    suspects: tuple[ApplicationId, ...] = ()
    unexplained: int = 0


def barred_applications(database: Database, saved: Iterable[SavedApplication]) -> frozenset[ApplicationId]:
    """The applications that a starting manager must not take. If crashes go on unexplained, that is all of them."""
    crashes = database.get_value(_KEY, Crashes) or Crashes()
    barred = {each for each in crashes.suspects if crashes.suspects.count(each) > 1}
    if crashes.unexplained >= _MAX_UNEXPLAINED:
        barred.update(each.report.id for each in saved)
        database.put_value(_KEY, Crashes(crashes.suspects))
    return frozenset(barred)


def crash(
    error: BaseException, event: object, recent: EventLog, uptime_s: float, store: Store, leadership: Leadership | None
) -> NoReturn:
    """Log why, note the crash, hand over to a standby, and exit. It blocks on purpose: the loop must not run again."""

    def note(database: Database) -> None:
        before = database.get_value(_KEY, Crashes) or Crashes()
        if suspect := _suspect(error, event):
            database.put_value(_KEY, Crashes((*before.suspects, suspect)[-_MAX_SUSPECTS:]))
        elif not isinstance(event, events.RefusableEvent):
            database.put_value(_KEY, Crashes(before.suspects, before.unexplained + 1 if uptime_s < _SOON_S else 0))

    try:
        lines = "".join(f"\n  {line}" for line in recent.lines())
        log.critical("the last events, oldest first:%s", lines or " none")
        log.critical("an internal error at %s", describe(event), exc_info=error)
        with suppress(Exception):  # The store may be what failed.
            store.run_now(note, _SAVE_TIMEOUT_S)
        log.critical("stopping after an internal error; containers run on, and the next manager recovers them")
        if leadership:
            leadership.resign_now()
    finally:
        os._exit(os.EX_SOFTWARE)


def _suspect(error: BaseException, event: object) -> ApplicationId | None:
    """The application that the failing code was working on, or else the one that the event names.

    Any step may place any application's containers, so the event alone would often blame a bystander.
    """
    frames = [frame for frame, _ in traceback.walk_tb((error.__cause__ or error).__traceback__)]
    clues = [frame.f_locals.get(name) for frame in reversed(frames) for name in ("app", "saved", "subject")]
    clues += [getattr(event, name, None) for name in ("application", "attempt", "container")]
    for clue in clues:
        match clue:
            case ApplicationId():
                return clue
            case AttemptId() | ContainerId():
                return clue.application
            case Application() | SchedulerApp():
                return clue.id
            case SavedApplication():
                return clue.report.id
    return None
