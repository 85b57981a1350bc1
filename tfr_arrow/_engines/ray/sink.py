"""A folder of TFRecord parts as a Ray Data sink. Tasks write hidden files, and the driver publishes them."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
from ray.data import Datasink
from ray.data.block import BlockAccessor

from tfr_arrow._core.outputs import Output, Sink
from tfr_arrow._engines.tables import with_nan_in_lists
from tfr_arrow._payloads.example.agreement import check_agreement
from tfr_arrow._payloads.origins import writes_raw
from tfr_arrow._storage.outputs import OutputSet
from tfr_arrow._storage.resumable import FinishedPart
from tfr_arrow._write.plan import write_batches
from tfr_arrow._write.tasks import finished


class _Written(NamedTuple):
    task: int
    parts: list[FinishedPart]
    schemas: list[pa.Schema]


class TFRecordDatasink(Datasink):
    """Once the write has ended, `parts` has those of each task's last attempt, in the tasks' order."""

    def __init__(self, output: Output, outputs: OutputSet) -> None:
        self.output = output
        self.outputs = outputs
        self.parts: list[FinishedPart] = []

    def write(self, blocks: Iterable[Any], ctx: Any) -> _Written:
        written = _Written(ctx.task_idx, [], [])
        tables = (_table_of(block) for block in blocks if len(block))
        # Ray lets a dataset's blocks differ, as when a column is all null in one.
        for schema, run in groupby(tables, lambda table: table.schema):
            written.parts.extend(self._parts(schema, (batch for table in run for batch in table.to_batches())))
            written.schemas.append(schema)
        return written

    def on_write_complete(self, write_result: Any) -> None:
        tasks: list[_Written] = sorted(write_result.write_returns, key=lambda written: written.task)
        schemas, options = [schema for written in tasks for schema in written.schemas], self.output.options
        if not all(writes_raw(schema, options) for schema in schemas):
            check_agreement(schemas, options.feature_lists, options.plain)
        self.parts = [part for written in tasks for part in written.parts] or self._parts(pa.schema([]), [])

    def _parts(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> list[FinishedPart]:
        store = self.outputs.store
        return finished(store, write_batches(self.output, schema, batches, Sink(store, self.outputs.temporary, 1)))


def _table_of(block: Any) -> pa.Table:
    table = BlockAccessor.for_block(block).to_arrow()
    return table if isinstance(block, pa.Table) else with_nan_in_lists(table, block)
