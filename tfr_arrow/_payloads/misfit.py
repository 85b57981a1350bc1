"""A value that does not fit its column, and the record to blame for it."""

import bisect
from collections.abc import Callable, Sequence

import pyarrow as pa

from tfr_arrow.errors import Place, SchemaError


class Misfit(Exception):
    """Some value does not fit. Its text follows the column's name: "should be int8, found 300"."""


def checked(
    name: str, convert: Callable[..., pa.Array], arrays: Sequence[pa.Array], place: Callable[[int], Place]
) -> pa.Array:
    """`convert(*arrays)`, with a `Misfit` turned into a `SchemaError` at the first row that causes one."""
    try:
        return convert(*arrays)
    except Misfit:
        raise blamed(name, convert, arrays, place) from None


def blamed(
    name: str, convert: Callable[..., pa.Array], arrays: Sequence[pa.Array], place: Callable[[int], Place]
) -> SchemaError:
    """The error for arrays that `convert` has refused."""

    def misfit_in(rows: int) -> Misfit | None:
        try:
            convert(*(array.slice(0, rows) for array in arrays))
        except Misfit as misfit:
            return misfit
        return None

    row = bisect.bisect_left(range(1, len(arrays[0]) + 1), True, key=lambda rows: misfit_in(rows) is not None)
    return SchemaError(f"feature {name!r} {misfit_in(row + 1)}", *place(row))
