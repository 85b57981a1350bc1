"""`write_mindrecord`: a new set of shards, or more rows for one that exists."""

import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow as pa

from tfr_arrow._engines.scanned_files import scanned_files
from tfr_arrow._engines.tables import as_reader, known_rows
from tfr_arrow.errors import SchemaError, TFRecordError, unknown_column
from tfr_arrow._formats.mindrecord.flattening import parsed_fill
from tfr_arrow._formats.mindrecord.header import Shard
from tfr_arrow._formats.mindrecord.identify import starts_with_header
from tfr_arrow._formats.mindrecord.layout import Layout, description_in
from tfr_arrow._formats.mindrecord.settings import Settings, fields_by_leaf
from tfr_arrow._formats.mindrecord.shard_sets import name_of, shard_names, whole_set
from tfr_arrow._core.options import require_at_least, usable_cores
from tfr_arrow._formats.mindrecord.opening import noted_layout
from tfr_arrow._formats.mindrecord.writer import MindRecordWrite
from tfr_arrow._storage.destinations import destination
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.outputs import OutputSet, WriteResult
from tfr_arrow._storage.stores import LocalStore, Store, join
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES

NAME_IN_A_FOLDER = "part.mindrecord"


def write_mindrecord(
    data: Any,
    dest: str | os.PathLike[str],
    *,
    shards: int | None = None,
    index_fields: Sequence[str] | None = None,
    page_size: int | None = None,
    header_size: int | None = None,
    description: str | None = None,
    statistics: Sequence[Mapping[str, Any]] | None = None,
    fill_null: Mapping[str, Any] | None = None,
    append: bool = False,
    overwrite: bool = False,
    filesystem: Any = None,
    threads: int | None = None,
) -> WriteResult:
    """Write an Arrow, Polars or pandas table or stream as MindRecord, with the `.db` index that MindSpore needs.

    With `shards`, each holds consecutive rows and has its number added to `dest`. `index_fields` are by default the
    integer columns. MindRecord has no nulls: `fill_null` gives, by column, the value to write in their place.
    `append` adds the rows after those of the set at `dest`, if there is one. The result lists the shards written.
    """
    reader = as_reader(data)
    return write_mindrecord_batches(
        reader.schema,
        reader,
        dest,
        scanned_files(data),
        rows=known_rows(data),
        shards=shards,
        index_fields=index_fields,
        page_size=page_size,
        header_size=header_size,
        description=description,
        statistics=statistics,
        fill_null=fill_null,
        append=append,
        overwrite=overwrite,
        filesystem=filesystem,
        threads=threads,
    )


def write_mindrecord_batches(
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    dest: str | os.PathLike[str],
    inputs: Sequence[DataFile],
    *,
    rows: int | None = None,
    fill_null: Mapping[str, Any] | None = None,
    append: bool = False,
    overwrite: bool = False,
    filesystem: Any = None,
    threads: int | None = None,
    **chosen: Any,
) -> WriteResult:
    """The batches come from the files `inputs`, and hold `rows`, if that is known. `chosen` is for `Settings`."""
    if append and overwrite:
        raise ValueError("pass append or overwrite, not both")
    require_at_least(1, "threads", threads)
    place = destination(dest, filesystem)
    place.refuse_standard_output("MindRecord, with its index,")
    chosen["shards"] = place.agreed_shards(chosen.get("shards"))
    settings, fills, threads = Settings(**chosen), fill_null or {}, threads or usable_cores()
    store, folder, name = place.store, posixpath.dirname(place.path), posixpath.basename(place.path) or NAME_IN_A_FOLDER
    # Which numbered files are this set's only their headers can tell, so it has no members until those are read.
    known_as = rf"{re.escape(name)}[0-9]*(\.db)?"
    with OutputSet(store, folder, name, "", overwrite=overwrite, known_as=known_as) as outputs:
        existing = _existing_shards(store, folder, name)
        if append and existing:
            outputs.keep_out_of(inputs)
            outputs.refuse_own_input([name_of(file) for file in existing])
            return _append(outputs, existing, schema, batches, settings, fills, threads)
        layout = _checked_fills(Layout.of(_typed_by_fills(schema, fills)), fills)
        header = settings.new_header(name, layout)
        outputs.claim(_with_indexes({*header.addresses, *map(name_of, existing)}))
        outputs.keep_out_of(inputs, header.addresses[:1])
        batches = filter(len, batches)
        if (first := next(batches, None)) is not None:
            header, batches = settings.with_room_for_categories(header, first), chain([first], batches)
        write = MindRecordWrite(outputs, header, layout, header.desc, fills, threads)
        write.write_set(batches, rows)
        return WriteResult(outputs.publish(write.files)[::2], write.rows)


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


def _with_indexes(names: Iterable[str]) -> str:
    return rf"({'|'.join(map(re.escape, names))})(\.db)?"


def _typed_by_fills(schema: pa.Schema, fills: Mapping[str, Any]) -> pa.Schema:
    """A column that is all nulls takes the type of what fills it."""
    for index, field in enumerate(schema):
        if pa.types.is_null(field.type) and field.name in fills:
            schema = schema.set(index, field.with_type(pa.scalar(parsed_fill(fills[field.name])).type))
    return schema


def _checked_fills(layout: Layout, fills: Mapping[str, Any]) -> Layout:
    known = [*layout.schema.names, *fields_by_leaf(layout)] if fills else []
    for name in fills:
        if name not in known:
            raise unknown_column(name, known)
    return layout


def _append(
    outputs: OutputSet,
    existing: Sequence[DataFile],
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    settings: Settings,
    fills: Mapping[str, Any],
    threads: int,
) -> WriteResult:
    """The last shard is written anew with the rows added, so the order holds and one rename commits them all."""
    shards = whole_set(Shard.opened(existing[0]))
    file, header = last = shards[-1]
    if file.size > header.end + 1 and file.read(file.size - 4, 4) == b"HASH":
        raise TFRecordError("this MindRecord file ends in a hash, which an append would make wrong", file.path)
    noted = noted_layout(shards)
    layout = _checked_fills(noted or Layout.as_stored(header.fields), fills)
    settings.check_append(header, layout)
    if sorted(schema.names) != sorted(layout.schema.names):
        reason = f"the rows to append have the columns {schema.names}, but the set has {layout.schema.names}"
        raise SchemaError(reason, file.path)
    store = outputs.store
    write = MindRecordWrite(outputs, header, layout, description_in(header.desc) if noted else None, fills, threads)
    write.write_extended(last, name_of(file), batches)
    for temporary in write.files.values():
        store.sync(temporary)
        if isinstance(store, LocalStore):
            shutil.copymode(store.absolute(file.path), store.absolute(temporary))
    file.read(0, 1)  # Raises if another writer has replaced it since.
    # No swap marker, which would make readers refuse the old rows: an index that lags can be rebuilt.
    for name, temporary in write.files.items():
        store.move(temporary, join(outputs.folder, name))
    return WriteResult([file.path] if write.files else [], write.rows)
