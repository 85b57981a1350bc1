"""Name a set of MindRecord shards, find the one that is there already, and publish a new set or an append."""

import posixpath
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import pyarrow as pa

from tfr_arrow._core.options import WriteOptions
from tfr_arrow._core.outputs import Output, Sink, Writer
from tfr_arrow._formats.mindrecord.flattening import parsed_fill
from tfr_arrow._formats.mindrecord.header import Shard
from tfr_arrow._formats.mindrecord.identify import HEAD_BYTES, starts_with_header
from tfr_arrow._formats.mindrecord.layout import ColumnMap, description_in
from tfr_arrow._formats.mindrecord.opening import noted_layout
from tfr_arrow._formats.mindrecord.settings import check_append, fields_by_leaf, new_header, new_names
from tfr_arrow._formats.mindrecord.shard_sets import name_of, shard_names, whole_set
from tfr_arrow._formats.mindrecord.writer import MindRecordWriter
from tfr_arrow._storage.destinations import Destination
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.outputs import OutputSet
from tfr_arrow._storage.stores import LocalStore, Store, join
from tfr_arrow.errors import SchemaError, TFRecordError, unknown_column

NAME_IN_A_FOLDER = "part.mindrecord"


class MindRecordOutput(Output):
    """Each shard's header names all the shards of its set, so their number must be known from the start."""

    suffix = ".mindrecord"
    can_be_written_in_tasks = False

    def checked(self, dest: Destination) -> Self:
        options = self.options
        dest.refuse_standard_output("MindRecord, with its index,")
        if options.append and (options.overwrite or options.partition_by):
            raise ValueError(f"pass append or {'overwrite' if options.overwrite else 'partition_by'}, not both")
        for name in set(options.partition_by) & set(options.fill_null or ()):
            raise ValueError(f"column {name!r} names folders, which would contradict its fill_null; fill it beforehand")
        return self if options.partition_by else replace(self, name=self.name or NAME_IN_A_FOLDER)

    def shard_sizes(self, rows: int, shards: int) -> list[int]:
        return [stop - start for start, stop in pairwise(rows * number // shards for number in range(shards + 1))]

    def file_name(self, number: int, count: int) -> str:
        return shard_names(self.name or NAME_IN_A_FOLDER, self.options.shards or 1)[number]

    @property
    def members(self) -> str:
        return rf"{re.escape(self.name or NAME_IN_A_FOLDER)}[0-9]*(\.db)?"

    def output_set(self) -> OutputSet:
        outputs = super().output_set()
        if self.name:  # Only headers tell which numbered files are this set's, and `claimed` reads those.
            outputs.members = re.compile("")
        return outputs

    def claimed(self, outputs: OutputSet) -> "MindRecordOutput":
        if not self.name:
            return self
        existing = _existing_shards(self.store, self.folder, self.name)
        if self.options.append and existing:
            shards = whole_set(Shard.opened(existing[0]))
            options = self.options.changed(shards=None)
            return _Append(self.store, self.folder, name_of(shards[-1].file), "", options, shards, self.options)
        names = {*new_names(self.options, self.name), *map(name_of, existing)}
        outputs.claim(rf"({'|'.join(map(re.escape, names))})(\.db)?")
        return self

    def writer(self, schema: pa.Schema, first: pa.RecordBatch | None, sink: Sink) -> Writer:
        fills = self.options.fill_null or {}
        layout = _checked_fills(ColumnMap.of(_typed_by_fills(schema, fills)), fills)
        header = new_header(self.options, self.name or NAME_IN_A_FOLDER, layout, first)
        return MindRecordWriter(sink, header, layout, header.desc, fills)

    def publish(self, outputs: OutputSet, files: dict[str, str]) -> list[str]:
        """The result lists the shards, each of which is followed by its index."""
        return outputs.publish(files)[::2]


@dataclass(frozen=True)
class _Append(MindRecordOutput):
    """The last shard is written anew with the rows added, so the order holds and one rename commits them all."""

    shards: Sequence[Shard]
    given: WriteOptions

    def writer(self, schema: pa.Schema, first: pa.RecordBatch | None, sink: Sink) -> Writer:
        file, header = last = self.shards[-1]
        if file.size > header.end + 1 and file.read(file.size - 4, 4) == b"HASH":
            raise TFRecordError("this MindRecord file ends in a hash, which an append would make wrong", file.path)
        noted, fills = noted_layout(self.shards), self.options.fill_null or {}
        layout = _checked_fills(noted or ColumnMap.as_stored(header.fields), fills)
        check_append(self.given, header, layout)
        if sorted(schema.names) != sorted(layout.schema.names):
            reason = f"the rows to append have the columns {schema.names}, but the set has {layout.schema.names}"
            raise SchemaError(reason, file.path)
        return MindRecordWriter(sink, header, layout, description_in(header.desc) if noted else None, fills, last)

    def publish(self, outputs: OutputSet, files: dict[str, str]) -> list[str]:
        file, store = self.shards[-1].file, self.store
        outputs.refuse_own_input([name_of(shard.file) for shard in self.shards])
        if f"{self.name}.db" not in files:  # There were no rows, so nothing was written.
            return []
        for temporary in files.values():
            store.sync(temporary)
            if isinstance(store, LocalStore):
                shutil.copymode(store.absolute(file.path), store.absolute(temporary))
        file.read(0, 1)  # This raises if another writer has replaced it since.
        # A commit marker would make readers refuse the old rows, and an index that lags can be rebuilt.
        for name, temporary in files.items():
            store.move(temporary, join(self.folder, name))
        return [file.path]


def _existing_shards(store: Store, folder: str, name: str) -> list[DataFile]:
    """The file of that name, or the shards that were written under it. `train1` may well be a set of its own."""
    found = []
    for entry in sorted(store.entries(folder)):
        own = posixpath.basename(entry.path)
        if entry.is_folder or entry.size is None or not re.fullmatch(rf"{re.escape(name)}[0-9]*", own):
            continue
        file = DataFile.stored(store, entry)
        if own == name:
            found.append(file)
        elif starts_with_header(file.read(0, HEAD_BYTES)):
            with suppress(TFRecordError):
                addresses = Shard.opened(file).header.addresses
                found += [file] if own in addresses and addresses == shard_names(name, len(addresses)) else []
    return found


def _typed_by_fills(schema: pa.Schema, fills: Mapping[str, Any]) -> pa.Schema:
    """A column that is all nulls takes the type of what fills it."""
    for index, field in enumerate(schema):
        if pa.types.is_null(field.type) and field.name in fills:
            schema = schema.set(index, field.with_type(pa.scalar(parsed_fill(fills[field.name])).type))
    return schema


def _checked_fills(layout: ColumnMap, fills: Mapping[str, Any]) -> ColumnMap:
    known = [*layout.schema.names, *fields_by_leaf(layout)] if fills else []
    for name in fills:
        if name not in known:
            raise unknown_column(name, known)
    return layout
