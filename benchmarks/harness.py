"""Run contenders side by side, each in a warm process of its own, taking turns so that noise hits all alike."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import workloads

ROOT = Path(__file__).parent.parent
ENVIRONMENT = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONPATH": str(ROOT)}
for blas_setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    ENVIRONMENT.pop(blas_setting, None)
COMMAND = "the command"


class Job(NamedTuple):
    """`function` is "module:name" in benchmarks/contenders. A `peer` runs in the peers' environment.

    `package` is a folder with another version of tfr_arrow to run it on.
    """

    function: str
    arguments: tuple[Any, ...]
    peer: bool
    package: str = ""


def ours(function: str, *arguments: Any) -> Job:
    return Job(function, arguments, peer=False)


def peer(function: str, *arguments: Any) -> Job:
    return Job(function, arguments, peer=True)


class Timing(NamedTuple):
    seconds: float
    bytes_written: int


class Contest(NamedTuple):
    """Our job against the peers', by their labels. We should be at least `floor` times as fast as the fastest."""

    name: str
    job: Job
    peers: dict[str, Job]
    floor: float


@dataclass
class Figure:
    """One measured line, or with a `column` one cell of a grid, whose row is `name`.

    `value` should be at least `floor`, or at most `ceiling`.
    """

    name: str
    value: float
    unit: str
    detail: str = ""
    floor: float | None = None
    ceiling: float | None = None
    column: str = ""

    @property
    def met(self) -> bool:
        return (self.floor is None or self.value >= self.floor) and (self.ceiling is None or self.value <= self.ceiling)


def duration(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


@dataclass
class Bench:
    """`only` narrows a run to the figures whose names hold that text."""

    folder: Path
    peer_python: str
    only: str = ""

    @property
    def scratch(self) -> Path:
        """Where jobs write. It is emptied before each timing."""
        return self.folder / "scratch"

    def wants(self, name: str) -> bool:
        return self.only in name

    def workload(self, name: str) -> str:
        """The path of a workload, which is written on first use."""
        return str(workloads.ensure(self.folder, name))

    def race(
        self, jobs: dict[str, Job], rounds: int = 3, patience: float = 10, *, shared: bool = False
    ) -> dict[str, Timing]:
        """Each job's best time. In a round, each runs once, or repeatedly for 0.7 s. After `patience` s it sits out.

        With `shared`, the jobs of one environment share a process, and their rounds are shorter.
        """
        timings: dict[str, list[Timing]] = {name: [] for name in jobs}
        homes = {name: job.peer if shared else name for name, job in jobs.items()}
        with ExitStack() as stack:
            one_each = {homes[name]: job for name, job in jobs.items()}
            workers = {home: stack.enter_context(self._worker(job)) for home, job in one_each.items()}
            for _ in range(rounds):
                for name, job in jobs.items():
                    # A first run may include compiling or importing, so it is the only one only if it is very long.
                    seconds = [timing.seconds for timing in timings[name]]
                    if sum(seconds[1:]) < patience and not (job.peer and sum(seconds[:1]) > 15):
                        timings[name].append(self._time(workers[homes[name]], job))
                        until = time.monotonic() + (0.25 if shared else 0.7) - timings[name][-1].seconds
                        while time.monotonic() < until:
                            timings[name].append(self._time(workers[homes[name]], job))
        return {name: min(runs) for name, runs in timings.items()}

    def row(self, name: str, cells: dict[str, tuple[Job, Job]], scale: float = 1, start_up: float = 0) -> list[Figure]:
        """A row of a grid: in each column, our speed over a peer's, which does one part in `scale` of the work.

        Against the command, which is a whole process, the peer's `start_up` counts too.
        """
        jobs = {repr(job): job for pair in cells.values() for job in pair}
        timings = self.race(jobs, patience=2.5, shared=True)
        figures = []
        for column, (our_job, peer_job) in cells.items():
            own = timings[repr(our_job)].seconds
            other = timings[repr(peer_job)].seconds * scale + start_up * (column == COMMAND)
            figures.append(Figure(name, other / own, "x", duration(own), floor=2, column=column))
        return figures

    def start_up(self, job: Job) -> float:
        """How much longer a new process takes over a job than a warm one."""
        began = time.perf_counter()
        with self._worker(job) as worker:
            self._time(worker, job)
            cold = time.perf_counter() - began
            return cold - self._time(worker, job).seconds

    def speedup(self, name: str, our_job: Job, peers: dict[str, Job], floor: float = 2) -> list[Figure]:
        """Our speed over the fastest peer's."""
        if not self.wants(name):
            return []
        timings = self.race({"ours": our_job, **peers})
        fastest = min(timings[label].seconds for label in peers)
        detail = ", ".join(f"{label} {duration(timing.seconds)}" for label, timing in timings.items())
        return [Figure(name, fastest / timings["ours"].seconds, "x", detail, floor=floor)]

    def median_speedups(self, contests: Iterable[Contest], rounds: int = 5) -> Iterator[Figure]:
        """In each round we and the peers run once, in turn. A figure is the median of the rounds' ratios.

        A first round only warms up. A peer that takes half as long again as another in it runs no more.
        """
        with self._worker(ours("")) as home, self._worker(peer("")) as away:
            for name, job, peers, floor in contests:
                self._time(home, job)
                first = {label: self._time(away, other).seconds for label, other in peers.items()}
                rivals = [label for label in peers if first[label] < 1.5 * min(first.values())]
                times: dict[str, list[float]] = {label: [] for label in ("ours", *rivals)}
                for _ in range(rounds):
                    times["ours"].append(self._time(home, job).seconds)
                    for label in rivals:
                        times[label].append(self._time(away, peers[label]).seconds)
                ratios = [min(others) / own for own, *others in zip(*times.values(), strict=True)]
                medians = ", ".join(f"{label} {duration(statistics.median(each))}" for label, each in times.items())
                detail = f"{medians}; rounds from {min(ratios):.1f}x to {max(ratios):.1f}x"
                yield Figure(name, statistics.median(ratios), "x", detail, floor=floor)

    def share(
        self, name: str, job: Job, whole: Job, ceiling: float | None = None, *, shared: bool = False
    ) -> list[Figure]:
        """One job's time as a multiple of another's."""
        if not self.wants(name):
            return []
        part, base = self.race({"part": job, "whole": whole}, shared=shared).values()
        detail = f"{duration(part.seconds)} against {duration(base.seconds)}"
        return [Figure(name, part.seconds / base.seconds, "of the time", detail, ceiling=ceiling)]

    def peak_memory(self, name: str, code: str, ceiling: float | None = None) -> list[Figure]:
        """The peak resident memory of a fresh process that runs `code`. Linux only."""
        if not self.wants(name):
            return []
        self.scratch.mkdir(exist_ok=True)
        report = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        output = subprocess.run(
            [sys.executable, "-c", code + report], env=ENVIRONMENT, check=True, stdout=subprocess.PIPE
        )
        return [Figure(name, int(output.stdout.split()[-1]) * 1024 / 1e6, "MB", ceiling=ceiling)]

    def _worker(self, job: Job) -> subprocess.Popen[str]:
        command = [self.peer_python if job.peer else sys.executable, "-P", "-m", "benchmarks.worker"]
        environment = ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, [job.package, str(ROOT)]))}
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def _time(self, worker: subprocess.Popen[str], job: Job) -> Timing:
        assert worker.stdin and worker.stdout
        print(json.dumps([job.function, job.arguments, str(self.scratch)], default=str), file=worker.stdin, flush=True)
        reply = worker.stdout.readline()
        if not reply:
            raise RuntimeError(f"{job.function} failed")
        return Timing(*json.loads(reply))
