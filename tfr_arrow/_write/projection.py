"""Which of a source's columns a conversion writes, and under what names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tfr_arrow._core.decoder import Columns
from tfr_arrow._scan.decoding import SampleMisled
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow.errors import SchemaError, unknown_column


@dataclass(frozen=True)
class Projection:
    """`columns` and `exclude` hold the source's names, and `rename` maps those to the output's."""

    columns: Columns = None
    exclude: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.rename, Mapping) or not all(isinstance(new, str) for new in self.rename.values()):
            raise TypeError(f"rename must map old names to new ones, as {{'old': 'new'}} does, not {self.rename!r}")
        for name in self.rename:
            if name in self.exclude or (self.columns is not None and name not in self.columns):
                raise ValueError(f"rename names {name!r}, which columns or exclude leaves out; they take the old names")

    @property
    def keeps_all(self) -> bool:
        return self.columns is None and not self.exclude and not self.rename

    def keeping(self, names: tuple[str, ...]) -> "Projection":
        """The same, with these columns too."""
        columns = None if self.columns is None else tuple(dict.fromkeys([*self.columns, *names]))
        return replace(self, columns=columns, exclude=tuple(name for name in self.exclude if name not in names))

    def to_read(self, plan: ScanPlan) -> Columns:
        """The columns to decode. Until the schema is exact that may be all, so that a late feature is noticed."""
        if not self.exclude and not self.rename:
            return self.columns
        names = plan.schema_of(self.columns).names
        for name in (*(self.exclude if self.columns is None else ()), *self.rename):
            if name not in names:
                raise unknown_column(name, names) if plan.exact else SampleMisled(f"{name!r} may come later")
        if self.columns is None and not plan.exact:
            return None
        return tuple(name for name in names if name not in self.exclude)

    def schema(self, read: pa.Schema) -> tuple[list[str], pa.Schema]:
        """The columns that are kept of those read, and the output's schema."""
        kept = [name for name in read.names if name not in self.exclude]
        if self.exclude and not kept:
            raise SchemaError("exclude leaves no column to write")
        fields: dict[str, pa.Field] = {}
        for name in kept:
            new = self.rename.get(name, name)
            if new in fields:
                raise SchemaError(f"rename would give two columns the name {new!r}; exclude one, or rename it too")
            fields[new] = read.field(name).with_name(new)
        return kept, pa.schema(fields.values(), read.metadata)
