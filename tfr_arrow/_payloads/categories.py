"""Which values of a dictionary column are stored as its categories, so that each has the same code in every file."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa

from tfr_arrow._core.types import has_dictionary
from tfr_arrow._payloads.layouts import plain_layout
from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow.errors import SchemaError


def has_fixed_codes(column: pa.Field, kind: pa.DictionaryType) -> bool:
    """Whether the codes of a dictionary in this column mean anything.

    Those of a Polars Categorical do not: all such columns of a process share one numbering, in order of arrival.
    """
    return kind.ordered or b"_PL_CATEGORICAL" not in pa.schema([column]).serialize().to_pybytes()


def categories_of(array: pa.DictionaryArray) -> pa.Array:
    """All of the dictionary, in use or not. A null is no category."""
    return plain_layout(array.dictionary).drop_null()


def category_bytes(array: pa.Array) -> int:
    """The size of a column's dictionaries, at any depth."""
    if isinstance(array, pa.DictionaryArray):
        return array.dictionary.nbytes
    if not has_dictionary(array.type):
        return 0
    if isinstance(array, pa.StructArray):
        return sum(map(category_bytes, array.flatten()))
    return category_bytes(array.storage if isinstance(array, pa.ExtensionArray) else array.values)


def with_shared_categories(table: pa.Table) -> pa.Table:
    """Give all chunks of a column one dictionary, as pandas would see it. Ordered ones must agree already."""
    for index, field in enumerate(table.schema):
        if has_dictionary(field.type) and "ordered=1" not in str(field.type):
            # Arrow cannot join dictionaries that hold nulls or outgrow their index type. Those stay apart.
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                table = table.set_column(index, field, table.column(index).unify_dictionaries())
    return table


def with_one_dictionary(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], folder: str | None
) -> Iterator[pa.RecordBatch]:
    """An IPC file has one dictionary for a column, known only at the end: the batches wait on disk till then."""
    if not any(map(has_dictionary, schema.types)):
        yield from batches
        return

    def unified(known: pa.RecordBatch, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = []
        for field, first, later in zip(schema, known.columns, batch.columns, strict=True):
            if isinstance(later, pa.DictionaryArray) and later.dictionary.equals(first.dictionary):
                columns.append(later)  # Arrow would refuse even this if the dictionary held a null.
                continue
            try:
                columns.append(pa.chunked_array([first, later]).unify_dictionaries().chunks[-1])
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise SchemaError(f"column {field.name!r} cannot be stored in an Arrow IPC file: {error}") from None
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    known = None
    with scratch_file(folder) as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
                known = batch.slice(0, 1) if known is None else unified(known, batch.slice(0, 1))
        file.seek(0)
        for batch in pa.ipc.open_stream(file):
            yield unified(known, batch)
