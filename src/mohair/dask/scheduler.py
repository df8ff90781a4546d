"""Dask's scheduler, made safe to restart while the cluster adapts."""

# mypy: allow-untyped-calls

from typing import Any

import distributed


class Scheduler(distributed.Scheduler):
    """A scheduler that does not adapt during a restart.

    A restart forgets every task and then waits for the workers, which adapting would take away as idle.
    """

    _awaited = 0

    async def restart_workers(self, *args: Any, **kwargs: Any) -> Any:
        awaited = len(self.workers)
        self._awaited += awaited
        try:
            return await super().restart_workers(*args, **kwargs)
        finally:
            self._awaited -= awaited

    def adaptive_target(self, *args: Any, **kwargs: Any) -> int:
        return max(super().adaptive_target(*args, **kwargs), self._awaited)
