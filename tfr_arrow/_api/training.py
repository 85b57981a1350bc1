"""Batches for a training loop: dicts of NumPy arrays, shuffled, repeated and sharded."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, Unpack

import numpy as np

from tfr_arrow._core.options import ReadKeywords, ReadOptions, public, require_at_least
from tfr_arrow._engines.numpy.batches import Arranger, Batch
from tfr_arrow._engines.numpy.choices import PadTo, chosen_leaves
from tfr_arrow._engines.numpy.epochs import Epochs
from tfr_arrow._scan.dividing.sharding import Rank, Sharding
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan, as_columns
from tfr_arrow._threads.read_pool import prefetched
from tfr_arrow.errors import SchemaError


@public
def training_batches(
    source: Any,
    batch_size: int,
    *,
    columns: Sequence[str] | None = None,
    shuffle_buffer: int | None = None,
    seed: int | None = None,
    epochs: int | None = 1,
    shard: tuple[int, int] | None = None,
    equal_shards: bool = False,
    drop_last: bool = False,
    defaults: Mapping[str, Any] | None = None,
    pad_to: PadTo = None,
    masked: bool = False,
    **options: Unpack[ReadKeywords],
) -> Generator[Batch, None, None]:
    """Dicts of NumPy arrays of `batch_size` rows. Only the very last may be short, unless `drop_last` drops it.

    Scalars are `(n,)`. Fixed-size lists, tensors, and lists that the sample shows to be of one length are `(n, k)` and
    up. Strings and ragged lists are object arrays, with None for a missing row. Floats and times of which the sample
    shows some missing are masked arrays, with NaN or NaT beneath the mask. A missing integer or bool is a
    `SchemaError`, unless `masked` asks for masked arrays of those too. `defaults` has a value for each column whose
    gaps are to be filled, and `pad_to` a length for each list to be padded. A later row that does not fit its column's
    form is a `SchemaError`.

    `shuffle_buffer` mixes at least that many rows at a time, from several files, in a new order of files each epoch;
    `seed` makes it repeatable. `epochs=None` repeats for ever. `shard=(index, count)` reads one of `count` parts that
    together hold every row once, and `equal_shards` counts the rows first, to give every part as many batches.
    """
    require_at_least(1, "batch_size", batch_size)
    for name, value in {"shuffle_buffer": shuffle_buffer, "seed": seed, "epochs": epochs}.items():
        require_at_least(0, name, value)
    if seed is not None and not shuffle_buffer:
        raise ValueError("seed does not shuffle by itself; pass shuffle_buffer too, or leave seed out")
    wanted, part = as_columns(columns), Rank.of(shard)
    plan = ScanPlan.sampled(open_source(source, ReadOptions(**options)), wanted)
    chosen, growth = chosen_leaves(plan.source, plan.schema_of(wanted), defaults or {}, pad_to, masked)
    if not chosen and (wanted is not None or plan.count()):
        raise SchemaError("training batches need at least one column")
    sharding = Sharding(plan.source, plan.source.files, wanted)
    most_batches = None
    if equal_shards and part.total > 1:
        fewest = sharding.fewest_rows(part.total)
        if not fewest:
            raise ValueError(f"the source has too few rows for {part.total} equal shards")
        if epochs is not None:
            most_batches = (epochs * fewest + (0 if drop_last else batch_size - 1)) // batch_size
    random = np.random.default_rng(None if seed is None else [seed, *part])
    selections = sharding.selections(part, by_rows=equal_shards)
    run = Epochs(plan, wanted, selections, Arranger(chosen), growth, epochs, batch_size, shuffle_buffer or 0, random)
    return _batches(run, drop_last, most_batches)


def _batches(run: Epochs, drop_last: bool, most: int | None) -> Generator[Batch, None, None]:
    with closing(prefetched(run.pieces)) as pieces:
        yield from islice(run.arranger.batches(pieces, run.batch_size, drop_last), most)
