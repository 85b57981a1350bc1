"""Encode a column of tokens: long lists of integers from a narrow range, such as token ids and their masks.

pyarrow works out two levels for every item of a list, and hashes every item to find its place in a dictionary. Here the
levels come from the lists' lengths, and the dictionary is the whole range, so an item's index is a subtraction. That is
several times quicker, and gives an ordinary dictionary-encoded chunk. The field numbers are from parquet.thrift.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import allocate, bounds_of, numbers_of, validity_of
from tfr_arrow._core.types import innermost, is_list
from tfr_arrow._formats.columnar.parquet_joining import COLUMNS, MAGIC, TOTAL_BYTE_SIZE, Chunks
from tfr_arrow._formats.columnar.thrift import BINARY, I32, I64, LIST, STRUCT, binary, integer, list_of, struct_of
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.parquet import MOST_BITS, put_indices, put_levels

# A small column is not worth compiling the kernels for, and a huge one could overflow the 32-bit size of a page.
FEWEST_TOKENS, MOST_TOKENS = 1 << 18, 1 << 28
# With fewer than this in a list, the work on each list is as much as is saved.
FEWEST_TOKENS_A_LIST = 8
# With fewer than this for each integer of the range, the dictionary is too much of the column.
FEWEST_TOKENS_AN_ENTRY = 4
TOKENS_A_PAGE, TOKENS_TO_TRY = 1 << 19, 1 << 17
# This level of zstd only looks for repeats, and so passes over other data almost as quickly as a copy.
QUICK_LEVEL = -5
# It is chosen even where the result is this much larger.
QUICK_ALLOWANCE = 1.05
CODECS = {"none": 0, "snappy": 1, "zstd": 6}
INT32, INT64 = 1, 2
PLAIN, RLE, RLE_DICTIONARY = 0, 3, 8
DATA_PAGE, DICTIONARY_PAGE = 0, 2


class Packing(NamedTuple):
    """Indices that are widened to `whole_bytes` take more room at first, but can compress far better."""

    whole_bytes: bool
    codec: str
    level: int | None

    def bits(self, span: range) -> int:
        bits = max(len(span) - 1, 1).bit_length()
        return bits + -bits % 8 if self.whole_bytes else bits

    def compress(self, data: np.ndarray) -> pa.Buffer:
        return pa.py_buffer(data) if self.codec == "none" else pa.Codec(self.codec, self.level).compress(data)


class Tokens(NamedTuple):
    """A column in pieces of a page. It has `total` items, which are all in `span`."""

    field: pa.Field
    pages: list[pa.Array]
    total: int
    span: range

    def size_of(self, sample: pa.Array, codec: str, level: int | None) -> float:
        """The fewest bytes that these rows can be packed into, counting their share of the dictionary."""
        dictionary = len(Packing(False, codec, level).compress(self._dictionary()))
        least = min(len(packing.compress(self._page(sample, packing)[1])) for packing in _packings(codec, level))
        return least + dictionary * len(_items(sample)) / self.total

    def best_packing(self, codec: str, level: int | None) -> Packing:
        """The trial is on many rows in one piece, since a repeat of earlier items may be far from them."""
        page = self.pages[len(self.pages) // 2]
        sample = page.slice(0, len(page) * TOKENS_TO_TRY // max(len(_items(page)), 1) + 1)

        def cost(packing: Packing) -> float:
            size = len(packing.compress(self._page(sample, packing)[1]))
            return size / QUICK_ALLOWANCE if packing.level == QUICK_LEVEL else size

        return min(_packings(codec, level), key=cost)

    def encode(self, packing: Packing) -> Chunks:
        pages: list[pa.Buffer | bytes] = []

        def add_page(kind: int, data: np.ndarray, packing: Packing, details: tuple[int, int, bytes]) -> int:
            """Returns the size that the page would have without compression."""
            body = packing.compress(data)
            header = struct_of((1, I32, kind), (2, I32, len(data)), (3, I32, len(body)), details)
            pages.extend([header, body])
            return len(header) + len(data)

        details = struct_of((1, I32, len(self.span)), (2, I32, PLAIN))
        size = add_page(DICTIONARY_PAGE, self._dictionary(), _thorough(packing), (7, STRUCT, details))
        dictionary_size, count = sum(map(len, pages)), 0
        for lists in self.pages:
            level_count, data = self._page(lists, packing)
            details = struct_of((1, I32, level_count), (2, I32, RLE_DICTIONARY), (3, I32, RLE), (4, I32, RLE))
            size += add_page(DATA_PAGE, data, packing, (5, STRUCT, details))
            count += level_count
        path = [self.field.name, *["list", "element"] * innermost(self.field.type)[1]]
        metadata = struct_of(
            (1, I32, INT64 if self._is_wide else INT32),
            (2, LIST, list_of(I32, [integer(encoding) for encoding in (PLAIN, RLE, RLE_DICTIONARY)])),
            (3, LIST, list_of(BINARY, [binary(name.encode()) for name in path])),
            (4, I32, CODECS[packing.codec]),
            (5, I64, count),
            (6, I64, size),
            (7, I64, sum(map(len, pages))),
            (9, I64, len(MAGIC) + dictionary_size),
            (11, I64, len(MAGIC)),
        )
        chunks = list_of(STRUCT, [struct_of((2, I64, 0), (3, STRUCT, metadata))])
        return Chunks(pages, struct_of((COLUMNS, LIST, chunks), (TOTAL_BYTE_SIZE, I64, size)))

    @property
    def _is_wide(self) -> bool:
        return innermost(self.field.type)[0].bit_width == 64

    def _dictionary(self) -> np.ndarray:
        """Parquet keeps an unsigned integer as the signed one with the same bits, which is what the cast gives."""
        return (self.span.start + np.arange(len(self.span))).astype("<i8" if self._is_wide else "<i4").view(np.uint8)

    def _page(self, lists: pa.Array, packing: Packing) -> tuple[int, np.ndarray]:
        """How many levels of each kind a data page of these rows has, and its content."""
        count, levels = _levels(self.field, lists)
        items, bits = _items(lists), packing.bits(self.span)
        start = np.frombuffer(levels + bytes([bits]), np.uint8)
        out = allocate(len(start) + 4 * len(items) + PAD)
        out[: len(start)] = start
        return count, out[: len(start) + put_indices(out[len(start) :], items, self.span.start, bits)]


def tokens_of(field: pa.Field, column: pa.ChunkedArray) -> Tokens | None:
    """The column as tokens, or None unless it is long lists of integers from a narrow range."""
    kind, depth = innermost(field.type)
    if not depth or not pa.types.is_integer(kind):
        return None
    lists, inner, flat = 0, field, column
    while is_list(inner.type) and (inner.nullable or not flat.null_count):
        lists, inner, flat = len(flat), inner.type.value_field, pc.list_flatten(flat)
    if inner.type != kind or flat.null_count:
        return None
    if not max(FEWEST_TOKENS, FEWEST_TOKENS_A_LIST * lists) <= len(flat) <= MOST_TOKENS:
        return None
    ends = [int(end) for items in map(_items, flat.chunks) if len(items) for end in (items.min(), items.max())]
    if max(ends) - min(ends) >= min(len(flat) // FEWEST_TOKENS_AN_ENTRY, 1 << MOST_BITS):
        return None
    # A page ends with its chunk, which spares a copy, unless the chunks are so small that the pages would be too.
    chunks = [column.combine_chunks()] if column.num_chunks > 8 + 8 * len(flat) // TOKENS_A_PAGE else column.chunks
    rows = max(TOKENS_A_PAGE * len(column) // len(flat), 1)
    pages = [chunk.slice(start, rows) for chunk in chunks for start in range(0, len(chunk), rows)]
    return Tokens(field, pages, len(flat), range(min(ends), max(ends) + 1))


def _levels(field: pa.Field, lists: pa.Array) -> tuple[int, bytes]:
    """How many levels of each kind there are, and the repetition and the definition levels, each after its size.

    The arrays have an entry for each innermost list, and for each outer one that is null or empty, with the levels of
    its first item. The repetition level is the depth of the list that the item continues, or 0 for a new row. The
    definition level counts what holds on the way down: that a nullable field is not null, and that a list is not empty.
    """
    repetitions, definitions = np.zeros((2, len(lists)), np.int64)
    is_reached = np.ones(len(lists), bool)
    depth = of_item = 0
    while True:
        lengths = np.zeros(len(is_reached), np.int64)
        is_reached[is_reached] = validity_of(lists)
        lengths[is_reached] = _items(pc.list_value_length(lists).drop_null())
        definitions += is_reached & field.nullable
        definitions += lengths > 0
        depth, of_item, field = depth + 1, of_item + field.nullable + 1, field.type.value_field
        counts = np.maximum(lengths, 1)
        if not is_list(field.type):
            break
        firsts, repetitions = repetitions, np.full(counts.sum(), depth)
        repetitions[bounds_of(counts)[:-1]] = firsts
        definitions, is_reached, lists = definitions.repeat(counts), (lengths > 0).repeat(counts), lists.flatten()
    of_item += field.nullable
    definitions[lengths > 0] = of_item
    out, parts = allocate(12 * len(lengths) + PAD), []
    for firsts, rest in ((repetitions, depth), (definitions, of_item)):
        size = put_levels(out, firsts, lengths, rest)
        parts += [size.to_bytes(4, "little"), out[:size].tobytes()]
    return int(counts.sum()), b"".join(parts)


def _items(array: pa.Array) -> np.ndarray:
    """The integers in some lists, as int64. A uint64 keeps its bits."""
    while is_list(array.type):
        array = array.flatten()
    return numbers_of(array).astype(np.int64, copy=False) if len(array) else np.zeros(0, np.int64)


def _packings(codec: str, level: int | None) -> list[Packing]:
    levels = (QUICK_LEVEL, 1) if codec == "zstd" and level is None else (level,)
    return [Packing(whole_bytes, codec, own_level) for own_level in levels for whole_bytes in (True, False)]


def _thorough(packing: Packing) -> Packing:
    """A dictionary has no long repeats, so it needs a level that does more than look for them."""
    return packing._replace(level=1) if packing.level == QUICK_LEVEL else packing
