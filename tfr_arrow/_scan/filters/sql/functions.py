"""SQL's operators and functions, on Arrow arrays and scalars. An argument that must be a literal is a scalar."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import array_of_numbers, numbers_of
from tfr_arrow._scan.filters.sql.coercion import (
    FALSE,
    MOST_DIGITS,
    NULL,
    ONE,
    TIME_UNITS,
    ZERO,
    Value,
    cast,
    converted,
    family,
    literal,
    plain,
    require,
    scale_of,
    unified,
)

DATE_PARTS = ["year", "quarter", "month", "day", "hour", "minute", "second"]
MOST_PLACES = 300
# Arrow keeps a year in 16 bits, and lets it wrap. This many seconds either side of 1970 are safe.
MOST_SECONDS = 30_000 * 365 * 86_400


def _constant(value: Value, kind: type) -> Any:
    if not isinstance(value, pa.Scalar) or type(value.as_py()) is not kind:
        raise ValueError(f"expected {'text in quotes' if kind is str else 'a whole number written out'} as an argument")
    return value.as_py()


def _is_float(value: Value) -> bool:
    return pa.types.is_floating(value.type)


# Logic and comparisons. In SQL, NaN equals itself and is above every number.


def _connective(kernel: Any, *values: Value) -> Value:
    return reduce(kernel, [require(value, "bool") for value in values])


def _equal(left: Value, right: Value) -> Value:
    left, right = unified([left, right])
    equal = pc.equal(left, right)
    return pc.or_(equal, pc.and_(pc.is_nan(left), pc.is_nan(right))) if _is_float(left) else equal


def _less(left: Value, right: Value) -> Value:
    left, right = unified([left, right])
    less = pc.less(left, right)
    return pc.or_(less, pc.and_not(pc.is_nan(right), pc.is_nan(left))) if _is_float(left) else less


def _same(left: Value, right: Value) -> Value:
    return pc.coalesce(_equal(left, right), pc.and_(pc.is_null(left), pc.is_null(right)))


def _between(*values: Value) -> Value:
    value, low, high = unified(values)
    return pc.invert(pc.or_kleene(_less(value, low), _less(high, value)))


def _in(value: Value, first: Value, *others: Value) -> Value:
    value, *items = unified([value, first, *others])
    return reduce(pc.or_kleene, [_equal(value, item) for item in items])


class Literals:
    """The list after IN, if it has only literals. It may be long, so it is converted once and not for each batch."""

    def __init__(self, items: Sequence[pa.Scalar]) -> None:
        self._items = items
        self._by_type: dict[pa.DataType, pa.Array] = {}

    def compared_with(self, value: Value) -> pa.Array:
        if value.type not in self._by_type:
            self._by_type[value.type] = pa.concat_arrays(
                [pa.repeat(item, 1) for item in unified([value, *self._items])[1:]]
            )
        return self._by_type[value.type]


def _in_literals(value: Value, literals: Literals) -> Value:
    items = literals.compared_with(value)
    value = converted(value, items.type)
    if _is_float(value):  # A hash table tells -0.0 from 0.0, but adding 0.0 turns the one into the other.
        value, items = (pc.add(each, converted(ZERO, items.type)) for each in (value, items))
    found = pc.if_else(pc.is_valid(value), pc.is_in(value, items), NULL)
    if _is_float(value) and pc.any(pc.is_nan(items)).as_py():  # It also tells one NaN from another.
        found = pc.or_(found, pc.is_nan(value))
    return pc.or_kleene(found, NULL.cast(pa.bool_())) if items.null_count else found


def _case(*arguments: Value) -> Value:
    *results, chosen = unified([*arguments[1::2], arguments[-1]])
    for test, result in zip(arguments[-3::-2], reversed(results), strict=True):
        chosen = pc.if_else(pc.coalesce(require(test, "bool"), FALSE), result, chosen)
    return chosen


def _extreme(beats: Callable[[Value, Value], Value], first: Value, *others: Value) -> Value:
    def better(best: Value, other: Value) -> Value:
        return pc.if_else(pc.coalesce(beats(other, best), pc.is_null(best)), other, best)

    return reduce(better, unified([first, *others]))


# Numbers. Integers and decimals are exact, and a result that does not fit is an error.


def _numbers(*values: Value) -> list[Value]:
    return unified([require(value, "number") for value in values])


def _double(value: Value) -> Value:
    return converted(require(value, "number"), pa.float64())


def _arithmetic(kernel: str, *values: Value) -> Value:
    first, *_ = numbers = _numbers(*values)
    if _is_float(first):
        return pc.call_function(kernel, numbers)
    if first.type == pa.int64():
        try:
            return pc.call_function(f"{kernel}_checked", numbers)
        except pa.ArrowInvalid:  # The result needs more than 64 bits.
            pass
    digits = MOST_DIGITS // 2 if kernel == "multiply" else MOST_DIGITS
    exact = [converted(value, pa.decimal256(digits, scale_of(value.type))) for value in values]
    if kernel != "multiply":
        exact = unified(exact)
    return pc.call_function(kernel, exact)


def _add(kernel: str, left: Value, right: Value) -> Value:
    """Adds or subtracts. Dates count in days, and a date with an interval is a timestamp."""
    if family(left) != "timestamp":
        return _arithmetic(kernel, left, right)
    if pa.types.is_date(left.type) and pa.types.is_integer(right.type):
        return _arithmetic(kernel, _days(left), right).cast(pa.int32()).cast(pa.date32())
    if pa.types.is_date(left.type) and pa.types.is_date(right.type) and kernel == "subtract":
        return _arithmetic(kernel, _days(left), _days(right))
    if family(right) != "interval":
        left, right = unified([left, right])
    elif pa.types.is_date(left.type):
        left = left.cast(pa.timestamp("s"))
    return pc.call_function(f"{kernel}_checked", [left, right])


def _days(dates: Value) -> Value:
    return dates.cast(pa.date32()).cast(pa.int32())


def _divide(left: Value, right: Value) -> Value:
    numbers = _numbers(left, right)
    return pc.divide(*(numbers if _is_float(numbers[0]) else map(_double, (left, right))))


def _remainder(left: Value, right: Value) -> Value:
    left, right = _numbers(left, right)
    return pc.remainder(left, right if _is_float(right) else _nonzero(right))


def _quotient(left: Value, right: Value) -> Value:
    left, right = _numbers(left, right)
    if left.type != pa.int64():
        raise ValueError("only integers that fit in 64 bits can be divided with //; use / and floor")
    return pc.divide_checked(left, _nonzero(right))


def _nonzero(value: Value) -> Value:
    return _nullif(value, ZERO)


def _nullif(value: Value, other: Value) -> Value:
    return pc.if_else(pc.coalesce(_equal(value, other), FALSE), NULL.cast(value.type), value)


def _round(value: Value, digits: Value | None = None) -> Value:
    (value,), places = _numbers(value), 0 if digits is None else _constant(digits, int)
    if abs(places) > MOST_PLACES:
        raise ValueError(f"a number can be rounded to at most {MOST_PLACES} places")
    if not _is_float(value):
        return pc.round(value, places, "half_to_even")
    return pc.round(_double(value), places, "half_to_even").cast(value.type)


def _whole(kernel: Any, value: Value) -> Value:
    (value,) = _numbers(value)
    return kernel(value if _is_float(value) or scale_of(value.type) else _double(value))


def _sign(value: Value) -> Value:
    (value,) = _numbers(value)
    return pc.if_else(pc.is_nan(value), 0, pc.sign(value)).cast(pa.int64())


# Text.


def _on_text(kernel: Any, value: Value, *patterns: Value) -> Value:
    return kernel(require(value, "text"), *(_constant(pattern, str) for pattern in patterns))


def _like(value: Value, pattern: Value) -> Value:
    # Arrow takes a backslash for an escape, and SQL does not.
    return pc.match_like(require(value, "text"), _constant(pattern, str).replace("\\", "\\\\"))


def _lower(value: Value) -> Value:
    return pc.utf8_lower(require(value, "text"))


def _substring(value: Value, start: Value, length: Value | None = None) -> Value:
    first, count = _constant(start, int) - 1, (1 << 31) if length is None else _constant(length, int)
    if not (0 <= first < 1 << 32 and 0 <= count < 1 << 32):
        raise ValueError("a substring starts at 1 or later, and its length is not negative")
    return pc.utf8_slice_codeunits(require(value, "text"), first, first + count)


def _right(value: Value, length: Value) -> Value:
    return pc.utf8_reverse(_substring(pc.utf8_reverse(require(value, "text")), ONE, length))


def _position(value: Value, part: Value) -> Value:
    """In characters from 1, or 0. Arrow's own search counts bytes."""
    found = _on_text(pc.match_substring, value, part)
    before = pc.list_element(pc.split_pattern(require(value, "text"), part.as_py(), max_splits=1), 0)
    return pc.if_else(found, pc.add(pc.utf8_length(before), 1), 0)


def _replace(value: Value, old: Value, new: Value) -> Value:
    return _on_text(pc.replace_substring, value, old, new) if _constant(old, str) else require(value, "text")


def _trim(kernel: Any, value: Value, characters: Value | None = None) -> Value:
    spaces = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
    return _on_text(kernel, value, literal(spaces) if characters is None else characters)


def _concat(null_handling: str, first: Value, *others: Value) -> Value:
    parts = [cast(value, literal("text")) for value in (first, *others)]
    return pc.binary_join_element_wise(*parts, "", null_handling=null_handling)


def _octets(value: Value) -> Value:
    return pc.binary_length(value if family(value) == "bytes" else require(value, "text"))


# Lists, structs and dates.


def _length(value: Value) -> Value:
    return pc.list_value_length(value) if family(value) == "list" else _on_text(pc.utf8_length, value)


def _items(lists: Value) -> tuple[pa.Array, pa.Array]:
    """The items of all the lists, and the row of each."""
    if not isinstance(require(lists, "list"), pa.Array):
        raise ValueError("expected a column of lists")
    lists = require(lists, "list")
    rows = np.arange(len(lists)).repeat(_lengths(lists))
    return plain(lists.flatten()), array_of_numbers(rows)


def _lengths(lists: pa.Array) -> np.ndarray:
    return numbers_of(pc.coalesce(pc.list_value_length(lists), ZERO))


def _item(lists: Value, index: Value) -> Value:
    """Counted from 1, or backwards from -1."""
    items, place = _items(lists)[0], _constant(index, int)
    lengths = _lengths(require(lists, "list"))
    ends = lengths.cumsum()
    places = ends - lengths + place - 1 if place > 0 else ends + place
    return items.take(array_of_numbers(places, (lengths >= abs(place)) & (place != 0)))


def _contains_item(lists: Value, wanted: Value) -> Value:
    items, rows = _items(lists)
    hits = rows.filter(_equal(items, wanted if isinstance(wanted, pa.Scalar) else wanted.take(rows)))
    found = pc.is_in(pa.arange(0, len(lists)), hits)
    known = pc.or_(pc.is_valid(wanted), array_of_numbers(_lengths(require(lists, "list")) == 0))
    return pc.if_else(pc.and_(pc.is_valid(lists), known), found, NULL)


def _field(value: Value, name: Value) -> Value:
    if family(value) != "struct":
        raise ValueError(f"{value.type} has no fields")
    return plain(pc.struct_field(value, [name.as_py()]))


def _date_part(part: Value, value: Value) -> Value:
    if (name := _constant(part, str).lower()) not in DATE_PARTS:
        raise ValueError(f"the part of a date is one of {', '.join(DATE_PARTS)}")
    if family(value) == "time":
        return getattr(pc, name)(value)
    value = require(value, "timestamp")
    if pa.types.is_date(value.type):
        value = value.cast(pa.timestamp("s"))
    ticks = value.cast(pa.int64())
    extremes = [ticks] if isinstance(ticks, pa.Scalar) else pc.min_max(ticks).values()
    if any(abs(each.as_py() or 0) > MOST_SECONDS * 1000 ** TIME_UNITS.index(value.type.unit) for each in extremes):
        raise ValueError(f"cannot find the {name} of a time that is more than 30,000 years away; is its unit right?")
    return getattr(pc, name)(value)


_BY_NAMES: dict[str, Callable[..., Value]] = {
    "and": partial(_connective, pc.and_kleene),
    "or": partial(_connective, pc.or_kleene),
    "not": lambda value: pc.invert(require(value, "bool")),
    "is null": lambda value: pc.is_null(value),
    "is": lambda value, truth: _same(require(value, "bool"), truth),
    "<=>": _same,
    "=,==": _equal,
    "<>,!=": lambda left, right: pc.invert(_equal(left, right)),
    "<": _less,
    ">": lambda left, right: _less(right, left),
    "<=": lambda left, right: pc.invert(_less(right, left)),
    ">=": lambda left, right: pc.invert(_less(left, right)),
    "between": _between,
    "in": _in,
    "in literals": _in_literals,
    "case": _case,
    "if": lambda test, result, otherwise: _case(test, result, otherwise),
    "coalesce,ifnull": lambda first, *others: pc.coalesce(*unified([first, *others])),
    "nullif": _nullif,
    "least": partial(_extreme, _less),
    "greatest": partial(_extreme, lambda left, right: _less(right, left)),
    "cast": cast,
    "+": partial(_add, "add"),
    "-": partial(_add, "subtract"),
    "*": lambda left, right: _arithmetic("multiply", left, right),
    "/": _divide,
    "//,div": _quotient,
    "%,mod": _remainder,
    "&": lambda left, right: pc.bit_wise_and(*_numbers(left, right)),
    "|": lambda left, right: pc.bit_wise_or(*_numbers(left, right)),
    "unary +": lambda value: require(value, "number"),
    "unary -": lambda value: _arithmetic("negate", value),
    "abs": lambda value: _arithmetic("abs", value),
    "sign": _sign,
    "round": _round,
    "floor": partial(_whole, pc.floor),
    "ceil,ceiling": partial(_whole, pc.ceil),
    "pow,power": lambda base, exponent: pc.power(_double(base), _double(exponent)),
    **{
        name: partial(lambda kernel, value: kernel(_double(value)), getattr(pc, name))
        for name in ["sqrt", "exp", "ln", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan"]
    },
    "isnan": lambda value: pc.is_nan(_double(value)),
    "isinf": lambda value: pc.is_inf(_double(value)),
    "isfinite": lambda value: pc.is_finite(_double(value)),
    "like": _like,
    "ilike": lambda value, pattern: _like(_lower(value), _lower(pattern)),
    "lower": _lower,
    "upper": lambda value: _on_text(pc.utf8_upper, value),
    "starts_with": lambda value, start: _on_text(pc.starts_with, value, start),
    "ends_with": lambda value, end: _on_text(pc.ends_with, value, end),
    "contains": lambda value, part: _on_text(pc.match_substring, value, part),
    "regexp_matches,regexp_like": lambda value, pattern: _on_text(pc.match_substring_regex, value, pattern),
    "substr,substring": _substring,
    "left": lambda value, length: _substring(value, ONE, length),
    "right": _right,
    "strpos": _position,
    "replace": _replace,
    "trim": partial(_trim, pc.utf8_trim),
    "ltrim": partial(_trim, pc.utf8_ltrim),
    "rtrim": partial(_trim, pc.utf8_rtrim),
    "||": partial(_concat, "emit_null"),
    "concat": partial(_concat, "replace"),
    "octet_length": _octets,
    "length,len,char_length,character_length": _length,
    "array_length": lambda lists: _length(require(lists, "list")),
    "array_extract,array_get": _item,
    "array_contains,list_contains": _contains_item,
    ".": _field,
    "date_part": _date_part,
    **{part: partial(_date_part, literal(part)) for part in DATE_PARTS},
}
FUNCTIONS = {name: function for names, function in _BY_NAMES.items() for name in names.split(",")}
