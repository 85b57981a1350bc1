"""Open MindRecord files: read their headers, find the rest of a lone shard's set, and settle a schema."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tfr_arrow._core.decoder import Decoder
from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.partitions import Partitions
from tfr_arrow._core.passes import look_at_each
from tfr_arrow._formats.mindrecord.columns import ColumnSpec
from tfr_arrow._formats.mindrecord.container import MindRecordContainer
from tfr_arrow._formats.mindrecord.decoder import MindRecordDecoder
from tfr_arrow._formats.mindrecord.fields import NUMBERS
from tfr_arrow._formats.mindrecord.header import Shard
from tfr_arrow._formats.mindrecord.layout import WAY_OUT, ColumnMap, description_in
from tfr_arrow._formats.mindrecord.scalars import WIDER
from tfr_arrow._formats.mindrecord.shard_sets import index_of, refuse_gaps, whole_set
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.detect import with_declared
from tfr_arrow._storage.listing import Listing
from tfr_arrow.errors import SchemaError, TFRecordError


def open_shards(format: Format, listing: Listing, options: ReadOptions) -> Source:
    if options.payload != "auto":
        reason = "this is a MindRecord file, whose rows are fields and not serialized records; leave payload out"
        raise TFRecordError(reason, listing.files[0].path)
    shards: list[Shard] = look_at_each(Shard.opened, listing.files, options)
    if not options.partial:
        refuse_gaps(shard for shard, found in zip(shards, listing.found, strict=True) if found.by == "folder")
    if [found.by for found in listing.found] == ["path"]:
        shards = whole_set(shards[0], partial=options.partial)
    files = [shard.file for shard in shards]
    for number, file in enumerate(files):
        file.number = number
    # A count must agree with a read, which may skip rows, or fail on a cut file.
    counts = {
        file.number: header.rows for file, header in shards if header.end <= file.size and options.on_error == "raise"
    }
    container = MindRecordContainer(dict(enumerate(shards)), options)
    source = format.source(listing, container, _decoder(shards, options), options)
    return replace(source, files=files, partitions=Partitions.of(files), known_counts=counts)


def _decoder(shards: Sequence[Shard], options: ReadOptions) -> Decoder:
    first = shards[0]
    if len(first.header.fields) > options.max_columns:
        reason = f"it has {len(first.header.fields):,} fields, more than max_columns={options.max_columns}"
        raise SchemaError(reason, first.file.path)
    for file, header in shards:
        if header.fields != first.header.fields:
            name = min(field.name for field in set(header.fields) ^ set(first.header.fields))
            here, there = ({field.name: field for field in each.fields}.get(name) for each in (header, first.header))
            reason = f"field {name!r} is {here or 'absent'} here, but {there or 'absent'} in {first.file.path}"
            raise SchemaError(reason, file.path)
    layout = (noted_layout(shards) if options.scalars else None) or ColumnMap.as_stored(first.header.fields)
    declared = Declared.of(options)
    columns = tuple(_widened(column, declared) for column in layout.columns)
    return with_declared(MindRecordDecoder(replace(layout, columns=columns)), declared)


def noted_layout(shards: Sequence[Shard]) -> ColumnMap | None:
    """The columns that the shards' notes agree on. A shard with no note is taken to have the same columns."""
    distinct = {shard.header.desc: shard for shard in reversed(shards)}
    noted = [
        (layout, shard.file.path)
        for shard in shards
        if distinct[shard.header.desc] is shard
        if (layout := ColumnMap.noted(shard))
    ]
    if not noted:
        return None
    merged, first_path = noted[0]
    for layout, path in noted[1:]:
        ours, theirs = (
            {(each.arrow.name, each.arrow.type, each.fields) for each in one.columns} for one in (merged, layout)
        )
        if ours != theirs:
            reason = f"column {min(name for name, _, _ in ours ^ theirs)!r} is not the same here as in {first_path}"
            raise SchemaError(f"{reason}; {WAY_OUT}", path)
        for name, values in layout.categories.items():
            from tfr_arrow._formats.mindrecord.leaf_types import united

            categories = {**merged.categories, name: united(merged.categories.get(name), values)}
            merged = replace(merged, categories=categories)
    return merged


def _widened(column: ColumnSpec, declared: Declared) -> ColumnSpec:
    """MindSpore stores a 32-bit scalar as it was given, so one that is asked for in 64 bits is read that way."""
    field = column.fields[0]
    wide, asked = WIDER.get(field.type), declared.fields.get(column.arrow.name)
    if wide and asked and asked.type == NUMBERS[wide] and column.arrow.type == NUMBERS[field.type]:
        return ColumnSpec(pa.field(column.arrow.name, asked.type), (field._replace(type=wide),))
    return column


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
