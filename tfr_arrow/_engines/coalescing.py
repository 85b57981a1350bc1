"""Join small batches. A narrow or selective scan makes many, and an engine pays for each one that it is handed."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from tfr_arrow._core.types import has_dictionary

# Joining copies, so it pays only for batches that are small.
SMALL_BYTES, JOINED_BYTES = 512 << 10, 1 << 20
MOST_JOINED = 16


def coalesced(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The same rows. The first batches are not held back, since a consumer may want no more than those."""
    if any(map(has_dictionary, schema.types)):  # Joined dictionaries may outgrow their index type.
        yield from batches
        return
    held: list[pa.RecordBatch] = []
    held_bytes, most = 0, 1
    for batch in batches:
        size = batch.get_total_buffer_size()
        if size > SMALL_BYTES and held:
            yield _joined(held)
            held_bytes = 0
        held.append(batch)
        held_bytes += size
        if size > SMALL_BYTES or held_bytes >= JOINED_BYTES or len(held) >= most:
            yield _joined(held)
            held_bytes, most = 0, min(2 * most, MOST_JOINED)
    if held:
        yield _joined(held)


def _joined(held: list[pa.RecordBatch]) -> pa.RecordBatch:
    batch = held[0] if len(held) == 1 else pa.concat_batches(held)
    held.clear()
    return batch
