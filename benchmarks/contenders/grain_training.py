"""Grain's global shuffle over ArrayRecord, with protobuf. Its rows stay dicts of lists, which spares it work."""

from collections import deque

import grain

from benchmarks.contenders.random_rows import parsed


def shuffled_rows(path, batch_size, rows):
    """Reading threads only slow it on files that are in memory, so it has none."""
    shuffled = grain.MapDataset.source(grain.sources.ArrayRecordDataSource([path])).shuffle(seed=0)[:rows]
    dataset = shuffled.map(parsed).batch(batch_size, batch_fn=list)
    return lambda: deque(dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)), 0)
