"""Gathers all that a run has shown about each statement."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuloom._profile.causes import Cause, Operands, Why
from gpuloom._profile.recorder import Recorder, Work
from gpuloom._profile.source import Source, Statement
from gpuloom._runtime.line_profile import Place
from gpuloom._runtime.report import LoopVerdict, Report


class Fallback(NamedTuple):
    name: str
    calls: int
    time_s: float
    cause: Cause


@dataclass
class Facts:
    place: Place
    statement: Statement
    #: Its measured time, which includes any loop body or callback that ran as written.
    time_s: float = 0.0
    fused_s: float = 0.0
    #: The sampled time that it took as part of each other statement's, and that each other took of its own.
    part_of: defaultdict[Place, float] = field(default_factory=lambda: defaultdict(float))
    parts: defaultdict[Place, float] = field(default_factory=lambda: defaultdict(float))
    #: The sampled time in each function of a library, as `module:name`.
    callees: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    visits: int = 0
    work: Work = field(default_factory=Work)
    #: The costliest comes first.
    fallbacks: list[Fallback] = field(default_factory=list)
    operands: Operands | None = None
    #: The innermost hot loop or applied function that it is in, and the statement where that starts.
    loop: LoopVerdict | None = None
    loop_place: Place | None = None
    #: The loop that it keeps in the interpreter.
    obstructs: LoopVerdict | None = None

    @property
    def sampled_s(self) -> float:
        return sum(self.part_of.values())

    @property
    def whole_s(self) -> float:
        return self.time_s + self.sampled_s

    @property
    def unfused_s(self) -> float:
        return max(self.whole_s - self.fused_s, 0)


class Run:
    """The sources of a run, and the facts of each statement that it reached."""

    def __init__(self, report: Report, recorder: Recorder) -> None:
        files = sorted(report.files, key=lambda file: (file != recorder.main, file))
        self.sources = {file: Source(recorder.read(file)) for file in files}
        self.facts: dict[Place, Facts] = {}
        for place, times in recorder.by_line().items():
            facts = self._at(place)
            facts.time_s += times.total_s
            facts.fused_s += times.fused_s
            for name, (calls, seconds) in times.fallbacks.items():
                causes = recorder.causes.get((place, name), {Cause(Why.ARGUMENTS): int(calls)})
                for cause, count in causes.items():
                    facts.fallbacks.append(Fallback(name, count, seconds * count / calls, cause))
            facts.fallbacks.sort(key=lambda each: -each.time_s)
        for place, visits in recorder.visits.items():
            self._at(place).visits += visits
        for place, operands in recorder.operands.items():
            self._at(place).operands = operands
        for place, work in recorder.work.items():
            self._at(place).work.add(work)
        self._add_samples(recorder)
        self._add_loops(report)
        for place, facts in self.facts.items():
            facts.work.computed_at = set(map(self.start_of, facts.work.computed_at))
            facts.work.computed_for = set(map(self.start_of, facts.work.computed_for)) - {place}

    def start_of(self, place: Place) -> Place:
        return place[0], self.sources[place[0]].statement_at(place[1]).line

    def _at(self, place: Place) -> Facts:
        start = self.start_of(place)
        if start not in self.facts:
            self.facts[start] = Facts(start, self.sources[start[0]].statement_at(start[1]))
        return self.facts[start]

    def _add_samples(self, recorder: Recorder) -> None:
        for sample, seconds in recorder.sampler.seconds.items():
            owner, running = self._at(sample.owner), self._at(sample.place)
            if sample.is_turning and running.statement.loop is not None:
                running = self._at((running.place[0], running.statement.loop))
            if sample.callee:
                running.callees[sample.callee] += seconds
            if running is not owner and owner.time_s > owner.fused_s:
                seconds = min(seconds, owner.time_s)  # a sample also covers the moments before its line
                running.part_of[owner.place] += seconds
                owner.parts[running.place] += seconds

    def _add_loops(self, report: Report) -> None:
        for (file, first), loop in sorted(report.loops.items()):  # an inner loop comes after its outer one
            if file not in self.sources:
                continue
            for line in range(first, loop.last_line + 1):
                if line == first or self.sources[file].statement_at(line).node is not None:
                    facts = self._at((file, line))
                    facts.loop, facts.loop_place = loop, self.start_of((file, first))
            if loop.obstacle_place is not None and loop.obstacle_place[0] in self.sources:
                self._at(loop.obstacle_place).obstructs = loop
