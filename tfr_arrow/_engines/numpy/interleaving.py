"""Read several files side by side, a chunk from each in turn. The order depends on the files alone, not on threads."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TypeVar

from tfr_arrow._core.passes import Pass, check_claims
from tfr_arrow._core.run import Run
from tfr_arrow._scan.dividing.selections import Share, plan_of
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


def interleaved(
    plan: ScanPlan, lanes: Lanes, read: Callable[[Pass, int], Generator[Item, None, None]]
) -> Generator[Item, None, None]:
    """An item of `read(a lane's pass, its first row's number)` from each lane in turn."""
    options = plan.source.options
    threads = options.threads if len(lanes) < 2 else min(options.workers, max(2, options.workers // len(lanes)))
    total = sum(share.split.stop - share.split.start for lane in lanes for share in lane)
    counts: Counter[int] = Counter()
    run = plan.source.run or Run(options)
    unclaimed = replace(plan, source=replace(plan.source, claims=(), run=run)).with_options(threads=threads)

    def items(lane: Sequence[Share]) -> Generator[Item, None, None]:
        # A pass numbers its rows on from its first, which holds only within a share.
        for shares in [lane] if options.row_index_name is None else [[share] for share in lane]:
            own = plan_of(unclaimed, shares)
            scan_pass = own.scan_pass(None, None, None)
            yield from read(scan_pass, own.first_row)
            counts.update(scan_pass.counts)

    with run.showing_progress(total), ExitStack() as stack:
        turns = deque(stack.enter_context(closing(items(lane))) for lane in lanes if lane)
        while turns:
            lane = turns.popleft()
            if (item := next(lane, None)) is not None:
                turns.append(lane)
                yield item
    check_claims(plan.source, [share.split for lane in lanes for share in lane if not share.sieve], counts)
