"""Read several files side by side, a chunk from each in turn. The order depends on the files alone, not on threads."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import count

import pyarrow as pa

from tfr_arrow.errors import TFRecordError
from tfr_arrow.payloads.decoder import Columns
from tfr_arrow.plans.progress import reporting
from tfr_arrow.plans.scan import ScanPlan
from tfr_arrow.plans.shares import Share, plan_of

LANES = 4


def lanes_of(shares: Sequence[Share]) -> list[list[Share]]:
    """Deal the shares into lanes that end at about the same time."""
    lanes: list[list[Share]] = [[] for _ in shares[:LANES]]
    sizes = [0] * len(lanes)
    for share in shares:
        shortest = sizes.index(min(sizes))
        lanes[shortest].append(share)
        sizes[shortest] += share.split.stop - share.split.start + 1
    return lanes


def interleaved(
    plan: ScanPlan, lanes: Sequence[Sequence[Share]], columns: Columns
) -> Generator[pa.RecordBatch, None, None]:
    options = plan.source.options
    threads = options.threads if len(lanes) < 2 else min(options.workers, max(2, options.workers // len(lanes)))
    total = sum(share.split.stop - share.split.start for lane in lanes for share in lane)
    done: dict[int, int] = {}
    problems = count(1)

    # Each lane has a pass of its own, but the user has one bar and one allowance of problems.
    def on_progress(report: Callable[[int, int], object], run: int, run_done: int, run_total: int) -> None:
        done[run] = run_done
        report(sum(done.values()), total)

    def on_problem(problem: TFRecordError) -> None:
        if options.max_errors is not None and next(problems) > options.max_errors:
            problem.reason += f" (more problems than max_errors={options.max_errors})"
            raise problem
        options.on_problem(problem)

    def batches(lane: Sequence[Share], report: Callable[[int, int], object]) -> Generator[pa.RecordBatch, None, None]:
        # A pass numbers its rows on from its first, which holds only within a share.
        for run in [lane] if options.row_index_name is None else [[share] for share in lane]:
            progress = options.progress and partial(on_progress, report, run[0].split.file.number)
            own = plan.with_options(threads=threads, progress=progress, on_problem=on_problem)
            yield from plan_of(own, run).batches(columns)

    with reporting(options.progress) as report, ExitStack() as stack:
        turns = deque(stack.enter_context(closing(batches(lane, report))) for lane in lanes if lane)
        while turns:
            lane = turns.popleft()
            if (batch := next(lane, None)) is not None:
                turns.append(lane)
                yield batch
