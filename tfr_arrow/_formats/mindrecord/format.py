"""MindRecord as a format."""

from typing import Any

from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.options import MindRecordKeywords, ReadOptions
from tfr_arrow._core.outputs import Output
from tfr_arrow._formats.mindrecord.identify import is_mindrecord, resembles_mindrecord
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Listing
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow.errors import TFRecordError


class MindRecord(Format):
    name, title, extension = "mindrecord", "MindRecord", r"\.(mindrecord|mr)/?$"
    write_keywords = MindRecordKeywords

    def opens(self, file: DataFile, head: bytes, options: ReadOptions) -> bool:
        return is_mindrecord(file, head, skips_damage=options.on_error == "skip")

    def resembles(self, file: DataFile, head: bytes) -> bool:
        return 0 in head and resembles_mindrecord(head, file.tail(head))

    def open(self, listing: Listing, options: ReadOptions) -> Source:
        from tfr_arrow._formats.mindrecord.opening import open_shards

        return open_shards(self, listing, options)

    def output_class(self) -> type[Output]:
        from tfr_arrow._formats.mindrecord.output import MindRecordOutput

        return MindRecordOutput

    def describe(self, source: Source) -> dict[str, Any]:
        from tfr_arrow._formats.mindrecord.opening import header_details

        return {"mindrecord": header_details(source.container)}

    def write_indexes(self, source: Source, dest: Any, overwrite: bool) -> WriteResult:
        from tfr_arrow._formats.mindrecord.shard_writer import rebuild_indexes

        if dest is not None:
            raise ValueError("a MindRecord index goes beside its shard; leave the destination out")
        return rebuild_indexes(source, overwrite)


def require_mindrecord(source: Source) -> Source:
    """For the functions that are only for MindRecord."""
    if not isinstance(source.format, MindRecord):
        raise TFRecordError("this is not a MindRecord file; scan_tfrecord reads other formats", source.files[0].path)
    return source
