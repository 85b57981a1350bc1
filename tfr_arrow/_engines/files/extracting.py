"""Save the values of a column as files, a batch at a time. Only the files' names stay in memory."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from uuid import UUID

import pyarrow as pa

from tfr_arrow._core.formats import Source
from tfr_arrow._core.types import innermost, is_binary, is_bytes, type_name, unwrapped
from tfr_arrow._payloads.file_types import ARCHIVE, file_type_of, looks_like_json, looks_like_text
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.file_names import UniqueNames, safe_path
from tfr_arrow._storage.loose_files import LooseFiles
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow.errors import SchemaError, unknown_column

STEP = re.compile(r"[./]")
ROW_DIGITS, ITEM_DIGITS = 8, 4
EXTENSION = re.compile(r"\.[0-9]*[A-Za-z][A-Za-z0-9]*")


class Selector(NamedTuple):
    """A column, and the fields that lead to a value inside it."""

    column: str
    fields: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, source: Source) -> Self:
        """A column's own name may hold dots and slashes, so the longest start of the name that is a column wins."""
        starts = [name[: found.start()] for found in STEP.finditer(name)]
        schema = ScanPlan.sampled(source.quietly()).schema if starts else pa.schema([])
        for start in () if name in schema.names else reversed(starts):
            if start in schema.names and pa.types.is_struct(innermost(schema.field(start).type)[0]):
                return cls(start, tuple(STEP.split(name[len(start) + 1 :])))
        return cls(name)

    def type_in(self, schema: pa.Schema) -> tuple[pa.DataType, int]:
        """The type of the values, and how many lists they are inside."""
        kind, depth = innermost(schema.field(self.column).type)
        for name in self.fields:
            if name not in (known := kind.names if pa.types.is_struct(kind) else []):
                raise unknown_column(name, known)
            kind, more = innermost(kind.field(name).type)
            depth += more
        return kind, depth

    def __str__(self) -> str:
        return "/".join([self.column, *self.fields])


class Stem(NamedTuple):
    """What a row's files are named after. One that `is_given` is the user's text, and may have its extension."""

    path: str
    is_given: bool


@dataclass(frozen=True)
class Extraction:
    """`row_column` is the column that numbers the source's rows."""

    values: Selector
    name_by: Selector | None
    row_column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.values.column, (self.name_by or self.values).column, self.row_column]))

    def write(self, plan: ScanPlan, batches: Iterable[pa.RecordBatch], outputs: LooseFiles) -> WriteResult:
        values = self._checked(plan.schema_of(self.columns))
        store, names, rows = outputs.store, UniqueNames(), 0
        files: dict[str, str] = {}

        def jobs() -> Iterator[list[tuple[str, bytes]]]:
            nonlocal rows
            for batch in batches:
                job = []
                for stem, cell in zip(self._stems(batch), batch[values.column].to_pylist(), strict=True):
                    items = list(_items(cell, values.fields))
                    rows += bool(items)
                    for suffix, value in items:
                        content = value.encode() if isinstance(value, str) else value
                        name = names.take(_file_name(stem, suffix, content, isinstance(value, str)))
                        files[name] = outputs.temporary()
                        job.append((files[name], content))
                if job and len(files) == len(job):  # A second run is refused now, and not after all the work.
                    outputs.check(list(files), plan.source.files)
                yield job

        def save(item: tuple[str, bytes]) -> None:
            with store.create(item[0]) as file:
                file.write(item[1])

        with closing(map_shared(lambda job: store.each(save, job), jobs(), plan.source.options.workers, 1)) as saved:
            for _ in saved:
                pass
        outputs.check(list(files), plan.source.files)
        return WriteResult(outputs.publish(files), rows)

    def _checked(self, schema: pa.Schema) -> Selector:
        """Refuse types that make no files or no names, and return the selector of the files' content."""
        if self.name_by:
            kind, depth = self.name_by.type_in(schema)
            if depth or pa.types.is_nested(kind):
                raise SchemaError(f"column {str(self.name_by)!r} has several values in a row, so it cannot name files")
        values, (kind, _) = self.values, self.values.type_in(schema)
        if pa.types.is_struct(kind) and "bytes" in kind.names:  # Hugging Face keeps a picture or a sound so.
            values = values._replace(fields=(*values.fields, "bytes"))
            kind, _ = values.type_in(schema)
        if not is_bytes(kind) and not pa.types.is_null(kind):
            inner = kind.names if pa.types.is_struct(kind) else []
            advice = f"name one of its fields, such as '{values}/{inner[0]}'" if inner else "name another column"
            raise SchemaError(f"column {str(values)!r} holds {type_name(kind)}, not bytes or text; {advice}")
        return values

    def _stems(self, batch: pa.RecordBatch) -> list[Stem]:
        numbered = [Stem(f"{row:0{ROW_DIGITS}d}", is_given=False) for row in batch[self.row_column].to_pylist()]
        if not self.name_by:
            return numbered
        column = batch[self.name_by.column]
        for name in self.name_by.fields:
            column = column.flatten()[column.type.get_field_index(name)]
        if not is_binary(unwrapped(column.type)):
            column = column.cast(pa.large_string())
        texts = (each.decode(errors="surrogateescape") if isinstance(each, bytes) else each for each in column.tolist())
        paths = (safe_path(str(text or "")) for text in texts)
        return [Stem(path, is_given=True) if path else other for path, other in zip(paths, numbered, strict=True)]


def _items(value: Any, fields: Sequence[str], suffix: str = "") -> Iterator[tuple[str, bytes | str]]:
    """Each value in a cell that is not null, with its place in the lists around it."""
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _items(item, fields, f"{suffix}-{number:0{ITEM_DIGITS}d}")
    elif isinstance(value, dict):
        yield from _items(value[fields[0]], fields[1:], suffix)
    elif value is not None:
        yield suffix, value.bytes if isinstance(value, UUID) else value


def _file_name(stem: Stem, suffix: str, content: bytes, is_text: bool) -> str:
    """A name keeps the extension that it has, unless the content shows that it is of another type."""
    start, own = posixpath.splitext(stem.path)
    if not EXTENSION.fullmatch(own):
        start, own = stem.path, ""
    if (file_type := file_type_of(content)) is None:
        # Bytes that were packed from a file such as LICENSE must get that name back.
        if own or (stem.is_given and not is_text):
            return start + suffix + own
        if not is_text and not looks_like_text(content):
            return f"{start}{suffix}.bin"
        return start + suffix + (".json" if looks_like_json(content) else ".txt")
    extensions = file_type.extensions.split()
    # Many formats are archives inside, such as .docx and .npz.
    if own.lower() in extensions or (own and file_type.family == ARCHIVE):
        return start + suffix + own
    return stem.path + suffix + extensions[0]
