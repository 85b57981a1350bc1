"""Time contenders side by side. Each runs in a warm process, and they take turns, so that noise hits all alike."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import workloads

ROOT = Path(__file__).parent.parent
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")},
    "PYTHONPATH": str(ROOT),
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # These keep the cloud clients on loopback.
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}
# To keep a whole run short, a contest ends after its fewest rounds if they took long enough.
ROUNDS, FEWEST_ROUNDS, ENOUGH_SECONDS = 11, 3, 9


class Process(NamedTuple):
    """A worker process. `package` is a folder with another version of tfr_arrow for it to import."""

    name: str
    package: str = ""


OURS, PEERS = Process("ours"), Process("peers")


class Job(NamedTuple):
    """`function` is "module:name" in benchmarks/contenders. A slow peer does only a `share` of the work."""

    function: str
    arguments: tuple[Any, ...]
    process: Process
    share: float = 1


def ours(function: str, *arguments: Any, share: float = 1) -> Job:
    return Job(function, arguments, OURS, share)


def peer(function: str, *arguments: Any, share: float = 1) -> Job:
    """A job for the peers' own Python environment, which has benchmarks/peers.txt."""
    return Job(function, arguments, PEERS, share)


def local_peer(function: str, *arguments: Any, share: float = 1) -> Job:
    """A job for a peer that is installed beside tfr_arrow. Each module of such jobs gets a process of its own."""
    return Job(function, arguments, Process(function.partition(":")[0]), share)


class Timing(NamedTuple):
    seconds: float
    bytes_written: float


class Contest(NamedTuple):
    """Our job against the fastest of the peers, if there are any. `note` gives more to say of each timing."""

    name: str
    job: Job
    peers: dict[str, Job]
    note: Callable[[Timing], str] | None = None


class Figure(NamedTuple):
    """A row of the page. `ratio` is the peer's time divided by ours."""

    name: str
    ours: str
    peer: str = ""
    theirs: str = ""
    ratio: float | None = None


def size_written(timing: Timing) -> str:
    return f"{timing.bytes_written / 1e6:.1f} MB"


@dataclass
class Bench:
    """Workloads are kept in `folder`. Jobs write to `scratch`, which is emptied before each run of one."""

    folder: Path
    scratch: Path
    peer_python: str
    only: str = ""
    rounds: int = ROUNDS

    def wants(self, name: str) -> bool:
        return self.only in name

    def made(self, name: str, write: Callable[[Path], object]) -> str:
        """The path of an input, which `write` makes on first use."""
        return str(workloads.ensure(self.folder / name, write))

    def workload(self, name: str) -> str:
        return str(workloads.path_of(self.folder, name))

    def part(self, name: str, share: float, files: int = 1) -> str:
        """The first records of a workload. It keeps the name, by which the peers look up its schema."""
        source = self.workload(name)
        return self.made(f"{share}_in_{files}/{name}", lambda path: workloads.write_part(source, share, files, path))

    def measure(self, contests: Iterable[Contest]) -> Iterator[Figure]:
        """The processes serve all the contests, since TensorFlow, Ray and Spark take long to start."""
        with ExitStack() as stack:
            worker = cache(lambda process: stack.enter_context(self._start(process)))
            for contest in contests:
                if self.wants(contest.name):
                    yield self._figure(contest, lambda job: self._time(worker(job.process), job, contest.name))  # noqa: B023

    def _figure(self, contest: Contest, run: Callable[[Job], Timing]) -> Figure:
        # The first round only warms up. A peer that takes twice as long in it as another peer runs no more.
        run(contest.job)
        first = {label: run(job).seconds for label, job in contest.peers.items()}
        rivals = [label for label in first if first[label] <= 2 * min(first.values())]
        jobs = [contest.job, *(contest.peers[label] for label in rivals)]
        rounds, start = [], time.monotonic()
        while len(rounds) < self.rounds:
            rounds.append([run(job) for job in jobs])
            if len(rounds) == FEWEST_ROUNDS and time.monotonic() - start > ENOUGH_SECONDS:
                break
        own, *others = map(statistics.median_low, zip(*rounds, strict=True))
        if not others:
            return Figure(contest.name, _described(own, contest.job, contest))
        other, label = min(zip(others, rivals, strict=True))
        times = _described(own, contest.job, contest), _described(other, contest.peers[label], contest)
        return Figure(contest.name, times[0], label, times[1], other.seconds / own.seconds)

    def _start(self, process: Process) -> subprocess.Popen[str]:
        command = [self.peer_python if process == PEERS else sys.executable, "-P", "-m", "benchmarks.worker"]
        environment = ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, [process.package, str(ROOT)]))}
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def _time(self, worker: subprocess.Popen[str], job: Job, contest: str) -> Timing:
        assert worker.stdin and worker.stdout
        request = json.dumps([contest, job.function, job.arguments, self.scratch], default=str)
        print(request, file=worker.stdin, flush=True)
        reply = worker.stdout.readline()
        if not reply:
            raise RuntimeError(f"{job.function} failed in {contest!r}")
        return Timing(*(amount / job.share for amount in json.loads(reply)))


def _described(timing: Timing, job: Job, contest: Contest) -> str:
    seconds = timing.seconds
    text = f"{seconds:,.{2 if seconds < 10 else 0}f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
    return text + " †" * (job.share < 1) + (f" ({contest.note(timing)})" if contest.note else "")
