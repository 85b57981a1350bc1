"""Put encoded rows into the pages of a shard and into its index, and read them out of an existing shard as they are."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import LARGEST_RECORD_LIMIT, ReadOptions
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._formats.mindrecord.container import MindRecordContainer, PageRows
from tfr_arrow._formats.mindrecord.encoder import Encoded, UncopiedBlobs
from tfr_arrow._formats.mindrecord.header import Extent, Group, Header, Shard
from tfr_arrow._formats.mindrecord.index import IndexWriter, has_current_index, places_of
from tfr_arrow._formats.mindrecord.patched_file import PatchedFile, patched_file
from tfr_arrow._formats.mindrecord.runs import RecordRun
from tfr_arrow._formats.mindrecord.scalars import WIDER, Scalars
from tfr_arrow._storage.files import Borrowed
from tfr_arrow._storage.outputs import OutputSet, WriteResult
from tfr_arrow.errors import CorruptRecordError, DecodeError, SchemaError, TFRecordError


class ShardWriter:
    """Records go straight to their places, so no page is held in memory. A group ends when either page is full."""

    def __init__(self, file: PatchedFile, index: IndexWriter, header: Header) -> None:
        self._file, self._index, self._header = file, index, header
        self._groups: list[Group] = []

    def add(self, rows: Encoded, first_row: int) -> None:
        """`first_row` is the number that an error should give the first of them."""
        page_size = self._header.page_size
        sizes = np.maximum(np.diff(rows.raw.bounds), np.diff(rows.blobs.bounds))
        if sizes.max() > page_size:
            row = int(np.argmax(sizes > page_size))
            reason = f"row {first_row + row} needs a page of {sizes[row]:,} bytes"
            raise SchemaError(f"{reason}, but page_size is {page_size}")
        start, places = 0, []
        while start < len(sizes):
            group = self._groups[-1] if self._groups else self._new_group(needs_raw_page=True)
            raw_stop = self._fitting(rows.raw, start, group.raw)
            blob_stop = self._fitting(rows.blobs, start, group.blob)
            stop = min(raw_stop, blob_stop)
            if stop == start:
                self._new_group(needs_raw_page=raw_stop == start)
                continue
            raw, blob = self._write(rows.raw, start, stop, group.raw), self._write(rows.blobs, start, stop, group.blob)
            places.append(places_of(group, raw, blob))
            self._groups[-1] = group._replace(
                rows=group.rows + stop - start,
                raw=group.raw._replace(end=int(raw[-1])),
                blob=group.blob._replace(end=int(blob[-1])),
            )
            start = stop
        self._index.add(np.hstack(places), rows.scalars)

    def finish(self, desc: str) -> None:
        header = replace(self._header, desc=desc, groups=self._groups)
        serialized = header.serialized()
        if len(serialized) > header.header_size:
            raise ValueError(
                f"the header needs {len(serialized):,} bytes, but header_size is {header.header_size};"
                " write with a larger header_size, a larger page_size or more shards"
            )
        self._file.write_at(0, serialized)
        self._index.finish()

    def _new_group(self, *, needs_raw_page: bool) -> Group:
        last = self._groups[-1] if self._groups else Group(-1, 0, 0, Extent(-1, 0, 0), Extent(-1, 0, 0))
        page = max(last.raw.page, last.blob.page) + 1
        raw = Extent(page + 1, 0, 0) if needs_raw_page else last.raw._replace(start=last.raw.end)
        self._groups.append(Group(last.id + 1, last.first_row + last.rows, 0, raw, Extent(page, 0, 0)))
        return self._groups[-1]

    def _fitting(self, records: RecordRun | UncopiedBlobs, start: int, used: Extent) -> int:
        """The first record from `start` on that does not fit in the rest of a page."""
        return int(records.bounds.searchsorted(records.bounds[start] + self._header.page_size - used.end, "right")) - 1

    def _write(self, records: RecordRun | UncopiedBlobs, start: int, stop: int, used: Extent) -> np.ndarray:
        """Add records to a page, and return their bounds in it."""
        bounds = records.bounds[start : stop + 1]
        self._file.write_at(self._header.span(used)[1], *records.parts(start, stop))
        return bounds + (used.end - bounds[0])


def stored_rows(shard: Shard) -> Iterator[tuple[Encoded, np.ndarray]]:
    """A shard's records as they are, with their places for its index. Damage is an error."""
    file, header = shard
    container = MindRecordContainer({file.number: shard}, ReadOptions(max_record_bytes=LARGEST_RECORD_LIMIT))
    fields = [field._replace(type=WIDER.get(field.type, field.type)) for field in header.fields if not field.is_blob]
    for group in header.groups:
        first, raw_at, blob_at = group.first_row, group.raw.start, 0
        for chunk in container.chunks(file, group, range(first, first + group.rows), CHUNK_BYTES):
            if chunk.error:
                raise chunk.error.counted_from(first)
            rows = chunk.rows
            assert isinstance(rows, PageRows)
            raw, blobs = rows.piece.raw, rows.piece.blobs()
            if blobs.fault:
                raise CorruptRecordError(blobs.fault, *rows.place(blobs.records)).counted_from(first)
            scalars = Scalars(fields, header.index_fields, raw, rows.picks)
            if scalars.faults:
                row = min(scalars.faults)
                raise DecodeError(scalars.faults[row], *rows.place(row)).counted_from(first)
            yield Encoded(raw, blobs, scalars), places_of(group, raw_at + raw.bounds, blob_at + blobs.bounds)
            first, raw_at, blob_at = first + len(rows), raw_at + raw.bounds[-1], blob_at + blobs.bounds[-1]


def rebuild_indexes(source: Source, overwrite: bool) -> WriteResult:
    """Write the `.db` of each shard whose own is lost, stale or of another name; with `overwrite`, of every shard."""
    assert isinstance(source.container, MindRecordContainer)
    written, rows = [], 0
    for shard in source.container.shards.values():
        if isinstance(shard.file.origin, Borrowed):
            raise TFRecordError("an index goes beside its shard, so name the shard by its path", shard.file.path)
        if not overwrite and has_current_index(shard):
            continue
        store, entry = shard.file.origin
        folder, name = posixpath.split(entry.path)
        with OutputSet(store, folder, f"{name}.db", re.escape(f"{name}.db"), overwrite=True) as outputs:
            with patched_file(store, temporary := outputs.temporary()) as file:
                writer = IndexWriter(file, name, shard.header)
                for records, places in stored_rows(shard):
                    writer.add(places, records.scalars)
                writer.finish()
            written += outputs.publish({f"{name}.db": temporary})
        rows += shard.header.rows
    return WriteResult(written, rows)
