"""The exceptions. Each says where and why, and survives pickling."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
    """The base of this library's errors, raised itself for a limit, a missing shard or a file that changed.

    `reason` says what is wrong. `path`, `record` (counted from 0) and `offset` (in uncompressed bytes) say where, and
    each is None if it is unknown. On an error that is given to `on_problem`, `size` is the number of bytes that were
    skipped.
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
    """A CRC does not match, the compressed stream is damaged, or the file is of another format."""


class TruncatedFileError(CorruptRecordError):
    """A `CorruptRecordError` for a file that ends in the middle of a record or of a compressed stream."""


class DecodeError(TFRecordError):
    """A record is intact, but does not parse as the message that was expected, such as an Example."""


class SchemaError(TFRecordError):
    """A value does not fit its column's type, or a column does not exist or cannot be stored."""


def unknown_column(name: str, known: Iterable[str]) -> SchemaError:
    """The error for a name that is no column, with the nearest names that are."""
    by_folded = {other.casefold(): other for other in known}
    near = [by_folded[match] for match in difflib.get_close_matches(name.casefold(), by_folded)]
    if near:
        return SchemaError(f"no column {name!r}; did you mean {' or '.join(map(repr, near))}?")
    listed = ", ".join(map(repr, list(by_folded.values())[:8])) + (", ..." if len(by_folded) > 8 else "")
    return SchemaError(f"no column {name!r}; " + (f"the columns are {listed}" if listed else "there are no columns"))


@contextmanager
def needing(requirement: str, purpose: str) -> Iterator[None]:
    """Put this round the import of an optional package, so that its failure says what to install."""
    try:
        yield
    except ImportError as error:
        # The shell of Windows takes only double quotes, and every other shell takes those too.
        message = f'{purpose} needs a package that is missing or too old ({error}): pip install "{requirement}"'
        raise ModuleNotFoundError(message, name=error.name) from error
