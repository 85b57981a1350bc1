"""The exceptions. Each says where and why, and survives pickling."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple, Self


def printable(text: str) -> str:
    """Escape whatever could steer a terminal or break a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Place(NamedTuple):
    """A file, a record's number in it (from 0), and where that record starts in the uncompressed stream."""

    path: str | None = None
    record: int | None = None
    offset: int | None = None

    def __str__(self) -> str:
        labelled = zip(("", "record ", "byte "), self, strict=True)
        return ", ".join(f"{label}{value}" for label, value in labelled if value is not None)


class TFRecordError(Exception):
    """The base of this library's errors. `path`, `record` and `offset` are None where unknown.

    `size` is the number of bytes that were passed over, on an error given to `on_problem`.
    """

    def __init__(
        self,
        reason: str,
        path: str | None = None,
        record: int | None = None,
        offset: int | None = None,
        size: int | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path
        self.record = record
        self.offset = offset
        self.size = size

    def __str__(self) -> str:
        place = str(Place(self.path, self.record, self.offset))
        return printable(f"{place}: {self.reason}" if place else self.reason)

    def counted_from(self, first_record: int | None) -> Self:
        """A copy whose record number, within a chunk until now, is within the file.

        Raising a copy also keeps the error out of a cycle with its traceback, which would pin the chunk's buffers.
        """
        record = None if self.record is None or first_record is None else self.record + first_record
        return type(self)(self.reason, self.path, record, self.offset, self.size)


class CorruptRecordError(TFRecordError):
    """The framing or the compression is damaged, or the file is of another format."""


class TruncatedFileError(CorruptRecordError):
    """The file ends inside a record or inside a compressed stream."""


class DecodeError(TFRecordError):
    """A record is intact, but is not the message that it should be."""


class SchemaError(TFRecordError):
    """Values do not fit a column, or a column does not exist or cannot be stored."""


def unknown_column(name: str, known: Iterable[str]) -> SchemaError:
    """The error for a name that is no column, with the nearest names that are."""
    by_folded = {other.casefold(): other for other in known}
    near = [by_folded[match] for match in difflib.get_close_matches(name.casefold(), by_folded)]
    if near:
        return SchemaError(f"no column {name!r}; did you mean {' or '.join(map(repr, near))}?")
    listed = ", ".join(map(repr, list(by_folded.values())[:8])) + (", ..." if len(by_folded) > 8 else "")
    return SchemaError(f"no column {name!r}; " + (f"the columns are {listed}" if listed else "there are no columns"))
