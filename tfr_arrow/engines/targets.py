"""What to write, and how its files are named. A `Target` can be pickled, and writes hidden files only."""

import posixpath
import re
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tfr_arrow.engines.columnar import files as columnar
from tfr_arrow.payloads.decoder import Columns
from tfr_arrow.plans.scanning.filters import bound_filter
from tfr_arrow.plans.scanning.plan import ScanPlan
from tfr_arrow.plans.writing.copying import copied, keeps_records
from tfr_arrow.plans.writing.encoding import encoded
from tfr_arrow.plans.writing.files import Part, Sink, write_records
from tfr_arrow.plans.writing.options import WriteOptions
from tfr_arrow.storage.compress import SUFFIXES, Compressor, compression_by_name
from tfr_arrow.storage.outputs import OutputSet, WriteResult
from tfr_arrow.storage.shard_names import shard_name
from tfr_arrow.storage.stores import Store, join

COLUMNAR_OPTIONS = (
    "compression",
    "compression_level",
    "max_rows_per_file",
    "max_bytes_per_file",
    "shards",
    "shuffle",
    "partition_by",
)


@dataclass(frozen=True)
class Target:
    """`to` is "tfrecord", "parquet" or "ipc". `name` is that of the file or shard set, or "" for a folder of parts."""

    to: str
    folder: str
    name: str
    options: WriteOptions

    @classmethod
    def of(cls, to: str, path: str, options: WriteOptions) -> "Target":
        if not path:
            raise ValueError("the destination is empty; name a file, or a folder with a final /")
        folder, name = (path.rstrip("/") or "/", "") if options.partition_by else posixpath.split(path)
        if to == "tfrecord":
            named = compression_by_name(path)
            options = replace(options, compression=options.compression or named)
            Compressor(options.compression or named, options.compression_level)
        else:
            options.refuse_all_but(COLUMNAR_OPTIONS, to)
        if not name and not options.shards and not options.limits_files:
            options = replace(options, max_bytes_per_file=columnar.PART_BYTES)
        return cls(to, folder, name, options)

    @property
    def members(self) -> str:
        """A pattern for the names of this set's files, and of those that an earlier write of it left."""
        if not self.name:
            suffix = r"\.tfrecord(\.gz|\.zz|\.zst)?" if self.to == "tfrecord" else re.escape(columnar.SUFFIXES[self.to])
            return rf"part-[0-9]+(-of-[0-9]+)?{suffix}"
        stem, suffix = map(re.escape, self._stem_and_suffix)
        return rf"{stem}-[0-9]{{5,}}-of-[0-9]{{5,}}{suffix}" if self._is_sharded else stem + suffix

    def part_name(self, index: int, count: int) -> str:
        """The name of one of the `count` files in a folder."""
        if self.name:
            stem, suffix = self._stem_and_suffix
            return shard_name(stem, index, count, suffix) if self._is_sharded else self.name
        if self.to == "tfrecord":  # The count lets readers notice a missing part.
            return shard_name("part", index, count, ".tfrecord" + SUFFIXES[self.options.compression or "none"])
        return f"part-{index:05d}{columnar.SUFFIXES[self.to]}"

    def outputs(self, store: Store, overwrite: bool) -> OutputSet:
        return OutputSet(store, self.folder, self.members, overwrite=overwrite, partitioned=not self.name)

    def publish(self, outputs: OutputSet, parts: list[Part]) -> WriteResult:
        counts, named = Counter(part.folder for part in parts), Counter[str]()
        files = {}
        for part in parts:
            files[join(part.folder, self.part_name(named[part.folder], counts[part.folder]))] = part.path
            named[part.folder] += 1
        return WriteResult(outputs.publish(files), sum(part.rows for part in parts))

    def write(
        self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], sink: Sink, rows: int | None = None
    ) -> list[Part]:
        """`rows`, if it is known, spares `shards` a pass through a temporary file."""
        if self.to == "tfrecord":
            return write_records(encoded(schema, batches, self.options, sink.threads, rows), self.options, sink)
        from tfr_arrow.engines.columnar.parts import write_arranged, write_parts

        if self.options.shuffle is None and not self.options.partition_by and not self.options.shards:
            return write_parts(self.to, schema, batches, self.options, sink)
        return write_arranged(self.to, schema, batches, self.options, sink, rows)

    def write_scan(self, plan: ScanPlan, columns: Columns, expression: Any, sink: Sink) -> list[Part]:
        if self.to == "tfrecord" and keeps_records(plan.source, columns, self.options):
            return write_records(copied(plan, expression, self.options.partition_by), self.options, sink)
        with closing(scanned(plan, columns, expression)) as batches:
            return self.write(plan.schema_of(columns), batches, sink)

    @property
    def _is_sharded(self) -> bool:
        return bool(self.options.shards) or self.options.limits_files

    @property
    def _stem_and_suffix(self) -> tuple[str, str]:
        """A shard's number goes before the compression's suffix, or before Parquet's or Arrow's own."""
        stem, suffix = posixpath.splitext(self.name)
        return (stem, suffix) if self.to != "tfrecord" or compression_by_name(self.name) != "none" else (self.name, "")


def scanned(plan: ScanPlan, columns: Columns, expression: Any) -> Generator[pa.RecordBatch, None, None]:
    return plan.batches(columns, None if expression is None else bound_filter(expression, plan.schema))
