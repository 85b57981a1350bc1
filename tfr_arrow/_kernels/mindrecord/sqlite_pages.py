"""Lay out the pages of an SQLite table whose rows arrive in order.

See https://www.sqlite.org/fileformat2.html, sections 1.6 (b-tree pages) and 2.1 (records).
"""

from tfr_arrow._kernels.intrinsics import (
    copy,
    float64_from_bits,
    leading_zeros,
    store1,
    store2,
    store4,
    swap_bytes,
    zero,
)
from tfr_arrow._kernels.jit import Bytes, MutableBytes, MutableTable, Table, helper, inlined, kernel
from tfr_arrow._kernels.mindrecord.encode import store_big_endian
from tfr_arrow._kernels.wire import append

PAGE = 16384
# SQLite locks the bytes at 1 GiB, and never uses their page.
LOCK_PAGE = 2**30 // PAGE + 1
MOST_LOCAL, LEAST_LOCAL = PAGE - 35, (PAGE - 12) * 32 // 255 - 23
LEAF, INTERIOR = 13, 5
# What a column holds. The key is the row's number, which SQLite keeps outside the record.
KEY, ZERO, INTEGER, REAL, TEXT = range(5)
# The most that a column adds to a record's header, and but for text to its body.
TYPE_BYTES, VALUE_BYTES = 5, 8


@inlined
def _varint_size(value: int) -> int:
    return (70 - leading_zeros(value | 1)) // 7


@inlined
def _put_varint(out: MutableBytes, at: int, value: int) -> int:
    """For a value below 2**56."""
    if value < 128:
        store1(out, at, value)
        return at + 1
    size = _varint_size(value)
    for index in range(size):
        store1(out, at + index, value >> 7 * (size - 1 - index) & 127 | (128 if index < size - 1 else 0))
    return at + size


@inlined
def _put2(out: MutableBytes, at: int, value: int) -> None:
    store2(out, at, swap_bytes(value << 48))


@inlined
def _put4(out: MutableBytes, at: int, value: int) -> None:
    store4(out, at, swap_bytes(value << 32))


@inlined
def _page_after(page: int) -> int:
    return page + (2 if page + 1 == LOCK_PAGE else 1)


@inlined
def _record(scratch: MutableBytes, row: int, values: Table, data: Bytes, columns: Table) -> tuple[int, int]:
    """Build a row's record in `scratch`, and return its start and end."""
    body = at = 2 * TYPE_BYTES * (len(columns) + 1)
    types = 0
    for column in range(len(columns)):
        kind, slot = columns[column, 0], columns[column, 1]
        code = 0 if kind == KEY else 8
        if kind == INTEGER:
            value = values[slot, row]
            size = (72 - leading_zeros(value ^ value >> 63 | 1)) >> 3
            code = size if size <= 4 else (size + 5) >> 1
            at = store_big_endian(scratch, at, value, size if size <= 4 else size + (size & 1))
        elif kind == REAL:
            is_nan = float64_from_bits(values[slot, row]) != float64_from_bits(values[slot, row])
            code = 0 if is_nan else 7
            at = at if is_nan else store_big_endian(scratch, at, values[slot, row], 8)
        elif kind == TEXT:
            code = 13 + 2 * (values[slot + 1, row] - values[slot, row])
            at = append(scratch, at, data, values[slot, row], values[slot + 1, row])
        types = _put_varint(scratch, types, code)
    header = types + _varint_size(types + _varint_size(types))
    copy(scratch, _put_varint(scratch, body - header, header), scratch, 0, types)
    return body - header, at


@helper
def _overflow(out: MutableBytes, first_page: int, last_page: int, scratch: Bytes, start: int, end: int) -> int:
    """Write the rest of a record to a chain of pages after `last_page`, and return the last of them."""
    while start < end:
        last_page = _page_after(last_page)
        at, size = (last_page - first_page) * PAGE, min(end - start, PAGE - 4)
        _put4(out, at, _page_after(last_page) if start + size < end else 0)
        copy(out, at + 4, scratch, start, size)
        start += size
    return last_page


@kernel
def fill_leaves(
    out: MutableBytes,
    leaves: MutableTable,
    scratch: MutableBytes,
    first_page: int,
    first_row: int,
    values: Table,
    data: Bytes,
    columns: Table,
) -> tuple[int, int]:
    """Write rows to zeroed pages, numbered from `first_page`. `columns` has each one's kind and its row in `values`.

    `leaves` gets each leaf's page and last key. Returns the number of leaves and of pages.
    """
    count, last_page = 0, first_page - 1
    page = cells = content = 0
    for row in range(values.shape[1]):
        start, end = _record(scratch, row, values, data, columns)
        local = end - start
        if local > MOST_LOCAL:
            local = LEAST_LOCAL + (local - LEAST_LOCAL) % (PAGE - 4)
            local = local if local <= MOST_LOCAL else LEAST_LOCAL
        size = _varint_size(end - start) + _varint_size(first_row + row) + local + (4 if start + local < end else 0)
        if content - size < 8 + 2 * (cells + 1):
            last_page = leaves[count, 0] = _page_after(last_page)
            count, page, cells, content = count + 1, (last_page - first_page) * PAGE, 0, PAGE
            store1(out, page, LEAF)
        content -= size
        at = _put_varint(out, _put_varint(out, page + content, end - start), first_row + row)
        copy(out, at, scratch, start, local)
        if start + local < end:
            _put4(out, at + local, _page_after(last_page))
            last_page = _overflow(out, first_page, last_page, scratch, start + local, end)
        _put2(out, page + 8 + 2 * cells, content)
        cells += 1
        _put2(out, page + 3, cells)
        _put2(out, page + 5, content)
        leaves[count - 1, 1] = first_row + row
    return count, last_page + 1 - first_page


@kernel
def fill_interior(out: MutableBytes, children: Table) -> None:
    """Write the page above two or more others, each given by its number and its last key."""
    zero(out, 0, PAGE)
    content = PAGE
    for child in range(len(children) - 1):
        content -= 4 + _varint_size(children[child, 1])
        _put4(out, content, children[child, 0])
        _put_varint(out, content + 4, children[child, 1])
        _put2(out, 12 + 2 * child, content)
    store1(out, 0, INTERIOR)
    _put2(out, 3, len(children) - 1)
    _put2(out, 5, content)
    _put4(out, 8, children[len(children) - 1, 0])
