"""The queues of the applications in the history, which outlasts a queue."""

from functools import partial

from mohair.store.database import Database
from mohair.store.writer import Store

_MAX_NAMES = 10_000


class QueueIndex:
    """Reads only the applications that have ended since it last looked. Past a limit, it forgets the longest unused."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._names: dict[str, None] = {}
        self._cursor = 0, 0

    async def names(self) -> list[str]:
        while rows := await self._store.run(partial(Database.ended_queues, after=self._cursor)):
            self._cursor = rows[-1][1:]
            for name in dict.fromkeys(row[0] for row in rows):
                self._names[name] = self._names.pop(name, None)
            self._names = dict.fromkeys(list(self._names)[-_MAX_NAMES:])
        return list(self._names)
