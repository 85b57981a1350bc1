"""A filter written as the condition of a SQL WHERE clause."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import numbers_of
from tfr_arrow._scan.filters.sql.coercion import FALSE, TRUE, Value, plain, require
from tfr_arrow._scan.filters.sql.functions import FUNCTIONS
from tfr_arrow._scan.filters.sql.parsing import OTHER_ROWS, Call, ColumnName, Node, parse
from tfr_arrow.errors import unknown_column

AGGREGATES = {"avg", "count", "max", "median", "min", "stddev", "sum"}
QUOTING = "text goes in 'single quotes', and a name with other signs than _ in \"double quotes\""


@dataclass(frozen=True)
class SqlFilter:
    text: str
    tree: Node

    @staticmethod
    def check(text: str, doing: str = "filter by") -> None:
        with _refusing(text, doing):
            for node in _nodes(parse(text)):
                if isinstance(node, Call):
                    _check_call(node)

    @classmethod
    def bound(cls, text: str, schema: pa.Schema) -> "SqlFilter":
        row_filter = cls(text, parse(text))
        names = row_filter.columns
        with _refusing(text):
            for name in names:
                if name not in schema.names:
                    raise ValueError(f"{unknown_column(name, schema.names)} ({QUOTING})")
        # Types that do not go together raise an error even when there are no rows.
        row_filter.passing(pa.record_batch([pa.nulls(0, schema.field(name).type) for name in names], names))
        return row_filter

    @property
    def columns(self) -> tuple[str, ...]:
        return _columns(self.tree)

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        return self._where(self.tree, batch)

    def possible(self, constants: pa.RecordBatch) -> np.ndarray:
        return self._where(_relaxed(self.tree, set(constants.schema.names)), constants)

    def _where(self, tree: Node, batch: pa.RecordBatch) -> np.ndarray:
        with _refusing(self.text):
            verdict = require(_evaluated(tree, batch), "bool")
        if isinstance(verdict, pa.Scalar):
            return np.arange(len(batch) if verdict.as_py() else 0)
        return np.flatnonzero(numbers_of(verdict.fill_null(FALSE)))


@dataclass(frozen=True)
class SqlValue:
    """An expression that gives each row a value."""

    text: str
    tree: Node

    @classmethod
    def of(cls, text: str) -> "SqlValue":
        SqlFilter.check(text, "compute")
        return cls(text, parse(text))

    @property
    def columns(self) -> tuple[str, ...]:
        return _columns(self.tree)

    def values(self, batch: pa.RecordBatch) -> pa.Array:
        with _refusing(self.text, "compute"):
            result = _evaluated(self.tree, batch)
        return pa.repeat(result, len(batch)) if isinstance(result, pa.Scalar) else result


def _evaluated(node: Node, batch: pa.RecordBatch) -> Value:
    if isinstance(node, Call):
        return FUNCTIONS[node.function](*(_evaluated(argument, batch) for argument in node.arguments))
    return plain(batch[node.name]) if isinstance(node, ColumnName) else node


def _check_call(call: Call) -> None:
    if call.function in AGGREGATES:
        raise ValueError(f"{OTHER_ROWS}; `tfr-arrow sql` can do that")
    if call.function not in FUNCTIONS:
        raise ValueError(f"it has no function {call.function!r}; `tfr-arrow sql` has all of DuckDB's")
    try:
        inspect.signature(FUNCTIONS[call.function]).bind(*call.arguments)
    except TypeError:
        raise ValueError(f"{call.function} does not take {len(call.arguments)} arguments") from None


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for argument in node.arguments if isinstance(node, Call) else ():
        yield from _nodes(argument)


def _columns(tree: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.name for node in _nodes(tree) if isinstance(node, ColumnName)))


def _relaxed(node: Node, known: set[str]) -> Node:
    """A condition on the known columns alone that is true wherever this one is."""
    if isinstance(node, Call) and node.function in ("and", "or"):
        return Call(node.function, tuple(_relaxed(argument, known) for argument in node.arguments))
    return node if known.issuperset(_columns(node)) else TRUE


@contextmanager
def _refusing(text: str, doing: str = "filter by") -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError, RecursionError, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise pa.ArrowInvalid(f"cannot {doing} {text!r}: {str(error).strip().splitlines()[0]}") from None
