"""As much of Thrift's compact protocol as Parquet's footers and page headers need."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfr_arrow._storage.varints import varint, varint_at

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = *range(1, 10), 12


def integer(value: int) -> bytes:
    """Encode an integer that is not negative. Every width is stored the same way."""
    return varint(value << 1)


def binary(value: bytes) -> bytes:
    return varint(len(value)) + value


def list_of(kind: int, items: Sequence[bytes]) -> bytes:
    count = len(items)
    header = bytes([count << 4 | kind]) if count < 15 else bytes([15 << 4 | kind]) + varint(count)
    return header + b"".join(items)


def struct_of(*fields: tuple[int, int, int | bytes]) -> bytes:
    """Each field is a number, a type, and an integer or an encoded value. The numbers rise by less than 16."""
    parts, previous = [], 0
    for number, kind, value in fields:
        parts += [bytes([number - previous << 4 | kind]), integer(value) if isinstance(value, int) else value]
        previous = number
    return b"".join([*parts, b"\0"])


class Cursor:
    """Reads forward. `found` has the start, the end and the value of each wanted integer that `skip` has passed."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0
        self.found: list[tuple[int, int, int]] = []

    def varint(self) -> int:
        value, self.at = varint_at(self.data, self.at)
        return value

    def next_field(self, previous: int) -> tuple[int, int]:
        """Its number and type, or type 0 at the end of a struct."""
        step, kind = divmod(self.data[self.at], 16)
        self.at += 1
        return (previous + step if step or not kind else self.varint() >> 1), kind

    def find_field(self, wanted: int, previous: int = 0) -> None:
        """Go to the value of a field that the struct must have."""
        number, kind = self.next_field(previous)
        while number != wanted:
            self.skip(kind)
            number, kind = self.next_field(number)

    def list_header(self) -> tuple[int, int]:
        """The number of items and their type."""
        count, kind = divmod(self.data[self.at], 16)
        self.at += 1
        return (self.varint() if count == 15 else count), kind

    def skip(self, kind: int, wanted: Mapping[int, Any] | bool | None = None) -> None:
        """`wanted` is true for an integer, and for a struct it maps field numbers to what is wanted of each."""
        if I16 <= kind <= I64:
            start, value = self.at, self.varint()
            if wanted and value:
                self.found.append((start, self.at, value >> 1))
        elif kind == STRUCT:
            number, kind = self.next_field(0)
            while kind:
                if kind > FALSE:  # A boolean field is all in its header.
                    self.skip(kind, wanted.get(number) if isinstance(wanted, dict) else None)
                number, kind = self.next_field(number)
        elif kind == LIST:
            count, kind = self.list_header()
            for _ in range(count):
                self.skip(kind, wanted)
        else:
            size = self.varint() if kind == BINARY else {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}[kind]
            self.at += size
