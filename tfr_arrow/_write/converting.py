"""A conversion in one process: find the output of each split, lock them all, then write and publish them."""

import os
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any, NamedTuple

from tfr_arrow._core.formats import Format
from tfr_arrow._core.options import ReadOptions, WriteOptions
from tfr_arrow._core.outputs import Output
from tfr_arrow._scan.exact import with_exact_plan
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.destinations import destination
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow._write.plan import holding, output_at, publish
from tfr_arrow._write.projection import Projection
from tfr_arrow._write.scans import columns_to_decode, write_scan
from tfr_arrow._write.subsets import Subset

SPLIT = "{split}"


class Targets(NamedTuple):
    """An output for each split, or just one if there are no splits or if they all form one set of files."""

    outputs: list[Output]
    is_one_set: bool

    @classmethod
    def of(
        cls, format: Format, dest: str | os.PathLike[str], splits: Collection[str], options: WriteOptions
    ) -> "Targets":
        path = os.fspath(dest)
        has_place = bool(splits) and SPLIT in path
        paths = [path.replace(SPLIT, name) for name in splits] if has_place else [dest]
        outputs = [output_at(format, destination(each, options.filesystem), options) for each in paths]
        is_one_set = bool(splits) and not has_place
        if is_one_set and not outputs[0].split_column:
            raise ValueError(
                f"with splits, the destination needs a place for each one's name, as in '{SPLIT}.tfrecord'"
            )
        if is_one_set and options.partition_by:
            raise ValueError(f"{format.title} takes its splits from splits or from partition_by, not from both")
        return cls(outputs, is_one_set)


def convert_in_turn(
    source: Any, reading: ReadOptions, targets: Targets, projection: Projection, condition: Any, subset: Subset
) -> WriteResult:
    # The lock comes first because taking it finishes an interrupted write, whose files may be the source too.
    with ExitStack() as stack:
        held = [stack.enter_context(holding(output)) for output in targets.outputs]
        opened = open_source(source, reading)
        if not subset.splits and targets.outputs[0].split_column:
            output, outputs, sink = held[0]
            column = next((key for key in ("tfds_split", "split") if key in opened.partitions.types), None)
            held = [(output := output.with_splits(column, reading.split), outputs, sink)]
            projection = projection.keeping(output.options.partition_by)
        for output, outputs, _ in held:
            outputs.keep_out_of(opened.files, output.likely_names)
            if len(held) > 1:  # No one split is all of the source, so none may take its place.
                outputs.refuse_own_input(output.likely_names)

        def write(plan: ScanPlan) -> WriteResult:
            for _, outputs, _ in held:
                outputs.discard()
            sinks = [(output, sink) for output, _, sink in held]
            parts = write_scan(sinks, plan, projection, condition, subset, is_one_set=targets.is_one_set)
            results = [publish(output, outputs, own) for (output, outputs, _), own in zip(held, parts, strict=True)]
            return WriteResult([path for each in results for path in each.files], sum(each.rows for each in results))

        return with_exact_plan(opened, columns_to_decode(held[0][0], opened, projection, subset), condition, write)
