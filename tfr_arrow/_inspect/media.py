"""Draw a few rows at random, from the whole source, for each feature that holds pictures or sounds.

Every row gets a random key, and each feature keeps the rows with the lowest keys that fit its limits. All features see
the same keys, so the cameras of a robot show the same episodes.
"""

import bisect
import io
import math
import re
import wave
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import bounds_of, numbers_of, validity_of
from tfr_arrow._core.types import is_binary
from tfr_arrow._inspect.annotations import Annotations, path_of
from tfr_arrow._inspect.contents import PICTURES, SOUNDS, Exhibit, Gallery, Medium
from tfr_arrow._inspect.leaves import LeafValues, lengths_or_zero
from tfr_arrow._inspect.tallies import BytesTally, Leaf
from tfr_arrow._payloads.file_types import AUDIO, FILE_TYPES, IMAGE

MOST_GALLERIES = 12
PICTURES_A_GALLERY, FRAMES_AN_EPISODE, SOUNDS_A_GALLERY = 24, 8, 3
# The galleries share this many bytes, though each keeps at least one row.
HELD_BYTES = 32 << 20
LARGEST_PICTURE_BYTES, LONGEST_SOUND_BYTES = 12 << 20, 480_000
# A smaller tensor of bytes is more likely a table than a picture.
SMALLEST_SIDE = 8
FAMILIES = {file_type.name: file_type.family for file_type in FILE_TYPES}
SOUND_NAME = re.compile(r"audio|speech|sound|wav")
RATE_NAME = re.compile(r"(^|/|_)(sampl(e|ing)_?rate|sr)$")
SAMPLE_RATES = range(3000, 384_001)
# Takes a row of the batch, and gives its number in the source and its file's path.
Locate = Callable[[int], tuple[int, str]]


class _Draw(ABC):
    """The rows that are kept of one feature. A subclass knows one way in which pictures or sounds are stored."""

    family, most, most_a_row = PICTURES, PICTURES_A_GALLERY, FRAMES_AN_EPISODE

    def __init__(self, leaf: Leaf, leaves: Sequence[Leaf]) -> None:
        self.leaf, self.annotations = leaf, Annotations(leaf, leaves)
        self.kept: list[tuple[float, Exhibit]] = []
        self._key_limit = 1.0

    @abstractmethod
    def media(self, batch: LeafValues, row: int) -> tuple[list[Medium], int]:
        """Some of the row's pictures or sounds, copied out of the batch, and how many it has."""

    def are_filled(self, values: pa.Array) -> np.ndarray:
        return validity_of(values)

    def add(self, batch: LeafValues, keys: np.ndarray, locate: Locate, most_bytes: int) -> None:
        rows = np.flatnonzero(keys < self._key_limit)
        rows = rows[self.has_values(batch)[rows]] if len(rows) else rows
        for row in rows[np.argsort(keys[rows])][: self.most + 1].tolist():
            if keys[row] >= self._key_limit:
                break
            media, total = self.media(batch, row)
            if not media:
                continue
            boxes = self.annotations.boxes(batch, row) if total == 1 and self.family == PICTURES else []
            exhibit = Exhibit(*locate(row), media, total, self.annotations.labels(batch, row), boxes)
            bisect.insort(self.kept, (float(keys[row]), exhibit), key=lambda pair: pair[0])
            while len(self.kept) > 1 and self._is_over(most_bytes):
                self._key_limit = self.kept.pop()[0]

    def has_values(self, batch: LeafValues) -> np.ndarray:
        values, bounds = batch.flat(self.leaf)
        if values.null_count == len(values):
            return np.zeros(len(bounds) - 1, bool)
        return np.diff(bounds_of(self.are_filled(values))[bounds]) > 0

    def _is_over(self, most_bytes: int) -> bool:
        media = [medium for _, exhibit in self.kept for medium in exhibit.media]
        whole = (medium for medium in media if medium.content is not None and not medium.is_cut)
        return len(media) > self.most or sum(medium.size for medium in whole) > most_bytes


class _PictureFiles(_Draw):
    def are_filled(self, values: pa.Array) -> np.ndarray:
        return lengths_or_zero(pc.binary_length(values.cast(pa.binary()))) > 0

    def media(self, batch: LeafValues, row: int) -> tuple[list[Medium], int]:
        values = batch.of_row(self.leaf, row)
        items = np.flatnonzero(self.are_filled(values)).tolist() if len(values) > 1 else [0]
        chosen = _spread(items, self.most_a_row)
        chosen = _spread(chosen, _frames_that_fit(max(values[item].as_buffer().size for item in chosen)))
        return [self.medium(item, values[item].as_buffer()) for item in chosen], len(values)

    def medium(self, item: int, file: pa.Buffer) -> Medium:
        return Medium(item, file.to_pybytes() if file.size <= LARGEST_PICTURE_BYTES else None, file.size)


class _SoundFiles(_PictureFiles):
    family, most, most_a_row = SOUNDS, SOUNDS_A_GALLERY, 1

    def medium(self, item: int, file: pa.Buffer) -> Medium:
        return Medium(item, file[:LONGEST_SOUND_BYTES].to_pybytes(), file.size, file.size > LONGEST_SOUND_BYTES)


class _Pixels(_Draw):
    """Tensors of uint8, each a picture or a stack of frames."""

    def media(self, batch: LeafValues, row: int) -> tuple[list[Medium], int]:
        pixels = batch.of_row(self.leaf, row).storage.flatten()
        if pixels.null_count:
            return [], 0
        frames = numbers_of(pixels).reshape(-1, *_picture_shape(self.leaf.tally.kind))
        size = frames[0].size
        items, fits = _spread(range(len(frames)), _frames_that_fit(size)), size <= LARGEST_PICTURE_BYTES
        return [Medium(item, frames[item].copy() if fits else None, size) for item in items], len(frames)


class _SoundSamples(_Draw):
    """A list of numbers, with its sample rate in TFDS's description or in another feature."""

    family, most = SOUNDS, SOUNDS_A_GALLERY

    def __init__(self, leaf: Leaf, leaves: Sequence[Leaf]) -> None:
        super().__init__(leaf, leaves)
        self._rate_leaf = _rate_leaf(leaves)

    def has_values(self, batch: LeafValues) -> np.ndarray:
        return np.diff(batch.flat(self.leaf)[1]) > 0

    def media(self, batch: LeafValues, row: int) -> tuple[list[Medium], int]:
        rates = batch.of_row(self._rate_leaf, row)[:1].to_pylist() if self._rate_leaf else []
        rate = _described_rate(self.leaf) or next(iter(rates), None)
        values = batch.of_row(self.leaf, row)
        if not rate or not SAMPLE_RATES.start <= rate < SAMPLE_RATES.stop or values.null_count:
            return [], 0
        start = numbers_of(values[: LONGEST_SOUND_BYTES // 2])
        file = _wav(start, int(rate))
        return [Medium(0, file, len(file), len(start) < len(values))], 1


class MediaTally:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)  # A source always gives the same page.
        self._leaves: list[Leaf] = []
        self._undecided: list[Leaf] = []
        self._draws: list[_Draw] = []

    def watch(self, leaves: Sequence[Leaf]) -> None:
        self._leaves += leaves
        self._undecided += [leaf for leaf in leaves if _may_hold_media(leaf)]

    def add(self, batch: LeafValues, rows: int, locate: Locate) -> None:
        """The tallies must have seen the batch, since they tell what its bytes hold."""
        for leaf in list(self._undecided):
            if len(self._draws) < MOST_GALLERIES and (draw := self._draw_class(leaf)):
                self._undecided.remove(leaf)
                self._draws.append(draw(leaf, self._leaves))
        if self._draws:
            keys = self._random.random(rows)
            for each in self._draws:
                each.add(batch, keys, locate, HELD_BYTES // len(self._draws))

    def galleries(self) -> list[Gallery]:
        return [Gallery(d.leaf.name, d.family, [exhibit for _, exhibit in d.kept]) for d in self._draws if d.kept]

    def _draw_class(self, leaf: Leaf) -> type[_Draw] | None:
        if isinstance(leaf.tally, BytesTally):
            families = {FAMILIES.get(kind) for kind in leaf.tally.kinds}
            return _PictureFiles if IMAGE in families else _SoundFiles if AUDIO in families else None
        if isinstance(leaf.tally.kind, pa.FixedShapeTensorType):
            return _Pixels
        # A list with such a name is a sound only if the values would last a tenth of a second at the lowest rate.
        is_long = leaf.tally.count >= SAMPLE_RATES.start // 10
        return _SoundSamples if _described_rate(leaf) or (is_long and _rate_leaf(self._leaves)) else None


def _may_hold_media(leaf: Leaf) -> bool:
    kind = leaf.tally.kind
    if isinstance(kind, pa.FixedShapeTensorType):
        return bool(_picture_shape(kind))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        is_named = bool(SOUND_NAME.search(path_of(leaf).rpartition("/")[2])) or path_of(leaf).endswith("audio/array")
        return leaf.depth == 1 and (is_named or bool(_described_rate(leaf)))
    return is_binary(kind)


def _picture_shape(kind: pa.FixedShapeTensorType) -> tuple[int, ...]:
    """The height, width and channels of the pictures in a tensor, or nothing if it holds none."""
    shape = tuple(kind.shape) if kind.value_type == pa.uint8() and not kind.permutation else ()
    shape = (*shape, 1) if len(shape) == 2 else shape
    is_picture = len(shape) in (3, 4) and shape[-1] in (1, 3, 4) and min(shape[-3:-1]) >= SMALLEST_SIDE
    return shape[-3:] if is_picture and math.prod(shape) else ()


def _described_rate(leaf: Leaf) -> int | None:
    text = leaf.tally.metadata.get(b"sample_rate", b"")
    return int(text) if text.isdigit() and len(text) < 10 else None


def _rate_leaf(leaves: Sequence[Leaf]) -> Leaf | None:
    numbers = (leaf for leaf in leaves if pa.types.is_integer(leaf.tally.kind) or pa.types.is_floating(leaf.tally.kind))
    return next((leaf for leaf in numbers if RATE_NAME.search(path_of(leaf))), None)


def _frames_that_fit(size: int) -> int:
    """The frames of an episode may together be as large as one picture."""
    return min(max(LARGEST_PICTURE_BYTES // size, 1), FRAMES_AN_EPISODE)


def _spread(items: Sequence[int], most: int) -> list[int]:
    """A few of a row's items, evenly spaced, with the first and the last."""
    count = min(len(items), most)
    return [items[round(index * (len(items) - 1) / max(count - 1, 1))] for index in range(count)]


def _wav(samples: np.ndarray, rate: int) -> bytes:
    """The samples do not say how wide they were, so the sound is scaled to its loudest."""
    levels = np.nan_to_num(samples.astype(np.float64), posinf=0, neginf=0)
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, len(levels), "NONE", ""))
        writer.writeframes((levels / (np.abs(levels).max() or 1) * 30_000).astype(np.int16).tobytes())
    return file.getvalue()
