"""Rebuild the `.db` index beside a shard."""

import posixpath
import re

from tfr_arrow._core.formats import Source
from tfr_arrow._formats.mindrecord.container import MindRecordContainer
from tfr_arrow._formats.mindrecord.index import IndexWriter, current_index
from tfr_arrow._formats.mindrecord.patched_file import patched_file
from tfr_arrow._formats.mindrecord.shard_writer import stored_rows
from tfr_arrow._storage.files import Borrowed
from tfr_arrow._storage.outputs import OutputSet, WriteResult
from tfr_arrow.errors import TFRecordError


def rebuild_indexes(source: Source, overwrite: bool = False) -> WriteResult:
    """Write the `.db` of each shard whose own is lost, stale or of another name; with `overwrite`, of every shard."""
    assert isinstance(source.container, MindRecordContainer)
    written, rows = [], 0
    for shard in source.container.shards.values():
        if isinstance(shard.file.origin, Borrowed):
            raise TFRecordError("an index goes beside its shard, so name the shard by its path", shard.file.path)
        with current_index(shard, named=True) as index:
            if index and not overwrite:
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
