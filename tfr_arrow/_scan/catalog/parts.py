"""Read one part of a catalog: the index of some whole files, their records' offsets, and their small columns.

No byte of a part is used before its checksum has been compared. Whatever is wrong raises `DamagedCatalog`.
"""

import io
import json
import re
import warnings
from base64 import b64decode
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from tfr_arrow._payloads.example.leaves import STEPS_SUFFIX
from tfr_arrow._scan.catalog.validation import COLUMNS, OFFSETS, check_index
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import TFRecordError

VERSION = 1
INDEX = ".json"
# A name begins with the time, so later parts sort last.
PART_FILE = re.compile(r"(catalog-[0-9a-f]{16}-[0-9a-f]{8})\.(json|offsets|parquet|draft)")
ENVELOPE = re.compile(rb'\{"version": ([1-9][0-9]{0,8}), "crc32c": ([0-9]{1,10}), "part": ')
# Offsets that are to stay on disk are checked in blocks of this size.
CHECKED_BYTES = 4 << 20


class DamagedCatalog(Exception):
    """It never reaches users: they get a warning, and the data files are read."""


class LaterVersion(DamagedCatalog):
    pass


@dataclass
class Alarm:
    """Warns that a catalog is being ignored, at most once for each opened source."""

    has_rung: bool = False

    def ring(self, damage: Exception) -> None:
        if not self.has_rung:
            self.has_rung = True
            warnings.warn(f"ignoring a catalog: {damage}; to make it again, run tfr-arrow catalog", stacklevel=2)


def index_bytes(index: Mapping[str, Any]) -> bytes:
    body = json.dumps(index).encode()
    return b'{"version": %d, "crc32c": %d, "part": %s}' % (VERSION, crc32c(body), body)


def _read(file: DataFile, offset: int, size: int, checksum: int | None = None) -> bytes:
    try:
        content = file.read(offset, size)
    except (OSError, TFRecordError) as error:
        raise DamagedCatalog(f"{file.path} cannot be read ({error})") from None
    if checksum is not None and crc32c(content) != checksum:
        raise DamagedCatalog(f"{file.path} is damaged")
    return content


@dataclass(eq=False)
class Part:
    """`index` is the parsed JSON, and `files` has the part's own files, by suffix.

    The part's rows are those of its data files, end to end.
    """

    name: str
    index: dict[str, Any] = field(repr=False)
    files: dict[str, DataFile] = field(repr=False)

    @classmethod
    def load(cls, name: str, files: dict[str, DataFile]) -> "Part":
        file = files[INDEX]
        content = _read(file, 0, file.size)
        envelope = ENVELOPE.match(content)
        if envelope is None or crc32c(body := content[envelope.end() : -1]) != int(envelope[2]):
            raise DamagedCatalog(f"{file.path} is damaged")
        if int(envelope[1]) != VERSION:
            raise LaterVersion(f"{file.path} is from a later version of tfr_arrow")
        try:
            part = cls(name, json.loads(body), files)
            part.template.validate(full=True)
            check_index(part.index, len(set(part.template.schema.names)))
        except (ValueError, TypeError, LookupError, RecursionError, OSError, StopIteration, pa.ArrowException) as error:
            raise DamagedCatalog(f"{file.path} is not as tfr_arrow writes it ({error!r})") from None
        for suffix, size in part.index["sizes"].items():
            if suffix not in files or files[suffix].size != size:
                raise DamagedCatalog(f"{file.path.removesuffix(INDEX)}{suffix} is missing or cut short")
        return part

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, (self.name, self.index, self.files)

    @cached_property
    def template(self) -> pa.RecordBatch:
        """No rows, but the columns' types and dictionaries."""
        return pa.ipc.open_stream(b64decode(self.index["template"])).read_next_batch()

    @cached_property
    def positions(self) -> dict[str, int]:
        """The columns that it holds, and where each is in `template`."""
        lost = self.index["lost"]
        return {name: position for position, name in enumerate(self.template.schema.names) if name not in lost}

    @cached_property
    def first_rows(self) -> list[int]:
        """Where each data file's rows begin, and last the number of rows."""
        return [0, *accumulate(self.index["counts"])]

    @cached_property
    def group_rows(self) -> list[int]:
        """Where each row group begins."""
        return [0, *accumulate(group["rows"] for group in self.index["groups"])]

    def holds(self, schema: pa.Schema) -> bool:
        """Whether it can give these columns, with just these types."""
        stored, positions = self.template.schema, self.positions
        return all(
            stored.field(positions[column.name]).equals(column, check_metadata=True)
            if column.name in positions
            else column.nullable and self._lacks(column.name)
            for column in schema
        )

    def _lacks(self, name: str) -> bool:
        """Whether none of its records has a feature that could give this column, which is then all nulls."""
        features = self.index["features"]
        return features is not None and not any(_may_give(feature, name) for feature in features)

    def slices(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Each row group that has some of these rows, and where they start and stop in it."""
        while start < stop:
            group = bisect_right(self.group_rows, start) - 1
            first, end = self.group_rows[group], min(self.group_rows[group + 1], stop)
            yield group, start - first, end - first
            start = end

    def fetch(self, group: int, names: Sequence[str]) -> dict[int, memoryview]:
        """The checked bytes of a row group's columns, by their offsets in the Parquet file."""
        spans = self.index["groups"][group]["columns"]
        runs: list[list[list[int]]] = []  # Columns that lie side by side are read with one request.
        for span in sorted(spans[self.positions[name]] for name in names if name in self.positions):
            if not runs or _end(runs[-1][-1]) != span[0]:
                runs.append([])
            runs[-1].append(span)
        file, fetched = self.files[COLUMNS], {}
        for run in runs:
            start = run[0][0]
            content = memoryview(_read(file, start, _end(run[-1]) - start))
            for offset, size, checksum in run:
                fetched[offset] = content[offset - start :][:size]
                if crc32c(fetched[offset]) != checksum:
                    raise DamagedCatalog(f"{file.path} is damaged")
        return fetched

    def decoder_of(self, group: int, schema: pa.Schema) -> Callable[[], list[pa.Array]]:
        """Fetch a row group's columns. The result decodes them, on any thread, and cannot meet damage."""
        spans = self.fetch(group, schema.names)
        return partial(self._decoded, group, schema, spans, self._metadata if spans else None)

    def check(self) -> None:
        """Compare every checksum."""
        for place in range(len(self.index["counts"])):
            Entry(self, place, True).check_bounds()
        self.check_columns(range(len(self.index["groups"]) if self.positions else 0), list(self.positions))

    def check_columns(self, groups: Collection[int], names: Sequence[str]) -> None:
        if groups:
            _read(self.files[COLUMNS], *self.index["footer"])
        for group in groups:
            self.fetch(group, names)

    @cached_property
    def _metadata(self) -> Any:
        import pyarrow.parquet as pq  # It is slow to import.

        return pq.read_metadata(pa.BufferReader(_read(self.files[COLUMNS], *self.index["footer"])))

    @cached_property
    def _first_leaves(self) -> list[int]:
        """Parquet numbers the innermost fields, its leaves. This has the number of each column's first."""
        return [0, *accumulate(map(_leaf_count, self.template.schema.types))]

    def _decoded(self, group: int, schema: pa.Schema, spans: dict[int, memoryview], metadata: Any) -> list[pa.Array]:
        import pyarrow.parquet as pq

        if positions := [self.positions[name] for name in schema.names if name in self.positions]:
            # `ParquetFile` would list every column's path again for each row group.
            reader, leaves = pq.ParquetReader(), self._first_leaves
            reader.open(_Spans(spans, self.files[COLUMNS].size), metadata=metadata, pre_buffer=False)
            wanted = [leaf for position in positions for leaf in range(leaves[position], leaves[position + 1])]
            table = reader.read_row_group(group, wanted, use_threads=False)

        def array_of(column: pa.Field) -> pa.Array:
            if (position := self.positions.get(column.name)) is None:
                return pa.nulls(self.index["groups"][group]["rows"], column.type)
            chunks = table[str(position)].chunks
            array = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
            if pa.types.is_dictionary(column.type):
                dictionary = self.template.column(position).dictionary
                return pa.DictionaryArray.from_arrays(array, dictionary, ordered=column.type.ordered)
            # Parquet has its own name for a list's items.
            return array if array.type.equals(column.type, check_metadata=True) else array.cast(column.type)

        return list(map(array_of, schema))


class Entry(NamedTuple):
    """What a part knows of its data file number `place`.

    `is_decoded` says that the part was made with this read's decoding options. Otherwise only the file's count, offsets
    and compression can be used.
    """

    part: Part
    place: int
    is_decoded: bool

    def noted(self, name: str) -> Any:
        """This file's item in one of the index's lists."""
        return self.part.index[name][self.place]

    def survey(self, name: str) -> str | None:
        number = self.noted(name)
        return None if number is None else self.part.index["survey_texts"][number]

    @property
    def rows(self) -> int:
        return self.noted("counts")

    @property
    def first_row(self) -> int:
        return self.part.first_rows[self.place]

    @property
    def first_bound(self) -> int:
        """Where the file's `bounds` begin among the part's. Each file has one more of them than it has rows."""
        return self.first_row + self.place

    def bounds(self) -> np.ndarray:
        """Each record's offset in the uncompressed stream, and then the stream's size."""
        content = _read(self.part.files[OFFSETS], 8 * self.first_bound, 8 * (self.rows + 1), self.noted("checksums"))
        return np.frombuffer(content, "<i8")

    def check_bounds(self) -> None:
        """Compare the checksum of `bounds`, without holding them all in memory."""
        file, start = self.part.files[OFFSETS], 8 * self.first_bound
        stop, checksum = start + 8 * (self.rows + 1), 0
        for offset in range(start, stop, CHECKED_BYTES):
            checksum = crc32c(_read(file, offset, min(CHECKED_BYTES, stop - offset)), checksum)
        if checksum != self.noted("checksums"):
            raise DamagedCatalog(f"{file.path} is damaged")


def _end(span: Sequence[int]) -> int:
    offset, size, _ = span
    return offset + size


def _may_give(feature: str, column: str) -> bool:
    """A struct's features begin with its name, and a feature list's column may have a suffix."""
    is_leaf = feature.startswith(column) and not feature[len(column) :][:1].isalnum()
    return is_leaf or column.startswith(feature + STEPS_SUFFIX)


def _leaf_count(kind: pa.DataType) -> int:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return sum(_leaf_count(kind.field(index).type) for index in range(kind.num_fields)) or 1


class _Spans(io.RawIOBase):
    """A file of which only some spans are at hand, so that Parquet's reader sees only bytes that were checked."""

    def __init__(self, spans: Mapping[int, memoryview], size: int) -> None:
        self._starts = sorted(spans)
        self._spans, self._size, self._position = spans, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        start = self._starts[bisect_right(self._starts, self._position) - 1]
        content = self._spans[start][self._position - start :][:size]
        self._position += len(content)
        return content
