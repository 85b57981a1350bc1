"""The Dataset. Its reading methods all go through `scanner`, since pyarrow's own take only pyarrow filters."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from tfr_arrow._core.decoder import RowFilter
from tfr_arrow._core.records import Split
from tfr_arrow._engines.dataset.fragments import RecordFragment
from tfr_arrow._engines.dataset.native import native_dataset
from tfr_arrow._engines.dataset.scanner import RecordScanner
from tfr_arrow._scan.dividing.parts import Parts
from tfr_arrow._scan.filters.conditions import Filter, with_condition
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._scan.rows.reading import RowReader

# The native view decodes a whole fragment before it gives a row, so its fragments are smaller.
NATIVE_FRAGMENT_BYTES = 64 << 20


# UnionDataset is the only kind of Dataset whose subclass can wrap a real dataset, which Arrow's C++ code needs.
class RecordDataset(ds.UnionDataset):
    """Made by `dataset`. It is a `pyarrow.dataset.Dataset`, with all of that class's methods."""

    def __init__(self, parts: Parts, row_filter: RowFilter | None = None) -> None:
        native = native_dataset(Parts(parts.plan, min(parts.size, NATIVE_FRAGMENT_BYTES)), row_filter)
        super().__init__(parts.plan.schema, [native])
        self._parts, self._filter = parts, row_filter
        self._row_readers: dict[Any, RowReader] = {}

    @property
    def files(self) -> list[str]:
        return [file.path for file in self._parts.plan.source.files]

    def scanner(self, columns: Any = None, filter: Any = None, *settings: Any, **named: Any) -> RecordScanner:
        """As `Dataset.scanner`. Only the columns and rows that are asked for are decoded."""
        return RecordScanner(
            self._parts, self._row_readers, RecordFragment, self._filter, columns, filter, *settings, **named
        )

    def to_batches(self, *arguments: Any, **named: Any) -> Iterator[pa.RecordBatch]:
        return self.scanner(*arguments, **named).to_batches()

    def to_table(self, *arguments: Any, **named: Any) -> pa.Table:
        return self.scanner(*arguments, **named).to_table()

    def take(self, indices: Any, *arguments: Any, **named: Any) -> pa.Table:
        return self.scanner(*arguments, **named).take(indices)

    def head(self, num_rows: int, *arguments: Any, **named: Any) -> pa.Table:
        return self.scanner(*arguments, **named).head(num_rows)

    def count_rows(self, *arguments: Any, **named: Any) -> int:
        return self.scanner(None, *arguments, **named).count_rows()

    def get_fragments(self, filter: "Filter | None" = None) -> Iterator[RecordFragment]:
        """The fragments whose `key=value` folders may meet `filter`. They keep the dataset's own filter, if any."""
        plans = self._parts.plans(with_condition(self._filter, filter, self.schema))
        # DataFusion makes a partition of each fragment, and cannot sort or join when it has none.
        first = next(plans, None) or self._parts.plan.narrowed([Split(self._parts.plan.source.files[0], 0, 0)])
        return (RecordFragment(plan, self._filter) for plan in chain([first], plans))

    def filter(self, expression: Filter) -> "RecordDataset":
        """As `Dataset.filter`, for a pyarrow expression, a Polars expression or SQL text."""
        return RecordDataset(self._parts, with_condition(self._filter, expression, self.schema))

    def sort_by(self, sorting: Any, **options: Any) -> ds.InMemoryDataset:
        """As `Dataset.sort_by`."""
        return ds.InMemoryDataset(self.to_table()).sort_by(sorting, **options)

    def join_asof(self, right_dataset: Any, *arguments: Any, **named: Any) -> ds.InMemoryDataset:
        """As `Dataset.join_asof`. It needs rows in order, and Arrow's own scan gives each file's as they come."""
        right = (
            ds.InMemoryDataset(right_dataset.to_table()) if isinstance(right_dataset, RecordDataset) else right_dataset
        )
        return ds.InMemoryDataset(self.to_table()).join_asof(right, *arguments, **named)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.scanner().__arrow_c_stream__(requested_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._parts.plan, self._parts.size, self._filter)


def _restored(plan: ScanPlan, fragment_bytes: int, row_filter: RowFilter | None) -> RecordDataset:
    return RecordDataset(Parts(plan, fragment_bytes), row_filter)
