"""A dataset's fragments. They do not subclass pyarrow's, since its C++ code would crash on one written in Python."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from tfr_arrow._core.decoder import RowFilter
from tfr_arrow._engines.dataset.native import native_dataset, partition_expression
from tfr_arrow._engines.dataset.scanner import RecordScanner
from tfr_arrow._scan.dividing.parts import Parts
from tfr_arrow._scan.filters.conditions import with_condition
from tfr_arrow._scan.plan import ScanPlan


@dataclass(frozen=True, eq=False, repr=False)
class RecordFragment:
    """Made by a dataset's `get_fragments`. It has the methods of `pyarrow.dataset.Fragment`.

    A fragment is a whole file, or the records that begin within a range of its bytes.
    """

    _plan: ScanPlan
    _filter: RowFilter | None = None

    @property
    def path(self) -> str:
        return self._plan.splits[0].file.path

    @property
    def byte_range(self) -> tuple[int, int]:
        _, start, stop = self._plan.splits[0]
        return start, stop

    @property
    def physical_schema(self) -> pa.Schema:
        return self._plan.schema

    @property
    def partition_expression(self) -> ds.Expression:
        return partition_expression(self._plan, self._plan.splits[0].file)

    def scanner(
        self, schema: pa.Schema | None = None, columns: Any = None, filter: Any = None, *settings: Any, **named: Any
    ) -> RecordScanner | ds.Scanner:
        if schema is None or schema == self.physical_schema:
            return RecordScanner(self._parts, {}, RecordFragment, self._filter, columns, filter, *settings, **named)
        if isinstance(filter, ds.Expression):  # Arrow binds it to the other schema.
            return self.to_native().scanner(schema, columns, filter, *settings, **named)
        filtered = RecordFragment(self._plan, with_condition(self._filter, filter, self.physical_schema))
        return filtered.to_native().scanner(schema, columns, None, *settings, **named)

    def to_batches(self, *arguments: Any, **named: Any) -> Iterator[pa.RecordBatch]:
        return self.scanner(*arguments, **named).to_batches()

    def to_table(self, *arguments: Any, **named: Any) -> pa.Table:
        return self.scanner(*arguments, **named).to_table()

    def take(self, indices: Any, *arguments: Any, **named: Any) -> pa.Table:
        return self.scanner(None, *arguments, **named).take(indices)

    def head(self, num_rows: int, *arguments: Any, **named: Any) -> pa.Table:
        return self.scanner(None, *arguments, **named).head(num_rows)

    def count_rows(self, *arguments: Any, **named: Any) -> int:
        return self.scanner(None, None, *arguments, **named).count_rows()

    def to_native(self) -> ds.FileFragment:
        """A true `pyarrow.dataset.Fragment` with the same rows, which decodes every column."""
        return next(native_dataset(self._parts, self._filter).get_fragments())

    def __repr__(self) -> str:
        return f"<RecordFragment path={self.path!r} byte_range={self.byte_range}>"

    @property
    def _parts(self) -> Parts:
        return Parts(self._plan, max(self._plan.splits[0].file.size, 1))
