"""Write a TensorBoard log again, with only the summary values that pass a filter.

An event file holds one run, in order, and begins with its version. Events that hold no values, such as graphs, stay.
"""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np

from tfr_arrow._core.decoder import RowFilter
from tfr_arrow._core.outputs import Output, Part, Sink
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Rows, Split
from tfr_arrow._payloads.events.decoder import RUN, Events
from tfr_arrow._payloads.events.messages import metadata_in, with_only
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._payloads.nested import filled_rows
from tfr_arrow._scan.extras import Extras
from tfr_arrow._scan.opening.event_logs import FIRST_EVENT
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._write.arranging import Block, write_blocks
from tfr_arrow.errors import SchemaError

VERSION_EVENT = b"\x1a\x0dbrain.Event:2"
AS_EXAMPLES = "or name the columns (--columns) to write its rows as Examples"


def write_log(plan: ScanPlan, row_filter: RowFilter | None, output: Output, sink: Sink) -> list[Part]:
    options = output.options
    is_rearranged = options.shuffle is not None or options.partition_by or options.shards or options.max_rows_per_file
    if is_rearranged or plan.only is not None:
        raise _not_one_file()
    source, log = plan.source, _FilteredLog()
    scan_pass = Pass(source, _splits_of_one_run(plan, row_filter))
    needed = row_filter.columns if row_filter else ()
    extras = Extras.of(source, source.decoder.schema(needed), needed)

    def judge(rows: Rows) -> Outcome:
        located = source.decoder.locate(rows, needed)
        batch = extras.added_to(source.decoder.build(located, needed), located.each_row)
        passing = row_filter.passing(batch) if row_filter else np.arange(len(batch))
        return Outcome(len(passing), (located.work, passing), problems=located.problems)

    def chunks() -> Generator[Block, None, None]:
        with closing(scan_pass.run(judge)) as outcomes:
            for outcome in outcomes:
                yield from (Block(records.to_batch()) for records in log.records(*outcome.value))
        if not log.has_begun:
            yield Block(Framed.of_payload(VERSION_EVENT).to_batch())

    first, *others = write_blocks(chunks(), output.copier(b"", sink), output, sink)
    if others:
        raise _not_one_file()
    return [replace(first, rows=log.rows)]


def _not_one_file() -> SchemaError:
    return SchemaError(
        "a TensorBoard log is one file of events in order, so it cannot be shuffled, sharded, partitioned or written "
        f"in parts; write it to one file with none of those options, {AS_EXAMPLES}"
    )


def _splits_of_one_run(plan: ScanPlan, row_filter: RowFilter | None) -> list[Split]:
    splits = plan.pruned(plan.splits, row_filter)
    runs = {split.file.partition[RUN] for split in splits}
    if len(runs) > 1:
        runs = set()
        with closing(plan.batches((RUN,), row_filter)) as batches:
            for batch in batches:
                runs.update(batch[RUN].unique().to_pylist())
                if len(runs) > 1:
                    one, other, *_ = sorted(runs)
                    raise SchemaError(
                        f"column 'run' has the values {one!r} and {other!r}, but a TensorBoard log holds one run; "
                        f"convert each by its folder or with a filter on 'run', {AS_EXAMPLES}"
                    )
    return [split for split in splits if split.file.partition[RUN] in runs]


class _FilteredLog:
    """Takes a run's chunks in order.

    Some writers name a tag's plugin on its first value only. If that is left out, the first that stays must name it.
    """

    def __init__(self) -> None:
        self.rows = 0
        self.has_begun = False
        self._metadata_left_out: dict[str, bytes] = {}
        self._written_tags: set[str] = set()

    def records(self, events: Events, passing: np.ndarray) -> Generator[Framed, None, None]:
        records, event_of = events.records, events.event_of_value
        starts = np.searchsorted(event_of, np.arange(len(records) + 1))
        kept_starts = np.searchsorted(passing, starts)
        counts, kept_counts = np.diff(starts), np.diff(kept_starts)
        added = self._metadata_to_add(events, passing, starts)
        is_edited = (kept_counts > 0) & (kept_counts < counts)
        is_edited[event_of[list(added)]] = True
        written = np.flatnonzero((kept_counts > 0) | (counts == 0))
        if len(written) and not self.has_begun:
            self.has_begun = True
            if not FIRST_EVENT.match(records.payload(written[0])):
                yield Framed.of_payload(VERSION_EVENT)
        self.rows += len(passing)
        copies = Framed.of_spans(records.data, records.starts[written], records.ends[written], frame=True)
        done = 0
        for position in np.flatnonzero(is_edited[written]).tolist():
            event = written[position]
            rows = passing[kept_starts[event] : kept_starts[event + 1]].tolist()
            kept = {row - int(starts[event]): added.get(row, b"") for row in rows}
            yield copies.slice(done, position)
            yield Framed.of_payload(with_only(records.payload(event), kept))
            done = position + 1
        yield copies.slice(done, len(copies))

    def _metadata_to_add(self, events: Events, passing: np.ndarray, starts: np.ndarray) -> dict[int, bytes]:
        firsts = {tag: row for tag, row in events.first_of_each_tag(passing).items() if tag not in self._written_tags}
        for tag, row in events.first_of_each_tag(filled_rows(events.plugins)).items():
            is_left_out = tag not in self._written_tags and row < firsts.get(tag, len(events.values))
            if is_left_out and tag not in self._metadata_left_out:
                event = events.event_of_value[row]
                self._metadata_left_out[tag] = metadata_in(events.records.payload(event), row - int(starts[event]))
        self._written_tags.update(firsts)
        unnamed = ((tag, row) for tag, row in firsts.items() if not events.plugins[row].as_py())
        return {row: self._metadata_left_out[tag] for tag, row in unnamed if tag in self._metadata_left_out}
