"""Which values of a dictionary column are stored as its categories, so that each has the same code in every file."""

from contextlib import suppress

import pyarrow as pa

from tfr_arrow._payloads.layouts import plain_layout
from tfr_arrow._core.types import has_dictionary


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
            # Arrow cannot join dictionaries that hold nulls or outgrow their index type. The first chunk's then leads.
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                table = table.set_column(index, field, table.column(index).unify_dictionaries())
    return table
