"""A pyarrow expression as a row filter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import numbers_of


@dataclass(frozen=True)
class ArrowFilter:
    """`schema` has the columns that the expression reads."""

    expression: Any
    schema: pa.Schema

    @staticmethod
    def check(expression: Any) -> None:
        if not isinstance(expression, pc.Expression):
            kinds = "a pyarrow expression, a Polars expression or SQL text such as 'a > 1'"
            raise TypeError(f"filter must be {kinds}, not {expression!r}")

    @classmethod
    def bound(cls, expression: Any, schema: pa.Schema) -> "ArrowFilter":
        """Raises pyarrow's own error if the expression does not suit the schema."""
        row_filter = cls(expression, pa.schema(fields_used([expression], schema)))
        kind = empty_dataset(row_filter.schema).scanner(columns={"": expression}).projected_schema.types[0]
        if kind != pa.bool_():
            raise pa.ArrowTypeError(f"a filter must be true or false, but {expression} is {kind}")
        return row_filter

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.schema.names)

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        mask = evaluated({"": self.expression}, batch).column(0)
        return numbers_of(pc.indices_nonzero(mask)).view(np.int64) if len(batch) else np.arange(0)

    def possible(self, constants: pa.RecordBatch) -> np.ndarray:
        import pyarrow.dataset as ds
        from pyarrow.fs import LocalFileSystem

        if constants.num_columns == len(self.schema):
            return self.passing(constants.select(self.columns))
        # Arrow simplifies an expression by what is known only when it lists fragments. These files are never opened.
        rows = range(len(constants))
        known = [guarantee({name: constants[name][row] for name in constants.schema.names}) for row in rows]
        stand_ins = ds.FileSystemDataset.from_paths(
            list(map(str, rows)), self.schema, ds.IpcFileFormat(), LocalFileSystem(), known
        )
        return np.array(sorted(int(fragment.path) for fragment in stand_ins.get_fragments(self.expression)), np.int64)


def guarantee(values: Mapping[str, pa.Scalar]) -> Any:
    """The expression that says that columns have these values."""
    known = None
    for name, value in values.items():
        plain = value.value if isinstance(value, pa.DictionaryScalar) else value
        term = pc.field(name) == plain if value.is_valid else pc.field(name).is_null()
        known = term if known is None else known & term
    return pc.scalar(True) if known is None else known


def evaluated(expressions: Mapping[str, Any], batch: pa.RecordBatch) -> pa.Table:
    """The values of named expressions, computed on the calling thread."""
    from pyarrow import acero

    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(pa.Table.from_batches([batch])))
    options = acero.ProjectNodeOptions(list(expressions.values()), list(expressions))
    return acero.Declaration("project", options, [source]).to_table(use_threads=False)


def fields_used(expressions: Sequence[Any], schema: pa.Schema) -> list[pa.Field]:
    """An Expression does not list its columns, so hide some and see whether Arrow can still bind it."""
    named = {str(index): expression for index, expression in enumerate(expressions)}

    def bind(fields: Sequence[pa.Field]) -> None:
        empty_dataset(pa.schema(fields)).scanner(columns=named)

    def needed(kept: list[pa.Field], candidates: list[pa.Field]) -> list[pa.Field]:
        try:
            bind(kept)
        except pa.ArrowInvalid:
            if len(candidates) == 1:
                return candidates
            left, right = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
            left = needed(kept + right, left)
            return left + needed(kept + left, right)
        return []

    bind(list(schema))
    try:
        for expression in expressions:
            expression.__reduce__()
    except pa.ArrowNotImplementedError:  # It refers to a column by position.
        return list(schema)
    return needed([], list(schema))


def empty_dataset(schema: pa.Schema) -> Any:
    import pyarrow.dataset as ds

    return ds.InMemoryDataset(pa.Table.from_batches([], schema))
