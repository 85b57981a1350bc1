"""MindRecord's entry in the registry of formats."""

import json
import posixpath
from collections.abc import Mapping
from typing import Any

from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.options import MindRecordKeywords, ReadOptions
from tfr_arrow._core.outputs import Output
from tfr_arrow._core.wording import counted, size_text
from tfr_arrow._formats.mindrecord.identify import is_mindrecord, resembles_mindrecord
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Listing
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow.errors import TFRecordError

SHARDS_SHOWN = 20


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

    def report_lines(self, fields: Mapping[str, Any]) -> list[tuple[str, str]]:
        header = fields["mindrecord"]
        lines = [("format", f"MindRecord {header['version']}, pages of {size_text(header['page_size'])}")]
        lines += [(key.replace("_", " "), ", ".join(header[key])) for key in ("blob_fields", "index_fields")]
        lines += [("description", str(header["description"] or "")), ("header size", size_text(header["header_size"]))]
        lines += [("statistics", json.dumps(entry, ensure_ascii=False)) for entry in header["statistics"]]
        for shard in header["shards"][:SHARDS_SHOWN]:
            holds = f"{counted(shard['rows'], 'row')}, {counted(shard['pages'], 'page')}"
            used = f"{size_text(shard['used_bytes'])} used" + ", no .db" * (not shard["has_index"])
            name = posixpath.basename(shard["path"])
            lines.append((f"shard {shard['shard']} of {shard['of']}", f"{holds}, {used}: {name}"))
        if len(header["shards"]) > SHARDS_SHOWN:
            lines.append(("", f"and {len(header['shards']) - SHARDS_SHOWN:,} more"))
        return lines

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
