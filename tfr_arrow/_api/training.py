"""Batches for a training loop: dicts of NumPy arrays, shuffled, repeated and sharded."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Unpack

from tfr_arrow._core.options import ReadKeywords, ReadOptions, public
from tfr_arrow._engines.numpy.choices import PadTo, Truncate, Wishes
from tfr_arrow._engines.numpy.loader import ALONE, Loader, Request, Seat
from tfr_arrow._engines.numpy.runs import TrainingBatches
from tfr_arrow._scan.dividing.sharding import Rank
from tfr_arrow._scan.filters.conditions import Filter
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import as_columns


@public
def training_batches(
    source: Any,
    batch_size: int,
    *,
    columns: Sequence[str] | None = None,
    filter: "Filter | None" = None,
    shuffle: Literal["global"] | None = None,
    shuffle_buffer: int | None = None,
    seed: int | None = None,
    epochs: int | None = 1,
    shard: tuple[int, int] | None = None,
    equal_shards: bool = False,
    drop_last: bool = False,
    defaults: Mapping[str, Any] | None = None,
    pad_to: PadTo = None,
    truncate: Truncate = False,
    lengths: bool | Collection[str] = False,
    masked: bool = False,
    ragged: Literal["objects", "offsets"] = "objects",
    **options: Unpack[ReadKeywords],
) -> TrainingBatches:
    """Dicts of NumPy arrays of `batch_size` rows. Only the very last may be short, unless `drop_last` drops it.

    Scalars are `(n,)`. Fixed-size lists, tensors, and lists that the sample shows to be of one length are `(n, k)` and
    up. Strings and ragged lists are object arrays, with None for a missing row, or with `ragged="offsets"` a `Ragged`
    of values and offsets. Floats and times of which the sample shows some missing are masked arrays, with NaN or NaT
    beneath the mask. A missing integer or bool is a `SchemaError`, unless `masked` asks for masked arrays of those too.
    A later row that does not fit its column's form is a `SchemaError`.

    `defaults` has a value for each column whose gaps are to be filled. `pad_to` pads lists to a length or to the
    batch's `"longest"`, `truncate` cuts longer ones short, and `lengths` adds an array `name/lengths` for each.

    `shuffle="global"` gives all rows in a new order each epoch. `shuffle_buffer` reads the files from start to end, and
    mixes at least that many rows at a time. `seed` makes either repeatable. `epochs=None` repeats for ever.
    `shard=(index, count)` reads one of `count` parts that together hold every row once, and `equal_shards` counts the
    rows first, to give every part as many batches.

    The iterator's `state_dict()` says where it is, and `load_state_dict(state)` goes on from there.
    """
    request = Request(batch_size, as_columns(columns), filter, shuffle, shuffle_buffer, seed, epochs, drop_last)
    wishes = Wishes(defaults or {}, pad_to, truncate, lengths, masked, ragged)
    seat = Seat(Rank.of(shard), ALONE, bool(equal_shards))
    loader = Loader(open_source(source, ReadOptions(**options)), request, wishes)
    return TrainingBatches(loader, seat, loader.start(seat, 0, seat.has_equal_shards))
