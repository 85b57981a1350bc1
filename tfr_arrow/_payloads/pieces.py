"""Cut batches into pieces of a good size for one thread to encode."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from tfr_arrow._core.sizes import CHUNK_BYTES, widened
from tfr_arrow._payloads.example.flatten import LeafValues, flatten

# Each column of each chunk has a fixed cost in Python, so wide tables get larger chunks.
CHUNK_BYTES_A_COLUMN, LARGEST_CHUNK = 256 << 10, 64 << 20
MANY_COLUMNS = 100


def sized_pieces(
    batches: Iterable[pa.RecordBatch], row_bytes: int, with_dictionaries: list[str], columns: int
) -> Iterator[list[pa.RecordBatch]]:
    """Slices of large batches, and runs of small ones. Batches with dictionaries cannot be joined as they are."""
    target = min(max(CHUNK_BYTES, CHUNK_BYTES_A_COLUMN * columns), widened(LARGEST_CHUNK, columns))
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
    arrays = (part.array for part in flatten(name, name, column) if isinstance(part, LeafValues))
    encoded = (array for array in arrays if isinstance(array, pa.DictionaryArray))
    return sum(array.dictionary.nbytes * len(array) // max(len(array.dictionary), 1) for array in encoded)
