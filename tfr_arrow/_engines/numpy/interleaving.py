"""Read several files side by side, a chunk from each in turn. The order depends on the files alone, not on threads."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TypeVar

from tfr_arrow.errors import TFRecordError
from tfr_arrow._scan.dividing.selections import Share, plan_of
from tfr_arrow._core.passes import Pass, refuse_past_max_errors
from tfr_arrow._core.run import Reporter, reporting
from tfr_arrow._scan.plan import ScanPlan

Item = TypeVar("Item")
Lanes = Sequence[Sequence[Share]]

LANES = 4


def lanes_of(shares: Sequence[Share]) -> Lanes:
    """Deal the shares into lanes that end at about the same time."""
    lanes: list[list[Share]] = [[] for _ in shares[:LANES]]
    sizes = [0] * len(lanes)
    for share in shares:
        shortest = sizes.index(min(sizes))
        lanes[shortest].append(share)
        sizes[shortest] += share.split.stop - share.split.start + 1
    return lanes


def with_one_allowance(plan: ScanPlan) -> ScanPlan:
    """A plan whose passes all count towards the same `max_errors`."""
    options, problems = plan.source.options, count(1)

    def on_problem(problem: TFRecordError) -> None:
        refuse_past_max_errors(problem, next(problems), options)
        options.on_problem(problem)

    return plan.with_options(on_problem=on_problem)


def interleaved(
    plan: ScanPlan, lanes: Lanes, read: Callable[[Pass, int], Generator[Item, None, None]]
) -> Generator[Item, None, None]:
    """An item of `read(a lane's pass, its first row's number)` from each lane in turn."""
    options = plan.source.options
    threads = options.threads if len(lanes) < 2 else min(options.workers, max(2, options.workers // len(lanes)))
    total = sum(share.split.stop - share.split.start for lane in lanes for share in lane)
    done: dict[int, int] = {}
    counts: Counter[int] = Counter()
    unclaimed = replace(plan, source=replace(plan.source, claims=()))

    def on_progress(report: Reporter, run: int, run_done: int, run_total: int) -> None:
        done[run] = run_done
        report(sum(done.values()), total)

    def items(lane: Sequence[Share], report: Reporter) -> Generator[Item, None, None]:
        # A pass numbers its rows on from its first, which holds only within a share.
        for run in [lane] if options.row_index_name is None else [[share] for share in lane]:
            progress = options.progress and partial(on_progress, report, run[0].split.file.number)
            own = plan_of(unclaimed.with_options(threads=threads, progress=progress), run)
            scan_pass = own.scan_pass(None, None, None)
            yield from read(scan_pass, own.first_row)
            counts.update(scan_pass.counts)

    with reporting(options.progress) as report, ExitStack() as stack:
        turns = deque(stack.enter_context(closing(items(lane, report))) for lane in lanes if lane)
        while turns:
            lane = turns.popleft()
            if (item := next(lane, None)) is not None:
                turns.append(lane)
                yield item
    Pass(plan.source).check_claims([share.split for lane in lanes for share in lane if not share.sieve], counts)
