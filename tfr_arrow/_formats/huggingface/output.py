"""Write `data/SPLIT-00000-of-00002.parquet`, the layout from which `load_dataset` learns a dataset's splits.

The write plan puts each split's rows in a partition. Its files get these names, in place of folders, when published.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import unquote

import pyarrow as pa

from tfr_arrow._core.options import WriteOptions
from tfr_arrow._core.outputs import Files, Sink, Writer
from tfr_arrow._core.partitions import NULL_FOLDER
from tfr_arrow._core.sizes import FILE_BYTES
from tfr_arrow._formats.columnar.output import ParquetOutput
from tfr_arrow._formats.huggingface.features import Conversion
from tfr_arrow._storage.destinations import Destination
from tfr_arrow._storage.file_names import folded
from tfr_arrow._storage.outputs import OutputSet
from tfr_arrow._storage.stores import join
from tfr_arrow.errors import SchemaError


class HuggingFaceOutput(ParquetOutput):
    """A destination that ends in `.parquet` is named as any Parquet output is."""

    @classmethod
    def at(cls, dest: Destination, options: WriteOptions) -> "HuggingFaceOutput":
        dest.refuse_standard_output("to='huggingface'")
        if len(options.partition_by) > 1:
            raise ValueError("with to='huggingface', partition_by is the one column that names each row's split")
        if options.overwrite == "partitions":
            raise ValueError("overwrite='partitions' does not apply to writing huggingface")
        if dest.path.endswith(cls.suffix) and not options.partition_by:
            return super().at(dest, options)
        if not (options.shards or dest.shards or options.limits_files):
            options = options.changed(max_bytes_per_file=FILE_BYTES)
        options = options.changed(shards=dest.agreed_shards(options.shards))
        return HuggingFaceFolder(dest.store, join(dest.path.rstrip("/") or "/", "data"), "", "", options).checked(dest)

    def writer(self, schema: pa.Schema, first: pa.RecordBatch | None, sink: Sink) -> Writer:
        kept = pa.schema([each for each in schema if each.name not in self.options.partition_by], schema.metadata)
        return _Writer(self, sink, self.conversion(kept, first))

    def conversion(self, schema: pa.Schema, first: pa.RecordBatch | None) -> Conversion:
        return Conversion(schema, first)

    def refuse_tasks(self, dest: Destination) -> None:
        raise ValueError("resume and engine cannot be combined with to='huggingface'")


@dataclass(frozen=True)
class HuggingFaceFolder(HuggingFaceOutput):
    """`split` is that of all rows, unless a column names theirs."""

    split: str = "train"
    _conversions: dict[pa.Schema, Conversion] = field(default_factory=dict)

    def conversion(self, schema: pa.Schema, first: pa.RecordBatch | None) -> Conversion:
        """Each split may have a writer of its own, but all need the same features. The first rows decide them."""
        if schema not in self._conversions:
            self._conversions[schema] = Conversion(schema, first)
        return self._conversions[schema]

    @property
    def split_column(self) -> str:
        return "split"

    def with_splits(self, column: str | None, only: str | None = None) -> Self:
        if column and not self.options.partition_by:
            return replace(self, options=self.options.changed(partition_by=column))
        return replace(self, split=only or self.split)

    def file_name(self, number: int, count: int) -> str:
        return f"{number:05d}-of-{count:05d}{self.suffix}"

    @property
    def members(self) -> str:
        return r"[\w.]+-[0-9]{5}-of-[0-9]{5}\.parquet"

    @property
    def likely_names(self) -> list[str]:
        return [f"{split}-{self.file_name(0, count)}" for split, count in ((self.split, 1), ("x", 2))]

    def publish(self, outputs: OutputSet, files: dict[str, str]) -> list[str]:
        folders: dict[str, str] = {}
        named = {}
        for name, path in files.items():
            folder, _, ending = name.rpartition("/")
            split = self.split_of(folder)
            if (other := folders.setdefault(folded(split), folder)) != folder:
                pair = f"{unquote(other)} and {unquote(folder)}"
                raise SchemaError(f"the splits {pair} would have the same file names; rename one of them")
            named[f"{split}-{ending}"] = path
        return outputs.publish(named)

    def split_of(self, folder: str) -> str:
        """The name of a partition's split, in the letters that `datasets` allows."""
        column, _, value = folder.partition("=")
        if folder and value in ("", NULL_FOLDER):
            raise SchemaError(f"column {unquote(column)!r} names the splits, but has rows with no value")
        split = re.sub(r"\W", "_", unquote(value) if folder else self.split)
        return "all_" if split.lower() == "all" else split  # To `datasets`, "all" is every split together.


@dataclass
class _Writer(Writer):
    output: HuggingFaceOutput
    sink: Sink
    conversion: Conversion

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return self.conversion.apply(batch)

    def write(self, files: Files[pa.RecordBatch]) -> None:
        for part, batches in files:
            with self.sink.store.create(part.path) as file:
                self.output.write_file(file, self.conversion.schema, batches, self.sink)
            if not part.rows:
                raise SchemaError(
                    "a split or a shard has no rows, and load_dataset cannot open an empty file; "
                    "choose more rows, or fewer splits or shards"
                )
