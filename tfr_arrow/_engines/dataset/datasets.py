"""The Dataset. The reading methods that it inherits all go through `scanner`."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, Unpack

import pyarrow.dataset as ds

from tfr_arrow._core.options import ReadKeywords, ReadOptions, public, require_at_least
from tfr_arrow._core.records import Split
from tfr_arrow._engines.dataset.fragments import RecordFragment
from tfr_arrow._engines.dataset.native import native_dataset
from tfr_arrow._engines.dataset.scanner import RecordScanner, both
from tfr_arrow._scan.dividing.parts import Parts
from tfr_arrow._scan.filters.arrow import ArrowFilter
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan, as_columns

# Each fragment costs a search for its two ends, and a slow start.
FRAGMENT_BYTES, NATIVE_FRAGMENT_BYTES = 128 << 20, 64 << 20


@public
def dataset(
    source: Any,
    *,
    columns: Sequence[str] | None = None,
    fragment_bytes: int = FRAGMENT_BYTES,
    **options: Unpack[ReadKeywords],
) -> "RecordDataset":
    """A `pyarrow.dataset.Dataset` over a source, for pyarrow, DuckDB, Polars and DataFusion to query in place.

    A plain file of more than `fragment_bytes` is several fragments. The schema comes from a sample of
    `infer_schema_bytes`; a later record that does not fit it is a `SchemaError`. With `columns`, only those
    exist, and other features are no concern. `options` are the fields of `ReadOptions`.
    """
    require_at_least(1, "fragment_bytes", fragment_bytes)
    plan = ScanPlan.for_engine(open_source(source, ReadOptions(**options)), as_columns(columns))
    return RecordDataset(Parts(plan, fragment_bytes))


class RecordDataset(ds.UnionDataset):
    """Made by `tfr_arrow.dataset`. A union is the one kind of Dataset that can stand in front of a real one."""

    _filter = None

    def __init__(self, parts: Parts) -> None:
        # The native view decodes a whole part before it gives a row, so its own are kept small.
        super().__init__(parts.plan.schema, [native_dataset(Parts(parts.plan, min(parts.size, NATIVE_FRAGMENT_BYTES)))])
        self._parts = parts

    @property
    def files(self) -> list[str]:
        return [file.path for file in self._parts.plan.source.files]

    def scanner(self, columns: Any = None, filter: Any = None, *settings: Any, **named: Any) -> RecordScanner:
        """As `Dataset.scanner`. Only the columns and rows that are asked for are decoded."""
        return RecordScanner(self._parts, RecordFragment, columns, both(self._filter, filter), *settings, **named)

    def get_fragments(self, filter: Any = None) -> Iterator[RecordFragment]:
        """The fragments that their folders do not rule out. Those of a filtered dataset are filtered too."""
        condition = both(self._filter, filter)
        plans = self._parts.plans(None if condition is None else ArrowFilter.bound(condition, self.schema))
        # DataFusion makes a partition of each fragment, and cannot sort or join when it has none.
        first = next(plans, None) or self._parts.plan.narrowed([Split(self._parts.plan.source.files[0], 0, 0)])
        return (RecordFragment(plan, self._filter) for plan in chain([first], plans))

    def filter(self, expression: Any) -> "RecordDataset":
        """As `Dataset.filter`."""
        filtered = super().filter(expression)
        filtered._parts, filtered._filter = self._parts, both(self._filter, expression)
        return filtered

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


def _restored(plan: ScanPlan, fragment_bytes: int, condition: Any) -> RecordDataset:
    whole = RecordDataset(Parts(plan, fragment_bytes))
    return whole if condition is None else whole.filter(condition)
