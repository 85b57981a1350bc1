"""What the headers of a source say, for `inspect`."""

from typing import Any

from tfr_arrow._formats.mindrecord.container import MindRecordContainer
from tfr_arrow._formats.mindrecord.header import Shard
from tfr_arrow._formats.mindrecord.layout import description_in
from tfr_arrow._formats.mindrecord.shard_sets import index_of


def header_details(container: Any) -> dict[str, Any]:
    """The first shard's header, and a line for each shard, ready for JSON."""
    assert isinstance(container, MindRecordContainer)
    shards = list(container.shards.values())
    header = shards[0].header
    return {
        "version": header.version,
        "description": description_in(header.desc),
        "fields": {field.name: str(field) for field in header.fields},
        "blob_fields": [field.name for field in header.fields if field.is_blob],
        "index_fields": list(header.index_fields),
        "statistics": list(header.statistics),
        "header_size": header.header_size,
        "page_size": header.page_size,
        "shards": [_shard_details(shard) for shard in shards],
    }


def _shard_details(shard: Shard) -> dict[str, Any]:
    file, header = shard
    extents = [extent for group in header.groups for extent in (group.raw, group.blob)]
    return {
        "path": file.path,
        "shard": header.shard,
        "of": len(header.addresses),
        "rows": header.rows,
        "pages": len({extent.page for extent in extents}),
        "used_bytes": sum(extent.size for extent in extents),
        "has_index": index_of(file) is not None,
    }
