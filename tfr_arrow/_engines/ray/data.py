"""A scan plan as a Ray Data source, and an output as its sink."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
from ray.data import Datasink, Datasource, ReadTask
from ray.data.block import BlockAccessor, BlockMetadata

from tfr_arrow._core.decoder import Columns, RowFilter
from tfr_arrow._core.outputs import Output
from tfr_arrow._engines.clusters import write_parts
from tfr_arrow._engines.tables import from_pandas
from tfr_arrow._payloads.example.encoder import check_agreement
from tfr_arrow._payloads.origins import writes_raw
from tfr_arrow._scan.dividing.tasks import Task, numbering_errors
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.outputs import OutputSet
from tfr_arrow._storage.resumable import FinishedPart
from tfr_arrow.errors import unknown_column

# Ray's count() asks for no columns, but Ray loses the rows of such a block. It hides a column that has this name.
STUB = "__bsp_stub"


class TFRecordDatasource(Datasource):
    """Ray copies it for each projection and filter that it pushes down, and asks each copy for tasks several times."""

    def __init__(self, plan: ScanPlan, tasks: Sequence[Task], columns: Columns) -> None:
        super().__init__()
        self._projection_map = None if columns is None else {name: name for name in columns}
        self._plan = plan
        self._parts = [(task.size, task.of(plan, plan.source.options.threads or 1)) for task in tasks]
        self._size = sum(task.size for task in tasks)
        self._splits = [split for task in tasks for split in task.splits]

    def supports_projection_pushdown(self) -> bool:
        return True

    def supports_predicate_pushdown(self) -> bool:
        return True

    def apply_projection(self, projection_map: dict[str, str] | None) -> "TFRecordDatasource":
        projected = super().apply_projection(projection_map)
        if projection_map is not None:
            # Ray's own merge would keep the earlier order, and ignore an unknown name.
            for name in projection_map.keys() - projected._projection_map.keys():
                raise unknown_column(name, self._projection_map or ())
            projected._projection_map = {name: name for name in projection_map}
        return projected

    def estimate_inmemory_data_size(self) -> int:
        return self._size

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        plan, predicate = self._plan, self.get_current_predicate()
        row_filter = plan.bound(None if predicate is None else predicate.to_pyarrow())
        columns = None if self._projection_map is None else tuple(self._projection_map)
        schema = plan.schema_of(columns)
        kept = {split.file.number for split in plan.pruned(self._splits, row_filter)}
        parts = [(size, part) for size, part in self._parts if any(split.file.number in kept for split in part.splits)]
        return [
            ReadTask(
                _Read(part, columns, row_filter, per_task_row_limit),
                BlockMetadata(
                    num_rows=None,
                    size_bytes=size,
                    exec_stats=None,
                    input_files=[file.path for file in part.source.files],
                ),
                schema,
            )
            for size, part in parts or [(0, plan.narrowed([]))]
        ]


@dataclass(frozen=True)
class _Read:
    plan: ScanPlan
    columns: Columns
    row_filter: RowFilter | None
    n_rows: int | None

    __name__ = "read_tfrecord"  # Ray's warnings name the function.

    def __call__(self) -> Iterator[pa.Table]:
        empty = True
        with numbering_errors(self.plan.source):
            for batch in self.plan.batches(self.columns, self.row_filter, self.n_rows):
                empty = False
                yield pa.Table.from_batches([batch]) if batch.num_columns else pa.table({STUB: pa.nulls(len(batch))})
        if empty:
            yield self.plan.schema_of(self.columns).empty_table()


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
            batches = (batch for table in run for batch in table.to_batches())
            written.parts.extend(write_parts(self.output, self.outputs, schema, batches))
            written.schemas.append(schema)
        return written

    def on_write_complete(self, write_result: Any) -> None:
        tasks: list[_Written] = sorted(write_result.write_returns, key=lambda written: written.task)
        schemas, options = [schema for written in tasks for schema in written.schemas], self.output.options
        if not all(writes_raw(schema, options) for schema in schemas):
            check_agreement(schemas, options.feature_lists, options.plain)
        parts = [part for written in tasks for part in written.parts]
        self.parts = parts or write_parts(self.output, self.outputs, pa.schema([]), [])


def _table_of(block: Any) -> pa.Table:
    if isinstance(block, pa.Table):
        return block
    return from_pandas(block, lambda frame: BlockAccessor.for_block(frame).to_arrow())
