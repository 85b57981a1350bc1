"""What `repair` does: copy the intact records to new files, byte for byte."""

import posixpath
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadOptions, WriteOptions
from tfr_arrow._core.outputs import Output, Part, Sink
from tfr_arrow._core.passes import Outcome, Pass, check_claims
from tfr_arrow._core.records import Records, Rows, Split
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER
from tfr_arrow._payloads.example.hints import schema_field
from tfr_arrow._payloads.example.survey import Survey
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._scan.opening.sources import open_listed
from tfr_arrow._storage.compress import SUFFIXES, compression_by_name
from tfr_arrow._storage.destinations import Destination
from tfr_arrow._storage.files import Borrowed, DataFile
from tfr_arrow._storage.listing import Found, Listing
from tfr_arrow._storage.outputs import WriteResult, named_outputs
from tfr_arrow._storage.patterns import SHARD, shard_name
from tfr_arrow._storage.stores import LocalStore
from tfr_arrow._write.arranging import Block, write_blocks
from tfr_arrow.errors import TFRecordError


def copy_intact(source: Source, place: Destination, overwrite: bool) -> WriteResult:
    store, files, options = place.store, source.files, source.options
    folder, name = posixpath.split(place.path)
    output = source.format.output_class()(store, folder, name, place.stem, WriteOptions())
    if name and not place.shards:
        copies = {name: files}
    else:
        names = shard_names(output, place.shards, len(files)) if name else relative_names(files)
        copies = {below: [file] for below, file in zip(names, files, strict=True)}
    counts = Counter[int]()
    with named_outputs(store, folder, list(copies), files, overwrite) as outputs:
        outputs.keep_out_of(files, list(copies))
        sink, parts = Sink(store, outputs.temporary, options.workers), {}
        for below, originals in copies.items():
            compression = compression_by_name(name) if name else source.format.compression_of(originals[0], options)
            written_as = WriteOptions(compression=compression if compression in SUFFIXES else "none")
            scan_pass = Pass(replace(source, claims=()), [Split.whole(file) for file in originals])
            parts[below] = _copy(scan_pass, replace(output, options=written_as), sink)
            counts.update(scan_pass.counts)
        check_claims(source, source.splits, counts)
        paths = outputs.publish({below: part.path for below, part in parts.items()})
    return WriteResult(paths, sum(part.rows for part in parts.values()))


def shard_names(output: Output, shards: int | None, count: int) -> list[str]:
    if shards != count:
        reason = f"each file is copied to one shard, and the source has {count}, not {shards}"
        raise ValueError(f"{reason}; to cut it anew, use convert, if need be with on_error='skip'")
    stem, suffix = output.stem_and_suffix
    return [shard_name(stem, index, count, suffix) for index in range(count)]


def relative_names(files: Sequence[DataFile]) -> list[str]:
    """Each file's path below the folder that holds them all."""
    paths = []
    for file in files:
        if isinstance(file.origin, Borrowed):
            raise ValueError("a file object has no name to keep; give a file as the destination")
        store, entry = file.origin
        paths.append(posixpath.normpath(store.absolute(entry.path) if isinstance(store, LocalStore) else entry.path))
    top = posixpath.commonpath([posixpath.dirname(path.lstrip("/")) for path in paths])
    return [path.lstrip("/")[len(top) :].lstrip("/") for path in paths]


def _copy(scan_pass: Pass, output: Output, sink: Sink) -> Part:
    def work(rows: Rows) -> Outcome:
        assert isinstance(rows, Records)
        records = Framed.of_spans(rows.data, rows.starts - HEADER, rows.ends + FOOTER, frame=False)
        first = (rows.files[int(rows.file_numbers[0])], int(rows.offsets[0])) if len(rows) else None
        return Outcome(len(rows), (Block(records.to_batch()), first), len(records.data))

    def chunks() -> Generator[Block, None, None]:
        yield from [first.value[0]] if first else []
        yield from (outcome.value[0] for outcome in outcomes)

    with closing(scan_pass.run(work)) as outcomes:
        first = next((outcome for outcome in outcomes if outcome.rows), None)
        file, offset = first.value[1] if first else (None, 0)
        opening = _schema_of_set(file, scan_pass.source.files, scan_pass.source.options) if file and offset else b""
        [part] = write_blocks(chunks(), output.copier(opening, sink), output, sink)
    return part


def _schema_of_set(file: DataFile, siblings: Sequence[DataFile], options: ReadOptions) -> bytes:
    """The annex's schema is lost with a file's first record, but every shard of a set has the same one."""

    def set_of(file: DataFile) -> tuple[str, ...] | None:
        return (shard := SHARD.fullmatch(file.path)) and shard.group("stem", "count", "suffix")

    strict = ReadOptions(compression=options.compression, max_record_bytes=options.max_record_bytes)
    for sibling in siblings if set_of(file) else ():
        if sibling is not file and set_of(sibling) == set_of(file):
            with suppress(TFRecordError):
                findings = open_listed(Listing([Found(sibling, "list")]), strict).decoder.findings
                if sibling.size:
                    has_schema = isinstance(findings, Survey) and findings.hints.columns
                    return schema_field(findings.hints.stored()) if has_schema else b""
    return b""
