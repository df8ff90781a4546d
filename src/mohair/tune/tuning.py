"""Runs a search: gives it the replays that it asks for, until it ends, the budget is spent, or it is interrupted."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.parsers.expat import ExpatError

from msgspec import Struct
from msgspec.structs import replace

from mohair.config.properties import as_xml
from mohair.config.queue_files import CAPACITY_FILE, QueueFile, read_queue_file
from mohair.config.queue_refresh import refresh
from mohair.config.queues import CAPACITY_PREFIX, CLASS
from mohair.config.xml import read_bytes
from mohair.model.errors import InputError, MohairError
from mohair.model.queue_names import full_path
from mohair.model.queues import CapacitySettings, FairSettings
from mohair.model.resources import NOTHING, Resource
from mohair.model.settings import SchedulerSettings
from mohair.model.units import format_ms
from mohair.sim.findings import Findings, findings_of, queues_of_jobs
from mohair.sim.inputs import GivenQueues, Inputs, read_inputs
from mohair.sim.notes import Notes
from mohair.sim.results import ReplayResult
from mohair.sim.scenario import Scenario
from mohair.sim.simulation import replayed
from mohair.sim.traces.builder import NODE_LIMIT
from mohair.tune import capacity, fair
from mohair.tune.adjustments import Adjustment, Edit, Situation
from mohair.tune.doubts import doubts_of
from mohair.tune.goals import Fates, Goal, Outcome, check_measurable, judge, resolve_queue
from mohair.tune.replays import Replays
from mohair.tune.rewriting import Document, Rewritten
from mohair.tune.search import Candidate, NodeSearch, QueueSearch, Search, Trial

_RECORDED = Path("the recorded queues")
_PROGRESS_S = 0.25
_MOST_GROWTH = 64  # The search for nodes gives up at so many times the given count.


class Ending(StrEnum):
    """Why a search ended."""

    COMPLETE = "complete"
    OUT_OF_TIME = "out of time"
    INTERRUPTED = "interrupted"


class Answer(Struct, frozen=True, kw_only=True):
    """The best that a search found.

    `findings` has the run with the given file and nodes, and then the answer's if that differs. `file` is the queue
    file with the `changes`, unless nodes were sought. `seeds` are those that an answer must hold on, the given one
    first. `doubts` say which goals' verdicts are withheld, and why.
    """

    goals: Sequence[Goal]
    candidate: Candidate
    findings: Findings
    changes: Sequence[Rewritten]
    file: bytes | None
    seeds: Sequence[int]
    of_nodes: bool
    replays: int
    ending: Ending
    cautions: Sequence[str]
    doubts: Sequence[str]

    @property
    def is_proven(self) -> bool:
        """Whether the goals are met, and the trace can show that they would be on the cluster."""
        return self.candidate.is_met and not self.doubts


class _Replayed(Struct, frozen=True):
    result: ReplayResult
    notes: Sequence[str]


class Tuner:
    """One `mohair tune`. `given` are `simulate`'s arguments, and `checks` how many other seeds to try an answer on."""

    def __init__(self, goals: Sequence[Goal], given: Mapping[str, Any], checks: int, of_nodes: bool) -> None:
        self._goals, self._given, self._of_nodes = goals, given, of_nodes
        self.inputs = inputs = read_inputs(**given)
        if len(inputs.queues) > 1 or len(inputs.counts) > 1:
            raise InputError("tune starts from one queue file and one size of cluster; mohair sim compares several")
        self._cautions: list[str] = []
        self._queues = inputs.queues[0] if inputs.queues else _site_queues(inputs, given.get("conf"))
        if not self._queues and not of_nodes:
            raise InputError("there is no queue file to tune; give one with --queues, or use --fewest-nodes")
        self._text = self._editable(self._queues) if self._queues and not of_nodes else None
        self._now = self._scenario(inputs, Trial())
        self._declared: list[str] = []
        if queues := self._now.settings.scheduler.queues:
            self._declared = [queue.path for queue in queues.root.walk()]
        if isinstance(queues, CapacitySettings) and not any(queue.auto_creation for queue in queues.root.walk()):
            for goal in goals:  # No other queue can come to be, so a misspelt one need not wait for a replay.
                resolve_queue(goal, {*self._declared, *(job.queue for job in inputs.trace.jobs)})
        is_drawn = "SYNTH" in inputs.trace.format
        named = {each.path for each in inputs.queues}
        self._redraws = is_drawn and all(path.is_file() or path.is_dir() for path in inputs.paths if path not in named)
        if is_drawn and not self._redraws:
            self._cautions.append("An input is a pipe, so the jobs could not be drawn again for other seeds.")
        is_random = self._redraws or inputs.heartbeats or inputs.losses
        if not is_random and not is_drawn:
            self._cautions.append("Nothing in this replay is drawn at random, so every other seed gives the same.")
        self._seeds = range(inputs.seed, inputs.seed + 1 + (checks if is_random else 0))
        self._fates_now: dict[int, Fates] = {}

    def run(self, budget_ms: int, workers: int, progress: Callable[[float, int, Candidate | None], None]) -> Answer:
        """Search. `progress` is told the part of the budget that is spent, the replays made, and the best so far."""
        count = len(self._now.machines)
        search: Search = QueueSearch(len(self._seeds), self._propose)
        if self._of_nodes:
            search = NodeSearch(len(self._seeds), count, min(count * _MOST_GROWTH, NODE_LIMIT))
        with TemporaryDirectory(prefix="mohair-tune-") as directory:
            replays = Replays(self._replay, Path(directory), workers)
            try:
                ending = self._drive(search, replays, budget_ms, progress)
            except KeyboardInterrupt:
                if not search.best:
                    raise
                ending = Ending.INTERRUPTED
            finally:
                replays.stop()
            if not search.best:
                raise MohairError(f"one replay takes longer than {format_ms(budget_ms)}; give a larger --budget")
            return self._answer(search.best, replays, ending)

    def _drive(
        self,
        search: Search,
        replays: Replays[_Replayed | None],
        budget_ms: int,
        progress: Callable[[float, int, Candidate | None], None],
    ) -> Ending:
        began, asking = time.monotonic(), search.run()
        trials = next(asking)
        while True:
            # An outcome is judged against the given file on the same seed. Spare cores make those early.
            wanted = [each for trial in trials for each in (Trial(seed=trial.seed), trial)]
            wanted += [Trial(seed=seed) for seed in range(len(self._seeds))]
            while wanted[0] not in replays or wanted[1] not in replays:
                if (spent := (time.monotonic() - began) * 1000 / budget_ms) >= 1:
                    return Ending.OUT_OF_TIME
                progress(spent, len(replays), search.best)
                replays.work_on(wanted, _PROGRESS_S)
            try:
                trials = asking.send(self._outcome(trials[0], replays))
            except StopIteration:
                return Ending.COMPLETE

    def _outcome(self, trial: Trial, replays: Replays[_Replayed | None]) -> Outcome | None:
        if not (made := replays.result(trial)):
            return None
        if trial.seed not in self._fates_now:
            if not (now := replays.result(Trial(seed=trial.seed))):
                return None
            self._fates_now[trial.seed] = fates = self._fates(now.result)
            if not trial.seed:
                paths = {*self._declared, *fates.paths}
                self._goals = [replace(goal, queue=resolve_queue(goal, paths)) for goal in self._goals]
                for goal in self._goals:
                    check_measurable(goal, fates)
        used = {path: sum(each.memory_mib for each in series) for path, series in made.result.usage.items()}
        return judge(self._goals, self._fates_now[trial.seed], self._fates(made.result), used, bool(trial.seed))

    def _fates(self, result: ReplayResult) -> Fates:
        return Fates(result.jobs, list(map(full_path, queues_of_jobs(self._now, result))))

    def _replay(self, trial: Trial) -> _Replayed | None:
        """Make one replay, or return None if its queue file or its count of nodes is refused."""
        inputs = replace(self.inputs, seed=self._seeds[trial.seed], notes=Notes())
        try:
            if trial.seed and self._redraws:
                inputs = replace(inputs, trace=read_inputs(**{**self._given, "queues": (), "seed": inputs.seed}).trace)
            scenario = self._scenario(inputs, trial)
            if trial.edits and not self._refreshes_to(scenario):
                return None
            result = replayed(inputs.trace, scenario, inputs.notes, lambda ended: None)
        except InputError:
            if trial == Trial():
                raise
            return None
        return _Replayed(result, inputs.notes.all())

    def _refreshes_to(self, scenario: Scenario) -> bool:
        """Whether a Hadoop that runs with the given queues would take these."""
        assert self._queues
        old, new = self._now.settings.scheduler, scenario.settings.scheduler
        is_crossed = _crossings(new) - _crossings(old)
        return not is_crossed and not refresh(old, new, self._queues.file.settings).refusals

    def _scenario(self, inputs: Inputs, trial: Trial, name: str = "now") -> Scenario:
        file: QueueFile | None = inputs.queues[0].file if inputs.queues else None
        if trial.edits:
            assert self._queues
            file = read_queue_file(self._queues.path, self._rewritten(trial.edits)[0])
            if not inputs.queues:  # It replaces only the site's queue file, and yarn-site.xml may have some keys too.
                file = replace(file, settings=inputs.site.expanded() | file.settings)
        return inputs.scenario(name, file, trial.nodes or next(iter(inputs.counts), None))

    def _rewritten(self, edits: Iterable[Edit]) -> tuple[bytes, list[Rewritten]]:
        assert self._text
        document = Document(self._text)
        changes = document.apply(edits)
        return bytes(document), changes

    def _propose(self, edits: tuple[Edit, ...], outcome: Outcome) -> Iterable[Adjustment]:
        scenario = self._scenario(replace(self.inputs, notes=Notes()), Trial(edits))
        by_label: defaultdict[str, Resource] = defaultdict(lambda: NOTHING)
        for machine in scenario.machines:
            by_label[machine.label] += machine.capacity
        situation = Situation(outcome=outcome, capacity=dict(by_label), has_conf=self.inputs.has_conf)
        queues = scenario.settings.scheduler.queues
        if isinstance(queues, FairSettings):
            return fair.adjustments(queues, situation)
        return capacity.adjustments(queues, situation) if queues else ()

    def _editable(self, queues: GivenQueues) -> bytes:
        """The XML to change: the file's own, or else what it comes to."""
        if queues.file.reply or queues.path is _RECORDED:
            self._cautions.append("The new file has only what the cluster reported. Make the changes in the real one.")
        try:
            document = Document(queues.data)
        except ExpatError:
            document = None
        if not document or not document.holds_settings:
            self._cautions.append(f"{queues.path.name} is not in Hadoop's XML, so its text could not be kept.")
            settings = {key: value for key, value in queues.file.settings.items() if key != CLASS}
            return (queues.file.allocations or as_xml(settings)).encode()
        if document.includes_others:
            self._cautions.append(f"The file includes others, so use the new one in {queues.path.absolute().parent}.")
        return queues.data

    def _answer(self, best: Candidate, replays: Replays[_Replayed | None], ending: Ending) -> Answer:
        name = f"{best.trial.nodes}-nodes" if self._of_nodes else "tuned" if best.is_met else "nearest"
        scenarios = {Trial(): self._now}
        if best.trial not in scenarios:
            scenarios[best.trial] = self._scenario(self.inputs, best.trial, name)
        results = []
        for made in filter(None, map(replays.result, scenarios)):
            results.append(made.result)
            for note in made.notes:
                self.inputs.notes.add(note)
        findings = findings_of(self.inputs, list(scenarios.values()), results)
        if self._queues:
            findings = replace(findings, inputs=[*findings.inputs, self._queues.path])
        file, changes = self._rewritten(best.trial.edits) if self._text else (None, [])
        return Answer(
            goals=self._goals,
            candidate=best,
            findings=findings,
            changes=changes,
            file=file,
            seeds=self._seeds,
            of_nodes=self._of_nodes,
            replays=len(replays),
            ending=ending,
            cautions=[*_site_changes(best.trial.edits, self._now), *self._cautions],
            doubts=doubts_of(self._goals, best.outcomes[0].readings, findings),
        )


def _crossings(settings: SchedulerSettings) -> set[tuple[str, str, str]]:
    return set(capacity.crossings(settings.queues.root) if isinstance(settings.queues, CapacitySettings) else ())


def _site_queues(inputs: Inputs, conf: Path | None) -> GivenQueues | None:
    """The queue file that is in `--conf`, or else one that is made from a recording's queues."""
    allocations = inputs.site_file.allocations
    if conf:
        path = Path(inputs.site_file.origins[CLASS]) if allocations else conf / CAPACITY_FILE
        data = read_bytes(path) if path.is_file() else None
    else:
        keys = {key: value for key, value in inputs.site.expanded().items() if key.startswith(CAPACITY_PREFIX)}
        path, data = _RECORDED, (allocations or as_xml(keys)).encode() if allocations or keys else None
    return GivenQueues("now", path, data, read_queue_file(path, data)) if data else None


def _site_changes(edits: Sequence[Edit], now: Scenario) -> list[str]:
    """What the edits need of yarn-site.xml, where the switches for preemption are."""
    queues = now.settings.scheduler.queues
    if capacity.PREEMPTION in edits:
        return [f"Hadoop reads {capacity.PREEMPTION.name} only from yarn-site.xml, so set it there too."]
    if queues and not queues.preemption and any(edit.name.endswith("PreemptionTimeout") for edit in edits):
        return ["The timeout acts only if yarn.scheduler.fair.preemption is true in yarn-site.xml."]
    return []
