"""Batches to a feed of records, encoded on all cores."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import pyarrow as pa

from tfr_arrow._kernels.example.tape import STEPS
from tfr_arrow._payloads.example.encoder import ExampleEncoder
from tfr_arrow._payloads.example.flatten import Values, flatten
from tfr_arrow._payloads.example.leaves import unstorable
from tfr_arrow._payloads.raw_encoder import RawEncoder
from tfr_arrow._threads.write_pool import map_shared
from tfr_arrow._write.arranging import Feed
from tfr_arrow._write.folders import check_keys, folders_of
from tfr_arrow._core.options_w import WriteOptions
from tfr_arrow._payloads.origins import without_raw_mark, writes_raw
from tfr_arrow._payloads.framed import Framed

CHUNK_BYTES = 4 << 20
# Python works once a column for each chunk, so a wide table's chunks are larger.
CHUNK_BYTES_A_COLUMN, LARGEST_CHUNK = 256 << 10, 64 << 20
MANY_COLUMNS = 100


def encoded(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], options: WriteOptions, threads: int, rows: int | None = None
) -> Feed:
    check_keys(schema, options.partition_by)
    filled = (_as_promised(batch, schema) for batch in batches if len(batch))
    head = list(islice(filled, 1))
    encoder: ExampleEncoder | RawEncoder
    with_dictionaries = []
    if writes_raw(schema, options):
        encoder = RawEncoder.of(schema, options.partition_by)
    else:
        schema = without_raw_mark(schema)
        encoder = ExampleEncoder.of(schema, head[0] if head else None, options.feature_lists, options.plain)
        for name, hint in encoder.hints.columns.items():
            if options.payload == "example" and any(leaf.key[0] == STEPS for leaf in hint.leaves):
                raise unstorable(name, "it needs a feature list, which payload='example' rules out")
            with_dictionaries += [name] * any(leaf.dictionary is not None for leaf in hint.leaves)

    def encode(chunk: list[pa.RecordBatch]) -> tuple[Framed, list[str]]:
        batch = chunk[0] if len(chunk) == 1 else pa.concat_batches(chunk)
        records = encoder.encode(batch)
        if not options.partition_by:
            return records, []
        folders, records.groups = folders_of(batch, options.partition_by)
        return records, folders

    rest = chain((head.pop() for _ in range(len(head))), filled)
    sized = sized_runs(rest, encoder.row_bytes, with_dictionaries, len(schema))
    return Feed(map_shared(encode, sized, threads), encoder.opening, rows)


def _as_promised(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The kernels take each buffer to be of its column's type."""
    if not batch.schema.equals(schema) and (batch.schema.names, batch.schema.types) != (schema.names, schema.types):
        raise ValueError(f"a batch has columns {batch.schema.names} of types {batch.schema.types}, unlike its stream")
    return batch


def sized_runs(
    batches: Iterable[pa.RecordBatch], row_bytes: int, with_dictionaries: list[str], columns: int
) -> Iterator[list[pa.RecordBatch]]:
    """Slices of large batches, and runs of small ones. Batches with dictionaries cannot be joined as they are."""
    target = min(max(CHUNK_BYTES, CHUNK_BYTES_A_COLUMN * columns), LARGEST_CHUNK)
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        overhead = row_bytes * len(batch)
        if overhead > target and columns > MANY_COLUMNS:  # Such tables are often sparse, and a null takes no key.
            overhead -= row_bytes * sum(column.null_count for column in batch.columns) // columns
        weight = batch.nbytes + overhead + sum(_expansion(name, batch.column(name)) for name in with_dictionaries)
        if held and (with_dictionaries or size + weight > target // 4):
            yield held
            held, size = [], 0
        if weight < target // 16:
            held.append(batch)
            size += weight
            continue
        yield from [held] if held else []
        held, size = [], 0
        step = -(-len(batch) // -(-weight // target))
        for start in range(0, len(batch), step):
            yield [batch.slice(start, min(step, len(batch) - start))]
    if held:
        yield held


def _expansion(name: str, column: pa.Array) -> int:
    """About what a column's dictionaries come to, once each use has a copy."""
    arrays = (part.array for part in flatten(name, name, column) if isinstance(part, Values))
    encoded = (array for array in arrays if isinstance(array, pa.DictionaryArray))
    return sum(array.dictionary.nbytes * len(array) // max(len(array.dictionary), 1) for array in encoded)
