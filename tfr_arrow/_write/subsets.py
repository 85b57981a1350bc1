"""Draw a sample of a stream of rows, and divide rows into splits.

Each choice is a hash of the seed and of a row's number or value, so it depends on neither threads nor batch sizes.
"""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real

import numpy as np
import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.arrays import numbers_of
from tfr_arrow._core.options import require_at_least
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._scan.decoding import SampleMisled
from tfr_arrow._scan.plan import ScanPlan, first_rows
from tfr_arrow._write.folders import as_bytes, distinct
from tfr_arrow._write.hashing import mixed, random_keys
from tfr_arrow._write.spool import Spool
from tfr_arrow.errors import SchemaError

Batches = Iterator[pa.RecordBatch]
# Rows are assigned to the splits this many at a time. Changing it changes what a seed gives.
ASSIGNED_AT_ONCE = 1 << 16
# Each use of the seed gets its own numbers, so that a sample, its splits and a shuffle have nothing in common.
FOR_SAMPLE, FOR_SPLITS = 0x53414D504C450000, 0x53504C4954530000


@dataclass(frozen=True)
class Subset:
    """The steps come in this order. `sample` is a fraction or a number of rows, and `splits` maps names to shares."""

    sample: float | None = None
    n_rows: int | None = None
    splits: Mapping[str, float] = field(default_factory=dict)
    split_by: tuple[str, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in (("n_rows", self.n_rows), ("seed", self.seed)):
            if value is not None and (isinstance(value, bool) or not isinstance(value, Integral)):
                raise TypeError(f"{name} must be an integer, not {value!r}")
            require_at_least(0, name, value)
        sample = self.sample
        if sample is not None and not (_is_share(sample) or (isinstance(sample, Integral) and sample > 1)):
            raise ValueError(f"sample must be a fraction such as 0.1, or a whole number of rows, not {sample!r}")
        if not isinstance(self.splits, Mapping) or not all(map(_is_share, self.splits.values())):
            raise ValueError(f"splits must map names to fractions, as {{'train': 0.9, 'val': 0.1}}, not {self.splits}")
        if self.splits and not math.isclose(total := sum(self.splits.values()), 1, abs_tol=1e-6):
            raise ValueError(f"the fractions in splits add up to {total:g}, not 1; to leave rows out, use sample")
        for name in self.splits:
            if not isinstance(name, str) or not name or name.startswith(".") or set(name) & set("/\\@\0"):
                raise ValueError(f"the split {name!r} cannot be part of a file's name; use a plain word")
        if self.split_by and not self.splits:
            raise ValueError("split_by needs splits")

    @property
    def keeps_all(self) -> bool:
        return self.sample is None and self.n_rows is None and not self.splits

    def check_keys(self, plan: ScanPlan) -> None:
        for key in self.split_by:
            if not plan.exact and not plan.source.decoder.has_seen(key) and key not in plan.schema.names:
                raise SampleMisled(f"{key!r} may come later")
            kind = plan.schema_of((key,)).field(key).type
            if types.is_nested(kind) or types.is_float16(kind) or isinstance(kind, pa.BaseExtensionType):
                raise SchemaError(f"split_by needs one value a row, such as an id, but column {key!r} is {kind}")

    def chosen(self, batches: Batches, new_spool: Callable[[], Spool]) -> Batches:
        if isinstance(self.sample, Integral):
            batches = _lowest(self._with_keys(batches), int(self.sample), new_spool())
        elif self.sample is not None:
            keyed = self._with_keys(batches)
            batches = (take_rows(batch, np.flatnonzero(_fractions(keys) < self.sample)) for batch, keys in keyed)
        return first_rows(batches, self.n_rows)

    def divided(self, batches: Batches, spool: Spool) -> Iterator[tuple[int, Batches]]:
        """Each split's number of rows, and its batches. The last columns are those of `split_by`, and are removed."""
        shares = np.array(list(self.splits.values()), float)
        if self.split_by:
            counts = spool.grouped(self._by_value(batch, shares) for batch in batches)
            return ((counts[split], spool.group(split)) for split in range(len(shares)))
        sizes = _apportioned(spool.grouped((batch, None) for batch in batches)[0], shares)
        return (
            (int(size), _where(spool.group(0), (each == split for each in self._assignments(sizes))))
            for split, size in enumerate(sizes)
        )

    def _with_keys(self, batches: Batches) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        first = 0
        for batch in batches:
            yield batch, random_keys(int(self.seed) ^ FOR_SAMPLE, first, len(batch))
            first += len(batch)

    def _by_value(self, batch: pa.RecordBatch, shares: np.ndarray) -> tuple[pa.RecordBatch, np.ndarray]:
        """A value is hashed as text, so that an id goes to the same split whatever type a dataset gives it."""
        own = batch.num_columns - len(self.split_by)
        keys = random_keys(int(self.seed) ^ FOR_SPLITS, 0, 1)
        for column in batch.columns[own:]:
            encoded = distinct(column)
            hashes = [1 << 32 if value is None else zlib.crc32(value) for value in as_bytes(encoded.dictionary)]
            keys = mixed(keys + np.array(hashes, np.uint64)[numbers_of(encoded.indices)])
        return batch.select(range(own)), np.searchsorted(shares.cumsum()[:-1], _fractions(keys), "right")

    def _assignments(self, sizes: np.ndarray) -> Iterator[np.ndarray]:
        """The split of each row, a run of rows at a time. In all, each split gets exactly its size."""
        left, total = sizes.copy(), int(sizes.sum())
        for first in range(0, total, ASSIGNED_AT_ONCE):
            counts = _apportioned(min(ASSIGNED_AT_ONCE, total - first), left)
            left -= counts
            order = np.argsort(random_keys(int(self.seed) ^ FOR_SPLITS, first, int(counts.sum())))
            yield np.repeat(np.arange(len(counts)), counts)[order]


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1


def _fractions(keys: np.ndarray) -> np.ndarray:
    """Random keys as numbers from 0 up to, but never reaching, 1."""
    return (keys >> np.uint64(11)) / 2.0**53


def _apportioned(total: int, weights: np.ndarray) -> np.ndarray:
    """Whole numbers that add up to `total`, each within one of its exact share."""
    exact = weights / weights.sum() * total
    counts = exact.astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


def _lowest(keyed: Iterable[tuple[pa.RecordBatch, np.ndarray]], count: int, spool: Spool) -> Batches:
    """The rows with the `count` lowest keys, in their order. Only rows that may yet be among them are put aside."""
    kept = [np.empty(0, np.uint64)]

    def limit() -> np.uint64:
        keys = np.concatenate(kept)
        return np.partition(keys, count - 1)[count - 1] if len(keys) > count else np.uint64(2**64 - 1)

    def candidates() -> Iterator[tuple[pa.RecordBatch, None]]:
        highest, added = limit(), 0
        for batch, keys in keyed:
            rows = np.flatnonzero(keys <= highest)
            kept.append(keys[rows])
            yield take_rows(batch, rows), None
            if (added := added + len(rows)) > count:
                highest, added = limit(), 0

    if count:
        spool.grouped(candidates())
        yield from _where(spool.group(0), iter([np.concatenate(kept) <= limit()]))


def _where(batches: Batches, masks: Iterator[np.ndarray]) -> Batches:
    """The rows that the masks keep. The masks cover the same rows as the batches, but are cut elsewhere."""
    mask = np.empty(0, bool)
    for batch in batches:
        while len(mask) < len(batch):
            mask = np.concatenate([mask, next(masks)])
        yield take_rows(batch, np.flatnonzero(mask[: len(batch)]))
        mask = mask[len(batch) :]
