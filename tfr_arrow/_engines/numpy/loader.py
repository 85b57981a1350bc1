"""A source that is ready for training: its schema and forms are settled, and each worker can work out its own part."""

import math
import operator
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import require_at_least
from tfr_arrow._engines.numpy.batches import Arranger
from tfr_arrow._engines.numpy.choices import Chooser, LeafForm, Wishes, tensors_to_pad
from tfr_arrow._engines.numpy.epochs import Epochs, Mark
from tfr_arrow._engines.numpy.global_order import GlobalOrder, Steps
from tfr_arrow._engines.numpy.large_records import are_read_late, hopped_index
from tfr_arrow._engines.numpy.passing import PassingRows
from tfr_arrow._engines.numpy.queues import with_filter_columns
from tfr_arrow._engines.numpy.shapes import may_lack, merged, sampled_shapes, shapes_in
from tfr_arrow._engines.numpy.state import job_of
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.detect import with_declared
from tfr_arrow._scan.dividing.selections import Selection
from tfr_arrow._scan.dividing.sharding import Rank, Sharding
from tfr_arrow._scan.filters.conditions import Filter, check_filter
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._scan.rows.reading import RowReader
from tfr_arrow._scan.rows.sequence import require_random_access
from tfr_arrow._storage.journal import digest
from tfr_arrow.errors import SchemaError

ALONE = Rank(0, 1)


@dataclass(frozen=True)
class Request:
    """The arguments of `training_batches` that decide which rows come, and in what order."""

    batch_size: int
    columns: Columns
    filter: "Filter | None"
    shuffle: str | None
    shuffle_buffer: int | None
    seed: int | None
    epochs: int | None
    drop_last: bool

    def __post_init__(self) -> None:
        for name in ("batch_size", "shuffle_buffer", "seed", "epochs"):
            if (value := getattr(self, name)) is not None:
                vars(self)[name] = operator.index(value)
            require_at_least(1 if name == "batch_size" else 0, name, value)
        if self.shuffle not in (None, False, "global"):
            raise ValueError(
                f"shuffle must be 'global' or None, not {self.shuffle!r}; the other kind is shuffle_buffer"
            )
        if self.shuffle and self.shuffle_buffer:
            raise ValueError("shuffle='global' needs no buffer; leave out shuffle_buffer")
        if self.seed is not None and not (self.shuffle or self.shuffle_buffer):
            raise ValueError("seed does not shuffle by itself; pass shuffle_buffer too, or shuffle='global'")
        check_filter(self.filter)


class Seat(NamedTuple):
    """Who reads: one shard of the source, and one of the loader's workers that share that shard."""

    shard: Rank
    worker: Rank
    has_equal_shards: bool

    @property
    def overall(self) -> Rank:
        return Rank(
            self.shard.position * self.worker.total + self.worker.position, self.shard.total * self.worker.total
        )


class Start(NamedTuple):
    """Where a run begins, after it has given `batches`. `by_rows` says that its part was cut by counting rows."""

    seed: int
    first_epoch: int
    by_rows: bool
    position: dict[str, Any]
    batches: int = 0


class Share(NamedTuple):
    """One reader's records, a digest of them, and the most batches that it may make, if there is a limit."""

    selections: Sequence[Selection]
    digest: str
    most_batches: int | None


class Loader:
    """It never changes but to remember what it has counted, and it can be pickled."""

    def __init__(self, source: Source, request: Request, wishes: Wishes) -> None:
        self.request, self.wishes = request, wishes
        columns = request.columns
        if request.shuffle:
            require_random_access(source, columns)
        self.plan = ScanPlan.sampled(source, columns if request.filter is None else None)
        if as_lists := tensors_to_pad(self.plan.schema_of(columns), wishes.pad_to):
            decoder = with_declared(self.plan.source.decoder, Declared(as_lists, False))
            self.plan = replace(self.plan, source=replace(self.plan.source, decoder=decoder))
        self.row_filter = self.plan.bound(request.filter)
        self._in_use = with_filter_columns(columns, self.row_filter)
        if request.shuffle:
            self._reader = RowReader(self.plan, self._in_use, math.inf, widen=True)
            are_large = are_read_late(source, list(map(Selection, source.splits)))
            make_index = partial(hopped_index, source) if are_large else None
            self._source_rows = self._reader.place_all(widens=False, make_index=make_index)
            self.plan = self._reader.plan
        self.chosen = self._forms()
        if not self.chosen and (columns is not None or self.plan.count()):
            raise SchemaError("training batches need at least one column")
        self._shares: dict[tuple[Seat, bool], Share] = {}

    def _forms(self) -> dict[str, LeafForm]:
        source, chooser = self.plan.source, Chooser(self.plan.schema_of(self.request.columns), self.wishes)
        shapes = sampled_shapes(source, partial(chooser.unsettled, may_lack=partial(may_lack, self.plan)))
        chosen = chooser.forms(shapes)
        if not any(map(source.container.known_compression, source.files)):
            return chosen
        from tfr_arrow._engines.numpy.missing import rows_with_gaps  # Most runs have no catalog, and need not load it.

        for part in rows_with_gaps(self.plan, dict(chosen), self.row_filter):
            shapes = merged(shapes, shapes_in(part.rows))
            chosen = chooser.forms(shapes)
            # Making a slab of these rows raises the error, if their columns' forms still refuse them.
            read = {name: leaf for name, leaf in chosen.items() if leaf.column in part.rows.schema.names}
            Arranger(read).slab(part.rows, part.place, lambda rows: None)
        return chosen

    @cached_property
    def _sharding(self) -> Sharding:
        return Sharding(self.plan.source, self.plan.source.files, self._in_use)

    @cached_property
    def _passing(self) -> PassingRows | None:
        return PassingRows(self.plan, self.row_filter, self._in_use) if self.row_filter else None

    @cached_property
    def rows(self) -> int:
        """The rows of an epoch, in all shards. They are counted if need be."""
        if self._passing is not None:
            return len(self._passing)
        return self._source_rows if self.request.shuffle else self._sharding.rows

    @property
    def is_quick_to_count(self) -> bool:
        source = self.plan.source
        is_told = self.plan.known_rows is not None and self.row_filter is None and source.options.on_error == "raise"
        return source.decoder.one_row_per_record and (is_told or self._sharding.is_small)

    def start(self, seat: Seat, first_epoch: int, by_rows: bool) -> Start:
        request = self.request
        # Shards of one global order must agree on it without talking.
        seed = 0 if request.shuffle and seat.overall.total > 1 else secrets.randbits(48)
        seed = request.seed if request.seed is not None else seed if request.shuffle or request.shuffle_buffer else 0
        if seat.has_equal_shards and seat.shard.total > 1 and self.rows < seat.shard.total:
            raise ValueError(f"the source has too few rows for {seat.shard.total} equal shards")
        if request.shuffle:
            return Start(seed, first_epoch, True, {"row": seat.worker.position * self.steps(seat).rows})
        return Start(seed, first_epoch, by_rows, Mark(first_epoch).stored())

    def order(self, seat: Seat, start: Start, threads: int | None) -> tuple[Epochs | GlobalOrder, int | None]:
        """What gives the rows, and the most batches that may be made of them."""
        request = self.request
        if request.shuffle:
            stream = self._passing, self.rows, start.seed, start.first_epoch, self.steps(seat)
            return GlobalOrder(self._reader, request.columns, *stream, start.position["row"], seat.worker.total), None
        selections, _, most = self.share(seat, start.by_rows)
        stop = None if request.epochs is None else start.first_epoch + request.epochs
        epochs = Epochs(
            self.plan.with_options(threads=threads), request.columns, self.row_filter, selections, seat.overall,
            Mark.of(start.position), stop, request.batch_size, request.shuffle_buffer or 0, start.seed,
        )  # fmt: skip
        return epochs, None if most is None else most - start.batches

    def length(self, seat: Seat) -> int:
        """The batches of a shard that is cut by rows, from all of its workers together."""
        if self.request.shuffle:
            return self.steps(seat).count()
        position, total = seat.shard
        own = self.rows * (position + 1) // total - self.rows * position // total
        return self._batches_in(self.rows // total if seat.has_equal_shards else own)

    def _batches_in(self, rows: int) -> int:
        request = self.request
        assert request.epochs is not None
        return (request.epochs * rows + (0 if request.drop_last else request.batch_size - 1)) // request.batch_size

    def steps(self, seat: Seat) -> Steps:
        request = self.request
        end = math.inf if request.epochs is None else request.epochs * self.rows
        return Steps(seat.shard, request.batch_size, end, seat.has_equal_shards, request.drop_last)

    def share(self, seat: Seat, by_rows: bool) -> Share:
        if (seat, by_rows) not in self._shares:
            is_counted = by_rows and seat.overall.total > 1
            selections, most = self._share_of_rows(seat) if is_counted else (self._share_of_files(seat), None)
            kept = {
                split.file.number for split in self.plan.pruned([each.split for each in selections], self.row_filter)
            }
            selections = [each for each in selections if each.split.file.number in kept]
            cuts = [(split.file.number, split.start, split.stop, subset) for split, subset, _ in selections]
            self._shares[seat, by_rows] = Share(selections, digest(cuts), most)
        return self._shares[seat, by_rows]

    def _share_of_files(self, seat: Seat) -> Sequence[Selection]:
        """Files that the filter rules out would make some parts short, so they are dropped unless rows are numbered."""
        if self.row_filter is None or self.plan.source.options.row_index_name is not None:
            return self._sharding.selections(seat.overall)
        files = [split.file for split in self.plan.pruned(self.plan.splits, self.row_filter)]
        return Sharding(self.plan.source, files, self._in_use).selections(seat.overall)

    def _share_of_rows(self, seat: Seat) -> tuple[Sequence[Selection], int | None]:
        """Workers share their shard in whole batches, so that it gives as many however many they are."""
        size, epochs = self.request.batch_size, self.request.epochs
        has_limit = seat.has_equal_shards and seat.shard.total > 1 and epochs is not None
        if not self.plan.source.decoder.one_row_per_record:
            if self.row_filter:
                raise ValueError("equal_shards cannot be combined with filter where a record holds several rows")
            most = self._batches_in(self._sharding.fewest_rows(seat.overall.total)) if has_limit else None
            return self._sharding.selections(seat.overall, by_rows=True), most
        (shard, shards), (worker, workers) = seat.shard, seat.worker
        first, stop = (self.rows * position // shards for position in (shard, shard + 1))
        batches = -(-(stop - first) // size)
        bounds = [min(first + batches * position // workers * size, stop) for position in (worker, worker + 1)]
        most = None
        if has_limit and epochs is not None and worker == workers - 1:
            most = self.length(seat) - epochs * (bounds[0] - first) // size
        if (passing := self._passing) is not None:
            bounds = [
                passing.source_rows if row == self.rows else passing.numbers(np.array([row])).item() for row in bounds
            ]
        return self._sharding.selections_of_rows(*bounds), most

    @cached_property
    def job(self) -> dict[str, str]:
        """What a state must have in common with the run that goes on from it, whoever reads."""
        request, wishes = self.request, self.wishes
        arguments = {**vars(request), **vars(wishes)} | {
            "epochs": "endless" if request.epochs is None else request.epochs,
            "shuffle_buffer": request.shuffle_buffer or None,
            "defaults": wishes.defaults or None,
            "ragged": None if wishes.ragged == "objects" else wishes.ragged,
        }
        return job_of(self.plan.source, arguments)
