"""What to write, and how its files are named. A `Target` can be pickled, and writes hidden files only."""

import posixpath
import re
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tfr_arrow._formats.columnar import files as columnar
from tfr_arrow._core.decoder import Columns
from tfr_arrow._scan.filters.arrow import bound_filter
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._formats.record_writer import encoded
from tfr_arrow._write.arranging import Part, Sink, write_records
from tfr_arrow._core.options_w import WriteOptions
from tfr_arrow._write.scans import write_scan
from tfr_arrow._storage.compress import SUFFIXES, Compressor, compression_by_name
from tfr_arrow._storage.destinations import Destination, stem_and_suffix
from tfr_arrow._storage.outputs import OutputSet, Overwrite, WriteResult
from tfr_arrow._storage.shard_names import shard_name
from tfr_arrow._storage.stores import Store, join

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
    """`to` is "tfrecord", "parquet" or "ipc". `name` is that of the file or shard set, or "" for a folder of parts.

    `stem` is what came before the `@N` in a destination that had one.
    """

    to: str
    folder: str
    name: str
    options: WriteOptions
    stem: str = ""

    @classmethod
    def of(cls, to: str, dest: Destination, options: WriteOptions) -> "Target":
        path = dest.path
        if dest.shards and (options.partition_by or options.limits_files):
            raise ValueError("name@N is exactly N files: it cannot be combined with partition_by or a limit for each")
        options = replace(options, shards=dest.agreed_shards(options.shards))
        for option in ("shards", "max_rows_per_file", "max_bytes_per_file", "partition_by"):
            if getattr(options, option):
                dest.refuse_standard_output(option)
        folder, name = (path.rstrip("/") or "/", "") if options.partition_by else posixpath.split(path)
        if to == "tfrecord":
            named = compression_by_name(path)
            options = replace(options, compression=options.compression or named)
            Compressor(options.compression or named, options.compression_level)
        else:
            options.refuse_all_but(COLUMNAR_OPTIONS, to)
        if not name and not options.shards and not options.limits_files:
            options = replace(options, max_bytes_per_file=columnar.PART_BYTES)
        return cls(to, folder, name, options, dest.stem)

    @property
    def members(self) -> str:
        """A pattern for the names of this set's files, and of those that an earlier write of it left."""
        if not self.name:
            suffix = r"\.tfrecord(\.gz|\.zz|\.zst)?" if self.to == "tfrecord" else re.escape(columnar.SUFFIXES[self.to])
            return rf"part-[0-9]+(-of-[0-9]+)?{suffix}"
        if not self._is_sharded:
            return re.escape(self.name)
        # As a source, `name@N` finds the number before any of the name's suffixes, so all those shards are replaced.
        cuts = [found.start() for found in re.finditer(r"(?<=.)\.|$", self.name)] if self.stem else []
        forms = dict.fromkeys([self._stem_and_suffix, *((self.name[:cut], self.name[cut:]) for cut in cuts)])
        return "|".join(rf"{re.escape(stem)}-[0-9]{{5,}}-of-[0-9]{{5,}}{re.escape(suffix)}" for stem, suffix in forms)

    def part_name(self, index: int, count: int) -> str:
        """The name of one of the `count` files in a folder."""
        if self.name:
            stem, suffix = self._stem_and_suffix
            return shard_name(stem, index, count, suffix) if self._is_sharded else self.name
        if self.to == "tfrecord":  # The count lets readers notice a missing part.
            return shard_name("part", index, count, ".tfrecord" + SUFFIXES[self.options.compression or "none"])
        return f"part-{index:05d}{columnar.SUFFIXES[self.to]}"

    @property
    def likely_names(self) -> list[str]:
        """Names like those that the files will get, which depend on the rows. A pattern that fits both fits any."""
        keys = self.options.partition_by
        return [
            join("/".join(f"{key}={value}" for key in keys), self.part_name(0, self.options.shards or count))
            for count, value in ((1, "0"), (2, "x"))
        ]

    def outputs(self, store: Store, overwrite: Overwrite) -> OutputSet:
        return OutputSet(
            store,
            self.folder,
            self.name,
            self.members,
            overwrite=overwrite,
            partition_by=self.options.partition_by,
            known_as=replace(self, stem="").members,
        )

    def publish(self, outputs: OutputSet, parts: list[Part]) -> WriteResult:
        counts, named = Counter(part.folder for part in parts), Counter[str]()
        files = {}
        if outputs.overwrite == "partitions":  # The one empty file of a table with no rows is in no partition.
            parts = [part for part in parts if part.folder]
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
        from tfr_arrow._formats.columnar.parts import write_arranged, write_parts

        if self.options.shuffle is None and not self.options.partition_by and not self.options.shards:
            return write_parts(self.to, schema, batches, self.options, sink)
        return write_arranged(self.to, schema, batches, self.options, sink, rows)

    def write_scan(self, plan: ScanPlan, columns: Columns, expression: Any, sink: Sink) -> list[Part]:
        if self.to == "tfrecord":
            return write_scan(plan, columns, expression, self.options, sink, self.name)
        with closing(scanned(plan, columns, expression)) as batches:
            return self.write(plan.schema_of(columns), batches, sink)

    @property
    def _is_sharded(self) -> bool:
        return bool(self.options.shards) or self.options.limits_files

    @property
    def _stem_and_suffix(self) -> tuple[str, str]:
        return stem_and_suffix(self.name, self.stem, is_tfrecord=self.to == "tfrecord")


def scanned(plan: ScanPlan, columns: Columns, expression: Any) -> Generator[pa.RecordBatch, None, None]:
    return plan.batches(columns, None if expression is None else bound_filter(expression, plan.schema))
