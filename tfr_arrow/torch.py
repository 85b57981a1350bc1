"""Training batches as a PyTorch dataset. Importing this module imports PyTorch."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from tfr_arrow._core.options import ReadKeywords, ReadOptions, public, require_at_least
from tfr_arrow._engines.numpy.cells import Ragged
from tfr_arrow._engines.numpy.choices import PadTo, Truncate, Wishes
from tfr_arrow._engines.numpy.loader import ALONE, Loader, Request, Seat, Start
from tfr_arrow._engines.numpy.resuming import redivided, restored, state_of
from tfr_arrow._engines.numpy.runs import TrainingBatches
from tfr_arrow._engines.numpy.state import FORMAT
from tfr_arrow._scan.dividing.sharding import Rank
from tfr_arrow._scan.filters.conditions import Filter
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import as_columns
from tfr_arrow.errors import SchemaError, needing

with needing("torch", "tfr_arrow.torch"):
    import torch
    import torch.distributed as dist
    from torch.utils.data import IterableDataset, get_worker_info

__all__ = ["Batches"]

# The places in the memory that a dataset shares with its copies in loader workers. After them comes a flag for each
# worker, which says that it has gone on from the state that was loaded last.
EPOCH, LOADS, IS_IN_WORKERS, HAS_RESUMED = range(4)
MOST_WORKERS = 1024


class Batches(IterableDataset):
    """Dicts of tensors, for a `DataLoader` with `batch_size=None`. It takes the arguments of `training_batches`.

    Each rank of `torch.distributed` reads its own shard, unless `shard` says otherwise, and the loader's workers share
    that. With several shards, `equal_shards` is on unless it is False. A shuffle's `seed` is 0 unless it is given.
    """

    @public
    def __init__(
        self,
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
        equal_shards: bool | None = None,
        drop_last: bool = False,
        defaults: Mapping[str, Any] | None = None,
        pad_to: PadTo = None,
        truncate: Truncate = False,
        lengths: bool | Collection[str] = False,
        masked: bool = False,
        ragged: Literal["objects", "offsets"] = "objects",
        **options: Unpack[ReadKeywords],
    ) -> None:
        seed = 0 if seed is None and (shuffle or shuffle_buffer) else seed
        request = Request(batch_size, as_columns(columns), filter, shuffle, shuffle_buffer, seed, epochs, drop_last)
        wishes = Wishes(defaults or {}, pad_to, truncate, lengths, masked, ragged)
        self._shard, self._finds_shard, self._equal_shards = Rank.of(shard), shard is None, equal_shards
        self._loader = Loader(open_source(source, ReadOptions(**options)), request, wishes)
        self._shared = torch.zeros(HAS_RESUMED + MOST_WORKERS, dtype=torch.int64).share_memory_()
        self._run: TrainingBatches | None = None
        # The states that were loaded and the steps taken since, and how many loads this copy knows of.
        self._saved: tuple[Sequence[Any], int] | None = None
        self._own_start: Start | None = None
        self._loads = 0
        # Whatever has to be counted is counted here, once, and not by each worker in each epoch.
        if shuffle or self._seat().has_equal_shards:
            self._loader.rows  # noqa: B018

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. It reaches persistent workers too."""
        require_at_least(0, "epoch", epoch)
        self._shared[EPOCH] = epoch

    def __len__(self) -> int:
        """The batches that this rank gets in a pass, with any number of workers."""
        loader, seat = self._loader, self._seat()
        if loader.request.epochs is None:
            raise TypeError("these batches have no length, since epochs=None repeats for ever")
        if not (loader.request.shuffle or (self._by_rows(seat) and loader.plan.source.decoder.one_row_per_record)):
            raise TypeError("the rows have not been counted; for a length, pass equal_shards=True or write a catalog")
        return loader.length(seat)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        seat, source = self._seat(), self._loader.plan.source
        start = self._start(seat)
        self._own_start = None
        self._shared[HAS_RESUMED + seat.worker.position :: seat.worker.total] = 1
        self._shared[IS_IN_WORKERS] = get_worker_info() is not None
        threads = None
        if seat.worker.total > 1 and not source.options.threads and all(file.is_local for file in source.files):
            threads = max(source.options.workers // seat.worker.total, 1)
        self._run = TrainingBatches(self._loader, seat, start, threads)
        return map(_as_tensors, self._run)

    def state_dict(self) -> dict[str, Any]:
        """Where this process's pass is. With loader workers, ask torchdata's `StatefulDataLoader` for its state."""
        if get_worker_info() is None and self._shared[IS_IN_WORKERS]:
            raise RuntimeError(
                "only the loader's workers know where they are; use torchdata's StatefulDataLoader and its state_dict()"
            )
        seat = self._seat()
        return self._run.state_dict() if self._run else state_of(self._loader, seat, self._start(seat))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a state.

        With `shuffle="global"`, this also takes the whole state of a `StatefulDataLoader`, which may have had another
        number of workers and ranks.
        """
        seat = self._seat()
        if get_worker_info() is not None:
            self._own_start = restored(self._loader, seat, state)
        else:
            states = list(_states_in(state)) or [state]
            # By default the loader notes its workers' states after every step, and otherwise counts the steps since.
            saved = states, state.get("_steps_since_snapshot", 0) if states[0] is not state else 0
            self._resumed(seat, *saved)
            self._saved, self._loads = saved, self._loads + 1
            self._shared[LOADS], self._shared[IS_IN_WORKERS:] = self._loads, 0
        self._run = None

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has no process group, so it is told its rank."""
        return vars(self) | {"_shard": self._seat().shard, "_run": None}

    def _seat(self) -> Seat:
        if self._finds_shard and dist.is_available() and dist.is_initialized():
            self._shard = Rank(dist.get_rank(), dist.get_world_size())
        worker = Rank(info.id, info.num_workers) if (info := get_worker_info()) else ALONE
        return Seat(self._shard, worker, self._shard.total > 1 if self._equal_shards is None else self._equal_shards)

    def _by_rows(self, seat: Seat) -> bool:
        return seat.has_equal_shards or self._loader.is_quick_to_count

    def _start(self, seat: Seat) -> Start:
        if self._own_start:
            return self._own_start
        if self._shared[LOADS] != self._loads:
            raise RuntimeError("a state was loaded after the persistent workers had started; make a new DataLoader")
        if self._saved and not self._shared[HAS_RESUMED + seat.worker.position]:
            return self._resumed(seat, *self._saved)
        first_epoch = int(self._shared[EPOCH]) * (self._loader.request.epochs or 1)
        return self._loader.start(seat, first_epoch, self._by_rows(seat))

    def _resumed(self, seat: Seat, states: Sequence[Any], later_steps: int) -> Start:
        if self._loader.request.shuffle:
            return redivided(self._loader, seat, states, later_steps)
        if len(states) > 1 or later_steps:
            raise ValueError(
                "give this state to the loader's own load_state_dict, with as many workers as before; "
                "only shuffle='global' can change their number"
            )
        return restored(self._loader, seat, states[0])


def _states_in(value: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, Mapping):
        if isinstance(value.get("format"), str) and value["format"] == FORMAT:
            yield value
        else:
            yield from (state for item in value.values() for state in _states_in(item))


def _as_tensors(batch: Mapping[str, Any]) -> dict[str, Any]:
    """A tensor has no mask, so that becomes a tensor of its own."""
    tensors = {}
    for name, array in batch.items():
        if not isinstance(array, np.ma.MaskedArray):
            tensors[name] = _tensor(array)
        elif (mask_name := f"{name}/missing") in batch:
            raise SchemaError(f"the mask of {name!r} would hide the column {mask_name!r}; name it in defaults")
        else:
            tensors[name], tensors[mask_name] = _tensor(array)
    return tensors


def _tensor(value: Any) -> Any:
    if isinstance(value, Ragged):
        return Ragged(*map(_tensor, value))
    if isinstance(value, np.ma.MaskedArray):
        return _tensor(value.data), _tensor(np.ma.getmaskarray(value))
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind == "O":
        return list(map(_tensor, value))
    return torch.from_numpy(value.view(np.int64) if value.dtype.kind in "mM" else value)
