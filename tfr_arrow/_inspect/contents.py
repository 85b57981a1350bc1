"""What a report keeps for its page, beside the features: a few rows' pictures and sounds, curves, and the files."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfr_arrow._inspect.curves import CurveTally

PICTURES, SOUNDS = "pictures", "sounds"


class Box(NamedTuple):
    """The sides are fractions of the picture's size, unless they are `in_pixels`."""

    top: float
    left: float
    bottom: float
    right: float
    label: str
    in_pixels: bool


class Medium(NamedTuple):
    """One picture or sound: a file, or an array of pixels. `item` is its place among its row's values of the feature.

    `size` is in bytes. `content` has only the start of a long sound, and is None for a picture that is too large.
    """

    item: int
    content: bytes | np.ndarray | None
    size: int
    is_cut: bool = False


class Exhibit(NamedTuple):
    """Some of the `total` values that one row has of a feature. `labels` has other features' names and values."""

    row: int
    file: str
    media: list[Medium]
    total: int
    labels: list[tuple[str, str]]
    boxes: list[Box]


class Gallery(NamedTuple):
    """Rows drawn at random for one feature of PICTURES or SOUNDS. The first few are a random sample too."""

    name: str
    family: str
    exhibits: list[Exhibit]


class Shard(NamedTuple):
    """`group` is None for a file that gave no rows."""

    path: str
    size: int
    rows: int
    group: int | None


class Difference(NamedTuple):
    """A column on which files differ. For each group of files: the share of rows that have it, and its kinds."""

    name: str
    shares: list[float]
    kinds: list[list[str]]


@dataclass(frozen=True)
class Contents:
    """All that the page shows beside the features. `code` is the Python that reads the source.

    `shards` and `differences` put files in one group if they have the same columns, of the same kinds.
    """

    title: str = ""
    code: str = ""
    galleries: list[Gallery] = field(default_factory=list)
    log: CurveTally = field(default_factory=CurveTally)
    shards: list[Shard] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    last_group_is_mixed: bool = False
