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
    """Iterate over batches for training. Each is a dict with a NumPy array of `batch_size` rows for each column.

    - `shuffle="global"` gives all rows in a new order each epoch. `shuffle_buffer` instead reads the files from start
      to end, and mixes at least that many rows at a time. `seed` makes either repeatable.
    - `epochs` is the number of passes over the source. None repeats for ever.
    - `shard=(index, count)` divides the rows into `count` parts and reads one of them. `equal_shards=True` counts the
      rows first, so that every part gives the same number of batches.
    - `drop_last=True` leaves out the very last batch if it is short.
    - `defaults` maps a column's name to the value that replaces its missing ones. Without it, missing floats and times
      give masked arrays. A missing integer or bool raises `SchemaError`, unless `masked=True` masks those too.
    - `pad_to` pads lists to a length, or to the `"longest"` in the batch. `truncate` cuts longer lists, and `lengths`
      adds an array `name/lengths` with each row's length before padding.
    - Strings, and lists whose length varies, are arrays of objects. With `ragged="offsets"`, each is a `Ragged`
      instead.

    Each array's shape, and whether it is masked, is chosen from a sample of the rows. A later row that does not fit
    raises `SchemaError`. To resume a run, save the iterator's `state_dict()` and give it to `load_state_dict`.
    """
    request = Request(batch_size, as_columns(columns), filter, shuffle, shuffle_buffer, seed, epochs, drop_last)
    wishes = Wishes(defaults or {}, pad_to, truncate, lengths, masked, ragged)
    seat = Seat(Rank.of(shard), ALONE, bool(equal_shards))
    loader = Loader(open_source(source, ReadOptions(**options)), request, wishes)
    return TrainingBatches(loader, seat, loader.start(seat, 0, seat.has_equal_shards))
