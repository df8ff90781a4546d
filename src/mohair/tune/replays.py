"""Runs replays at the same time, each in a forked process that can be ended at any moment."""

import gc
import multiprocessing
import pickle
import signal
from collections.abc import Callable, Iterable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Generic, TypeVar

from mohair.model.errors import MohairError
from mohair.tune.search import Trial

Result = TypeVar("Result")


class Replays(Generic[Result]):
    """The replays that run or have ended. Their results wait in `directory`, since they can be large and many."""

    def __init__(self, replay: Callable[[Trial], Result], directory: Path, workers: int) -> None:
        self._replay, self._directory, self._workers = replay, directory, workers
        self._running: dict[Trial, tuple[BaseProcess, Path]] = {}
        self._ended: dict[Trial, Path] = {}
        self._started = 0

    def __contains__(self, trial: Trial) -> bool:
        return trial in self._ended

    def __len__(self) -> int:
        return len(self._ended)

    def result(self, trial: Trial) -> Result:
        result: Result = pickle.loads(self._ended[trial].read_bytes())
        return result

    def work_on(self, trials: Iterable[Trial], timeout_s: float) -> None:
        """Run the first of these that have not ended, and no others. Return when one ends, or after the timeout."""
        wanted = dict.fromkeys(trial for trial in trials if trial not in self._ended)
        self.stop(but=wanted)
        for trial in wanted:
            if trial not in self._running and len(self._running) < self._workers:
                self._start(trial)
        wait([process.sentinel for process, _ in self._running.values()], timeout_s)
        for trial, (process, path) in list(self._running.items()):
            if code := process.exitcode:
                how = "was killed, perhaps for its memory; try fewer --workers" if code < 0 else "failed"
                raise MohairError(f"a replay {how}")
            if code == 0:
                self._ended[trial] = path
                self._running.pop(trial)[0].close()

    def stop(self, but: Iterable[Trial] = ()) -> None:
        """End the replays that are running."""
        for trial in self._running.keys() - but:
            process, _ = self._running.pop(trial)
            process.kill()
            process.join()
            process.close()

    def _start(self, trial: Trial) -> None:
        self._started += 1
        path = self._directory / str(self._started)
        process = multiprocessing.get_context("fork").Process(target=self._save, args=(trial, path), daemon=True)
        # A terminal sends Ctrl-C to every process. The child keeps it blocked, so that only the parent acts on it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            process.start()
            self._running[trial] = process, path
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _save(self, trial: Trial, path: Path) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        gc.freeze()  # Or a collection would copy every page that is shared with the parent.
        path.write_bytes(pickle.dumps(self._replay(trial)))
