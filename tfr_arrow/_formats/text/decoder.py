"""Learn the types of a text file's columns from their values, and give each block's batch those types."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.decoder import Columns, Decoder, Located
from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.types import innermost, is_bytes, type_name, unwrapped
from tfr_arrow._formats.text.blocks import TextContainer, TextRows
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.detect import with_declared
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._payloads.misfit import Misfit, checked
from tfr_arrow._payloads.widening import widened
from tfr_arrow._storage.listing import Listing
from tfr_arrow.errors import SchemaError, TFRecordError


class Findings(NamedTuple):
    """What each column has held, or the error if no one type holds that. It was seen in `path`, from `line` on."""

    held: Mapping[str, Any]
    path: str | None = None
    line: int = 0


@dataclass(frozen=True, eq=False)
class TextDecoder(Decoder):
    """`held` describes the values seen so far in each column, in a form that the subclass chooses.

    A column with a `declared` type is parsed straight into that type, so that no inferred one changes it first.
    """

    declared: Declared
    held: Mapping[str, Any] = field(default_factory=dict)

    payload = "table"
    infers = True

    @abstractmethod
    def held_in(self, array: pa.Array) -> Any: ...

    @abstractmethod
    def joined(self, first: Any, later: Any) -> Any:
        """What two blocks have held between them. It may raise `Misfit`."""

    @abstractmethod
    def type_of(self, held: Any, declared: pa.DataType | None) -> pa.DataType: ...

    def converted(self, array: pa.Array, target: pa.DataType) -> pa.Array:
        if array.type == target:
            return array
        if array.null_count == len(array):
            return pa.nulls(len(array), target)
        if types.is_string(array.type):
            return _parsed(array, target)
        if innermost(target)[0] in (pa.float32(), pa.float16()):
            return _rounded(array, target)
        return widened(array, target)

    @property
    def findings(self) -> Findings:
        return Findings(self.held)

    @cached_property
    def _fields(self) -> dict[str, pa.Field]:
        declared = {name: field.type for name, field in self.declared.fields.items()}
        return {
            name: pa.field(name, pa.null() if isinstance(held, SchemaError) else self.type_of(held, declared.get(name)))
            for name, held in self.held.items()
        }

    def schema(self, columns: Columns = None) -> pa.Schema:
        return pa.schema(_among(self._fields, columns).values())

    def conflicts(self, columns: Columns = None) -> dict[str, SchemaError]:
        return {name: held for name, held in _among(self.held, columns).items() if isinstance(held, SchemaError)}

    def locate(self, rows: Any, columns: Columns) -> Located:
        batch = take_rows(rows.batch, rows.numbers)
        arrays = _among(dict(zip(batch.schema.names, batch.columns, strict=True)), columns)
        held = {name: self.held_in(array) for name, array in arrays.items()} | _among(rows.conflicts, columns)
        [file] = rows.files.values()
        return Located(rows, findings=Findings(held, file.path, rows.line), work=arrays)

    def learn(self, findings: Findings, first_record: int | None = None) -> Decoder:
        held = dict(self.held)
        for name, later in findings.held.items():
            first = held.setdefault(name, later)
            if isinstance(first, SchemaError):
                continue
            try:
                held[name] = later if isinstance(later, SchemaError) else self.joined(first, later)
            except Misfit as misfit:
                held[name] = conflict(f"column {name!r} {misfit}", findings.path, findings.line)
        return self if held == self.held else replace(self, held=held)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        rows: TextRows = located.rows
        schema, nulls = self.schema(columns), pa.nulls(len(rows))
        # A column with a conflict has no type to convert to. The scan raises its error before it uses this batch.
        parsed = located.work | dict.fromkeys(self.conflicts(columns), nulls)

        def column(field: pa.Field) -> pa.Array:
            convert = partial(self.converted, target=field.type)
            return checked(field.name, convert, [parsed.get(field.name, nulls)], rows.place)

        return batch_of(list(map(column, schema)), schema, len(rows))


def text_source(format: Format, listing: Listing, container: TextContainer, decoder: type[TextDecoder]) -> Source:
    # Text states no types, and any row may change them, so no reader goes by a sample.
    options = container.options.changed(infer_schema_bytes=None)
    for file in listing.files:
        if file.size and not format.opens(file, b"", options) and not format.opens(file, file.read(0, 64), options):
            reason = f"this is not {format.title}, as the source's first file is{file.way_around()}"
            raise TFRecordError(reason, file.path)
    declared = Declared.of(options)
    return format.source(listing, container, with_declared(decoder(declared), declared), options)


def conflict(reason: str, path: str | None, line: int) -> SchemaError:
    where = f" (from line {line:,} on)" if line > 1 else ""
    return SchemaError(f"{reason}{where}, or leave it out with columns=", path)


def parsed_type(declared: pa.DataType | None) -> pa.DataType | None:
    """The type that a field's text is parsed as, on its way to the declared type."""
    if declared is None:
        return None
    kind = innermost(declared)[0]
    return pa.string() if is_bytes(kind) or types.is_nested(unwrapped(kind)) else kind


def _among(by_name: Mapping[str, Any], columns: Columns) -> dict[str, Any]:
    wanted = by_name if columns is None else set(columns)
    return {name: value for name, value in by_name.items() if name in wanted}


def _parsed(text: pa.Array, target: pa.DataType) -> pa.Array:
    is_filled = pc.binary_length(text).cast(pa.bool_())
    if is_filled.false_count:  # Quotes around nothing are a null among numbers.
        text = pc.if_else(is_filled, text, pa.nulls(len(text), text.type))
    try:
        if types.is_floating(target):
            return _rounded(text.cast(pa.float64()), target)
        if types.is_time(target):
            moments = pc.binary_join_element_wise("1970-01-01", text, " ").cast(pa.timestamp(target.unit))
            return moments.cast(target)
        return text.cast(target)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise Misfit(f"should be {type_name(target)}, found {str(text[-1])[:80]!r}") from None


def _rounded(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Decimal digits are rounded to whichever float is declared, but never to infinity."""
    if array.type == target:
        return array
    result = array.cast(target, safe=False)
    before, after = (pc.list_flatten(each, recursive=True) if target.num_fields else each for each in (array, result))
    if pc.is_inf(after.cast(pa.float32())).true_count > pc.is_inf(before.cast(pa.float64(), safe=False)).true_count:
        raise Misfit(f"should be {type_name(target)}, found a number that is too large for it")
    return result
