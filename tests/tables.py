"""Seeded random Arrow tables of every type that can be written, and a comparison that misses nothing."""

import decimal
import math
import random

import numpy as np
import pyarrow as pa

from tests.support import comparable

DOUBLES = [0.1, 1700000001.0, 1e300, -1e300, 5e-324, 1e-40, math.nan, math.inf, -0.0, 0.0, 0.5, 1 / 3]
TEXTS = ["", "a", "héllo", "日本語", "tab\there", "nul\0", "x" * 15, "y" * 17, "z" * 110, "long " * 40]
NAMES = ["a", "b/c", "d.e", "f g", "é", "h_steps", "k" * 130, "=", "Z"]
INTEGERS = [pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]
COMMON = [
    *INTEGERS,
    *(pa.bool_(), pa.float32(), pa.float64(), pa.float64(), pa.string(), pa.binary(), pa.large_string()),
    *(pa.date32(), pa.time64("ns"), pa.duration("us"), pa.timestamp("ms"), pa.timestamp("ns", "Asia/Tokyo")),
    pa.decimal128(20, 4),
]
RARE = [
    *(pa.float16(), pa.large_binary(), pa.string_view(), pa.binary_view(), pa.binary(3), pa.date64(), pa.time32("s")),
    *(pa.timestamp("s", "+05:30"), pa.decimal256(60, 30), pa.decimal32(7, 2), pa.decimal128(5, -2), pa.uuid()),
    *(pa.dictionary(pa.int8(), pa.string()), pa.dictionary(pa.uint32(), pa.int64())),
]


def random_type(draw, rare, lists=0, depth=0):
    """`lists` counts the lists above, of which two may vary in length."""
    choice = draw.random() if depth < 3 else 1
    if choice < 0.15:
        return pa.struct([(name, random_type(draw, rare, lists, depth + 1)) for name in draw.sample(NAMES, 2)])
    if choice < 0.35 and lists < 2:
        make = draw.choice([pa.list_, pa.large_list, *[pa.list_view] * rare])
        return make(random_type(draw, rare, lists + 1, depth + 1))
    if choice < 0.43:
        return pa.list_(random_type(draw, rare, lists + 1, depth + 1), draw.randint(1, 3))
    if choice < 0.47 and lists < 2 and rare:
        return pa.map_(pa.string(), random_type(draw, rare, lists + 1, depth + 1))
    return draw.choice(COMMON + RARE * rare)


def random_array(draw, kind, count, nulls):
    """Only what is in no list has nulls, which are `nulls` of the values. A null may hide any value."""
    mask = np.array([draw.random() < nulls for _ in range(count)], bool)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, random_array(draw, kind.storage_type, count, nulls))
    if pa.types.is_struct(kind):
        children = [random_array(draw, field.type, count, nulls) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=pa.array(mask))
    if pa.types.is_fixed_size_list(kind):
        items = random_array(draw, kind.value_type, count * kind.list_size, 0)
        return pa.FixedSizeListArray.from_arrays(items, type=kind, mask=pa.array(mask))
    if pa.types.is_nested(kind):
        lengths = [draw.choice([0, 0, 1, 2, 3, 9, 20]) for _ in range(count)]
        offsets = np.cumsum([0, *lengths])
        if pa.types.is_map(kind):
            keys, items = (random_array(draw, part, offsets[-1], 0) for part in (kind.key_type, kind.item_type))
            return pa.MapArray.from_arrays(pa.array(offsets, pa.int32()), keys, items, mask=pa.array(mask))
        items = random_array(draw, kind.value_type, offsets[-1], 0)
        if pa.types.is_list_view(kind):
            starts, sizes = pa.array(offsets[:-1], pa.int32()), pa.array(lengths, pa.int32())
            return pa.ListViewArray.from_arrays(starts, sizes, items, mask=pa.array(mask))
        return (pa.ListArray if pa.types.is_list(kind) else pa.LargeListArray).from_arrays(
            offsets, items, mask=pa.array(mask)
        )
    if pa.types.is_dictionary(kind):
        values = pa.array(TEXTS if kind.value_type == pa.string() else [5, -1, 2**40])
        indices = pa.array([draw.randrange(len(values)) for _ in range(count)], kind.index_type, mask=mask)
        return pa.DictionaryArray.from_arrays(indices, values)
    array = pa.array([_value(draw, kind) for _ in range(count)], kind)
    validity = pa.py_buffer(np.packbits(~mask, bitorder="little"))
    return pa.Array.from_buffers(kind, count, [validity, *array.buffers()[1:]]) if mask.any() else array


def _value(draw, kind):
    if pa.types.is_integer(kind):
        limits = np.iinfo(kind.to_pandas_dtype())
        return draw.choice([limits.min, limits.max, 0, 1, draw.getrandbits(draw.randrange(1, kind.bit_width))])
    if pa.types.is_boolean(kind):
        return draw.random() < 0.5
    if pa.types.is_floating(kind):
        with np.errstate(over="ignore"):
            return kind.to_pandas_dtype()(draw.choice([*DOUBLES, draw.gauss(0, 100)]))
    if pa.types.is_decimal(kind):
        digits = draw.choice([0, 1, -(10**kind.precision - 1), draw.randrange(10**kind.precision)])
        return decimal.Decimal(f"{digits}E{-kind.scale}")
    if pa.types.is_temporal(kind):
        return draw.randrange(86_400) * (86_400_000 if kind == pa.date64() else 1_000 if kind.bit_width == 64 else 1)
    if pa.types.is_fixed_size_binary(kind):
        return draw.randbytes(kind.byte_width)
    return draw.choice(TEXTS) if "string" in str(kind) else draw.randbytes(draw.choice([0, 1, 16, 115, 300]))


def random_table(seed, rare=True):
    """Sliced, and in several chunks. Without `rare`, only of types that Polars has too."""
    draw = random.Random(seed)
    fields = [
        pa.field(f"{name}{index}", random_type(draw, rare)) for index, name in enumerate(draw.choices(NAMES, k=6))
    ]
    schema, batches = pa.schema([*fields, ("nothing", pa.null())]), []
    for _ in range(draw.randint(1, 3)):
        count = draw.choice([2, 9, 70])
        arrays = [random_array(draw, field.type, count, draw.choice([0, 0, 0.4, 1])) for field in fields]
        batch = pa.RecordBatch.from_arrays([*arrays, pa.nulls(count)], schema=schema)
        batches.append(batch.slice(draw.randrange(count // 2 + 1)))
    return pa.Table.from_batches(batches)


def assert_same(found, expected):
    assert found.schema == expected.schema
    found.validate(full=True)
    for name in expected.schema.names:
        assert comparable(found[name].to_pylist()) == comparable(expected[name].to_pylist()), name
