"""Find the features that label a picture or a sound, and those that hold a picture's boxes, by their usual names."""

import math
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from tfr_arrow._core.types import is_text
from tfr_arrow._inspect.contents import Box
from tfr_arrow._inspect.display import brief
from tfr_arrow._inspect.leaves import LeafValues
from tfr_arrow._inspect.media_types import TEXT
from tfr_arrow._inspect.tallies import BytesTally, Leaf, NumberTally

MOST_LABELS, MOST_BOXES = 3, 40
LABEL_BYTES = 400
# The names of features that say what a row shows, the most telling first. Each pattern matches the end of a name.
LABEL_NAMES = [
    r"class/text|(class|label|category)_(name|text)",
    r"labels?|class(es)?|category|target|species|y",
    r"instruction|captions?(/text)?|transcript(ion)?|sentence|description|question|title|text|tag",
    r"^(run|step)",
    r"file_?name|name|id",
]
# The features beside a picture's boxes that name their objects, the most telling first.
OBJECT_NAMES = ["class/text", "label", "class/label", "bbox/label", "category", "category_id", "type", "name"]
SIDES = ("ymin", "xmin", "ymax", "xmax")


class BoxFeatures(NamedTuple):
    """`sides` is one feature with four numbers a box, as in TFDS, or four features, as in the Object Detection API."""

    folder: str
    sides: list[Leaf]
    label: Leaf | None


class Annotations:
    """The labels and boxes that go with one feature."""

    def __init__(self, subject: Leaf, leaves: Sequence[Leaf]) -> None:
        by_path = {path_of(leaf): leaf for leaf in leaves if _can_label(leaf)}
        all_boxes = _box_features(by_path)
        # With several cameras, each has its own boxes, under the same name as its pictures.
        nearness = [_shared_depth(path_of(subject), boxes.folder) for boxes in all_boxes]
        self._boxes = [boxes for boxes, near in zip(all_boxes, nearness, strict=True) if near == max(nearness)]
        of_objects = tuple(boxes.folder for boxes in all_boxes if boxes.folder not in ("", "image/"))
        ranks = {path: _rank(path, leaf) for path, leaf in by_path.items() if not path.startswith(of_objects)}
        best = sorted((path for path, rank in ranks.items() if rank < len(LABEL_NAMES)), key=ranks.__getitem__)
        self._labels = [by_path[path] for path in best[:MOST_LABELS]]

    def labels(self, batch: LeafValues, row: int) -> list[tuple[str, str]]:
        found = []
        for leaf in self._labels:
            # An episode repeats its instruction at each step.
            texts = dict.fromkeys(_label_text(leaf, value) for value in batch.of_row(leaf, row)[:4] if value.is_valid)
            # A log with only one run calls it ".", which is no use as a label.
            if (text := ", ".join(filter(None, texts))) not in ("", "."):
                found.append((leaf.name, text))
        return found

    def boxes(self, batch: LeafValues, row: int) -> list[Box]:
        found = []
        for features in self._boxes:
            sides = [batch.of_row(leaf, row) for leaf in features.sides]
            if len(sides) == 1:
                numbers = sides[0][: 4 * MOST_BOXES].to_pylist()
                corners = [numbers[side::4] for side in range(4)]
            else:
                corners = [side[:MOST_BOXES].to_pylist() for side in sides]
            labels = batch.of_row(features.label, row) if features.label else ()
            for index, box in enumerate(zip(*corners, strict=False)):
                if None in box or not all(map(math.isfinite, box)):
                    continue
                # In pixels, one feature of four numbers may be two corners or a corner and a size, so it is not drawn.
                if not (in_pixels := max(box) >= 2) or len(sides) == 4:
                    label = _label_text(features.label, labels[index]) if features.label and index < len(labels) else ""
                    found.append(Box._make([*box, label, in_pixels]))
        return found[:MOST_BOXES]


def path_of(leaf: Leaf) -> str:
    """A nested feature has the same path whether it is read flat or restored."""
    return leaf.name.replace(".", "/").lower()


def _can_label(leaf: Leaf) -> bool:
    if isinstance(leaf.tally, BytesTally):
        return is_text(leaf.tally.kind) or list(leaf.tally.kinds) == [TEXT]
    return pa.types.is_integer(leaf.tally.kind) or pa.types.is_floating(leaf.tally.kind)


def _rank(path: str, leaf: Leaf) -> int:
    if leaf.tally.class_names:
        return 0
    matching = (rank for rank, names in enumerate(LABEL_NAMES) if re.search(rf"(^|[/_])({names})$", path))
    return next(matching, len(LABEL_NAMES))


def _box_features(by_path: dict[str, Leaf]) -> list[BoxFeatures]:
    numbers = {path: leaf for path, leaf in by_path.items() if isinstance(leaf.tally, NumberTally)}
    found = []
    for path, leaf in numbers.items():
        if path.endswith("bbox") and pa.types.is_floating(leaf.tally.kind):
            folder, sides = path[: path.rfind("/") + 1], [leaf]
        elif path.endswith("ymin") and all(path[:-4] + side in numbers for side in SIDES):
            folder, sides = path[:-4].removesuffix("bbox/"), [numbers[path[:-4] + side] for side in SIDES]
        else:
            continue
        label = next((by_path[folder + name] for name in OBJECT_NAMES if folder + name in by_path), None)
        found.append(BoxFeatures(folder, sides, label))
    return found


def _shared_depth(path: str, other: str) -> int:
    return len(os.path.commonprefix([path.split("/"), other.split("/")]))  # noqa: RUF071 (these are lists of names)


def _label_text(leaf: Leaf, value: pa.Scalar) -> str:
    if not value.is_valid:
        return ""
    if isinstance(leaf.tally, BytesTally):
        return value.as_buffer()[:LABEL_BYTES].to_pybytes().decode(errors="ignore")
    names = leaf.tally.class_names
    is_named = pa.types.is_integer(value.type) and 0 <= value.as_py() < len(names)
    return names[value.as_py()] if is_named else brief(value)
