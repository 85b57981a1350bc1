"""Write one part of a catalog. This is one task's work, on a thread or on another machine."""

import math
import secrets
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from crc32c import crc32c

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.decoder import Decoder, Located
from tfr_arrow._core.formats import Source
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._core.run import Run
from tfr_arrow._core.types import is_bytes
from tfr_arrow._formats.columnar.parquet import write_parquet
from tfr_arrow._kernels.example.tape import ANNEX
from tfr_arrow._payloads.detect import choose_decoder
from tfr_arrow._scan.catalog.folders import Folder
from tfr_arrow._scan.catalog.stamps import keys_of, settled_stamp, stamp_of
from tfr_arrow._scan.catalog.surveys import survey_text
from tfr_arrow._scan.catalog.validation import COLUMNS, OFFSETS
from tfr_arrow._scan.opening.sources import first_record, opens_a_log
from tfr_arrow._scan.plan import ScanPlan, most_rows
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import changed, join
from tfr_arrow.errors import TFRecordError

GROUP_ROWS, GROUP_BYTES = 1 << 17, 32 << 20


def value_bytes(array: pa.Array) -> int:
    """The size of the values themselves, without the offsets and flags that Arrow keeps beside them."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return value_bytes(array.storage)
    if pa.types.is_dictionary(kind):
        return value_bytes(array.indices)
    if pa.types.is_struct(kind):
        return sum(map(value_bytes, array.flatten()))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return value_bytes(array.flatten())
    if pa.types.is_primitive(kind):
        return (len(array) - array.null_count) * kind.bit_width // 8
    flags = -(-len(array) // 8) if array.buffers()[0] else 0
    return max(array.nbytes - flags - 4 * len(array) * is_bytes(kind), 0)


def _stored_type(kind: pa.DataType) -> pa.DataType:
    """Parquet would drop unused categories, so it holds only the indices, and the index file has the dictionary."""
    return kind.index_type if pa.types.is_dictionary(kind) else kind


@cache
def parquet_keeps(kind: pa.DataType) -> bool:
    """Whether Parquet gives back values of this type as they were."""
    kind, file = _stored_type(kind), pa.BufferOutputStream()
    if any(word in str(kind) for word in ("dictionary<", "date64")):
        return False
    try:
        pq.write_table(pa.table([pa.nulls(2, kind)], ["x"]), file)
        return pq.ParquetFile(pa.BufferReader(file.getvalue())).read(use_threads=False)["x"].cast(kind).null_count == 2
    except pa.ArrowException:
        return False


@dataclass(frozen=True)
class PartJob:
    """Copies `columns` with the types of the plan's schema. `blank` is the plan's decoder before it learnt anything."""

    folder: Folder
    blank: Decoder
    columns: tuple[str, ...]

    def __call__(self, plan: ScanPlan) -> tuple[str, dict[str, Any], list[TFRecordError]]:
        """The part's name, its index, which the caller writes, and the problems that were skipped."""
        run = (plan.source.run or Run(plan.source.options)).rehearsal(keeps=True)
        name = f"catalog-{time.time_ns():016x}-{secrets.token_hex(4)}"
        writing = _Writing(self, replace(plan.source, claims=(), run=run), join(self.folder.path, name))
        return name, writing.write(), run.problems


@dataclass
class _Writing:
    """A column is `lost` once a record does not fit its type. The part then has nulls that nothing reads."""

    job: PartJob
    source: Source
    path: str
    lost: set[str] = field(default_factory=set)
    dictionaries: dict[str, pa.Array] = field(default_factory=dict)
    column_bytes: Counter[str] = field(default_factory=Counter)
    per_file: dict[str, list[Any]] = field(default_factory=dict)
    survey_texts: dict[str, int] = field(default_factory=dict)
    features: set[str] | None = field(default_factory=set)
    group_rows: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.last_start: tuple[int | None, Decoder] = None, self.job.blank
        self.schema = self.source.decoder.schema(self.job.columns)
        self.stored = pa.schema({str(at): _stored_type(kind) for at, kind in enumerate(self.schema.types)})

    def write(self) -> dict[str, Any]:
        store, options = self.job.folder.store, self.source.options
        with store.create(self.path + OFFSETS) as offsets, closing(self._groups(offsets)) as groups:
            if self.job.columns:
                with store.create(self.path + COLUMNS) as file:
                    write_parquet(file, groups, None, None, options.workers)
            else:
                for _ in groups:
                    pass
        files = {}
        for suffix in (OFFSETS, COLUMNS)[: 1 + bool(self.job.columns)]:
            store.sync(self.path + suffix)
            entry = store.entry(self.path + suffix)
            assert entry is not None
            files[suffix] = DataFile.stored(store, entry)
        rows = sum(self.group_rows)
        return {
            "compression": options.compression,
            "max_record_bytes": options.max_record_bytes,
            "keys": keys_of(self.source.files),
            **self.per_file,
            "survey_texts": list(self.survey_texts),
            "features": None if self.features is None else sorted(self.features),
            "template": self._template(),
            "lost": sorted(self.lost),
            "row_bytes": {name: size / rows for name, size in self.column_bytes.items() if rows},
            "sizes": {suffix: file.size for suffix, file in files.items()},
            **self._layout(files.get(COLUMNS)),
        }

    def _groups(self, offsets: BinaryIO) -> Generator[pa.Table, None, None]:
        """Row groups, which take no notice of where files end. There is at least one."""
        held: list[pa.RecordBatch] = []
        rows = size = 0
        for file in self.source.files:
            with closing(self._batches(file, offsets)) as batches:
                for batch in batches:
                    held.append(batch)
                    rows, size = rows + len(batch), size + batch.get_total_buffer_size()
                    if rows >= GROUP_ROWS or size >= GROUP_BYTES:
                        yield self._group(held, rows)
                        held, rows, size = [], 0, 0
        if rows or not self.group_rows:
            yield self._group(held, rows)

    def _group(self, batches: list[pa.RecordBatch], rows: int) -> pa.Table:
        self.group_rows.append(rows)
        table = pa.Table.from_batches(batches, self.stored)
        for name, column in zip(self.schema.names, table.columns, strict=True):
            self.column_bytes[name] += sum(map(value_bytes, column.chunks))
        return table

    def _batches(self, file: DataFile, offsets: BinaryIO) -> Generator[pa.RecordBatch, None, None]:
        """Read a file with a decoder of its own, so that its survey owes nothing to other files."""
        source, run = replace(self.source, files=[file]), self.source.run
        assert run is not None
        stamp, problems_before = settled_stamp(file), run.problem_count
        own, first_survey = self.job.blank, None
        if (first := first_record(source)[0]) is not None:
            own = own.learn(own.locate(first, None).findings, 0)
            if source.options.payload != "auto" or (own.payload != "raw" and self._is_example(first)):
                first_survey = self._number_of(own.findings)
                # Most files begin alike, and a decoder that has been used has its columns planned already.
                if first_survey == self.last_start[0]:
                    own = self.last_start[1]
                self.last_start = first_survey, own

        def work(rows: Rows) -> Outcome:
            assert isinstance(rows, Records)
            located = own.locate(rows, None)
            fitted = own.learn(located.findings)
            arrays = self._arrays(fitted, located)
            end = int(rows.offsets[-1]) + rows.size(-1) if len(rows) else None
            value = located.findings, arrays, located.rows.offsets, end
            size = sum(array.get_total_buffer_size() for array in arrays if array is not None)
            return Outcome(len(located.rows), value, size, located.problems)

        count = checksum = stream_end = 0
        with closing(Pass(source, most_rows=most_rows(self.schema)).run(work)) as outcomes:
            for outcome in outcomes:
                findings, arrays, starts, end = outcome.value
                own = own.learn(findings, outcome.first_record)
                offsets.write(content := starts.astype("<i8").tobytes())
                count, checksum, stream_end = count + outcome.rows, crc32c(content, checksum), end or stream_end
                if outcome.rows:
                    yield batch_of(list(self._as_stored(arrays, outcome.rows)), self.stored, outcome.rows)
        offsets.write(content := np.array(stream_end, "<i8").tobytes())
        if stamp_of(file) != stamp:
            raise changed(file.path)
        survey = own.findings
        if survey is None or survey.hints.columns or self.features is None:
            self.features = None
        else:
            self.features.update(name for section, name in survey.keys.slots if section != ANNEX)
        compression = source.format.compression_of(file, source.options)
        is_intact = run.problem_count == problems_before
        noted = {
            "stamps": stamp if is_intact else None,
            "counts": count,
            "checksums": crc32c(content, checksum),
            "compressions": compression,
            "surveys": self._number_of(survey),
            "first_surveys": first_survey,
        }
        for name, value in noted.items():
            self.per_file.setdefault(name, []).append(value)

    def _is_example(self, first: Records) -> bool:
        """Whether a source that began with this record would be read as Examples. Their types are of no concern."""
        options = self.source.options.changed(scalars=False)
        return not opens_a_log(first) and choose_decoder(first, True, options).reads_examples

    def _number_of(self, survey: Any) -> int:
        return self.survey_texts.setdefault(survey_text(survey), len(self.survey_texts))

    def _arrays(self, own: Decoder, located: Located) -> list[pa.Array | None]:
        """Each column with its planned type, or None if these records do not fit that."""
        names = self.job.columns
        if own.schema(names).equals(self.schema) and not own.conflicts(names):
            return own.build(located, names).columns
        # This file alone would give other types than the whole source does.
        located = self.source.decoder.locate(located.rows, names)
        wider = self.source.decoder.learn(located.findings)
        now, conflicts = {column.name: column for column in wider.schema(names)}, wider.conflicts(names)
        fitting = tuple(each.name for each in self.schema if now.get(each.name) == each and each.name not in conflicts)
        batch = wider.build(located, fitting)
        return [batch.column(name) if name in fitting else None for name in self.schema.names]

    def _as_stored(self, arrays: Sequence[pa.Array | None], rows: int) -> Iterator[pa.Array]:
        for name, kind, array in zip(self.schema.names, self.stored.types, arrays, strict=True):
            if isinstance(array, pa.DictionaryArray):
                is_same = self.dictionaries.setdefault(name, array.dictionary).equals(array.dictionary)
                array = array.indices if is_same else None
                self.column_bytes[name] += 0 if is_same else math.inf  # type: ignore[assignment]
            if array is None:
                self.lost.add(name)
            yield pa.nulls(rows, kind) if array is None else array

    def _template(self) -> str:
        def empty(column: pa.Field) -> pa.Array:
            if column.name not in self.dictionaries:
                return pa.nulls(0, column.type)
            indices = pa.nulls(0, column.type.index_type)
            return pa.DictionaryArray.from_arrays(indices, self.dictionaries[column.name], ordered=column.type.ordered)

        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, self.schema) as writer:
            writer.write_batch(batch_of(list(map(empty, self.schema)), self.schema, 0))
        return b64encode(stream.getvalue()).decode()

    def _layout(self, file: DataFile | None) -> dict[str, Any]:
        """Where each row group's columns and the footer lie in the Parquet file, with their checksums."""
        if file is None or not sum(self.group_rows):
            return {"groups": [{"rows": rows, "columns": []} for rows in self.group_rows if rows], "footer": None}
        footer_size = int.from_bytes(file.read(file.size - 8, 4), "little") + 8
        footer = file.read(file.size - footer_size, footer_size)
        metadata, groups = pq.read_metadata(pa.BufferReader(footer)), []
        for number, rows in enumerate(self.group_rows):
            group, spans = metadata.row_group(number), dict[str, tuple[int, int]]()
            # A nested column has several chunks, side by side.
            for chunk in map(group.column, range(group.num_columns)):
                start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
                name = chunk.path_in_schema.partition(".")[0]
                spans[name] = spans.get(name, (start,))[0], start + chunk.total_compressed_size
            columns = [[start, end - start, crc32c(file.read(start, end - start))] for start, end in spans.values()]
            groups.append({"rows": rows, "columns": columns})
        return {"groups": groups, "footer": [file.size - footer_size, footer_size, crc32c(footer)]}
