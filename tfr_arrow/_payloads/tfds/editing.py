"""Keep the two files that describe a TFDS folder true, as its features and rows change.

A feature's *path* is its name after those of the features around it, as in `steps/observation/image`.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tfr_arrow._core.tensors import ANY
from tfr_arrow._core.types import innermost, is_bytes, is_list, is_text, storage_of
from tfr_arrow._payloads.example.leaves import unstorable
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow._payloads.tfds.features import (
    FLOATS,
    INTEGERS,
    class_and_content,
    named_features,
    read_features,
    tensors_in,
)

CLASSES = "tensorflow_datasets.core.features."


class _Feature(NamedTuple):
    """`siblings` describes it, under `name`. It lies inside `rank` sequences, and inside the features `above`."""

    path: str
    name: str
    siblings: dict[str, Any]
    rank: int
    above: tuple["_Feature", ...]

    @property
    def inside(self) -> tuple[dict[str, Any] | None, int]:
        return _inside(self.siblings[self.name], self.rank)


class Description:
    """The content of features.json, which `drop` and `field_for` change."""

    def __init__(self, text: bytes) -> None:
        self.root = json.loads(text)

    def text(self) -> bytes:
        return json.dumps(self.root, indent=4).encode()

    @property
    def features(self) -> dict[str, _Feature]:
        return {feature.path: feature for feature in _walk(*_inside(self.root, 0), ())}

    def drop(self, path: str, stored: Sequence[str]) -> list[str]:
        """Remove a feature, and return those of the `stored` Example features that hold it."""
        features = self.features
        dropped = features[path]
        leaves = [feature for feature in features.values() if feature.inside[0] is None]

        def is_dropped(key: str) -> bool:
            # The longest path owns a key: `image/filename` may be a feature of its own beside `image`.
            owners = [leaf for leaf in leaves if key == leaf.path or key.startswith(leaf.path + "/")]
            owner = max(owners, key=lambda leaf: len(leaf.path), default=None)
            return owner is not None and path in [each.path for each in (*owner.above, owner)]

        keys = list(filter(is_dropped, [*stored, *(leaf.path for leaf in leaves)]))
        for feature in (dropped, *reversed(dropped.above)):  # A group goes with its last feature.
            del feature.siblings[feature.name]
            if feature.siblings:
                break
        return keys

    def field_for(self, path: str, kind: pa.DataType) -> pa.Field:
        """The type that gives values TFDS's layout. A feature that is new is described from `kind`, the values' own."""
        if path not in self.features:
            self._add(path, kind)
        if self.features[path].inside[0] is not None:
            raise unstorable(path, f"it is a group of TFDS features; set each by its path, as in '{path}/NAME'")
        known = tensors_in(read_features(self.root, lambda name: None))
        tensor = next((tensor for tensor in known if tensor.key == path), None)
        if tensor is None or tensor.special_layout or 0 in tensor.shape:
            layout = (tensor and tensor.special_layout) or "it in a way of its own"
            raise unstorable(path, f"TFDS stores {layout}; name it in drop too, to replace it with a plain tensor")
        item = pa.float32() if tensor.dtype in FLOATS else pa.large_binary()
        item = pa.type_for_alias(tensor.dtype) if tensor.dtype in INTEGERS else item
        if fixed := [size for size in tensor.shape if size != ANY]:
            item = pa.list_(item, math.prod(fixed))
        return pa.field(path, pa.list_(item) if tensor.rank or ANY in tensor.shape else item, nullable=False)

    def sequence_around(self, path: str) -> str | None:
        """The column whose length a feature must have in each row, if there is one."""
        above = self.features[path].above
        return above[0].path if above and above[0].inside[1] else None

    def classes_of(self, path: str) -> int | None:
        feature = self.features[path]
        kind, content = _unwrapped(feature.siblings[feature.name], 0)[:2]
        count = content.get("numClasses", content.get("num_classes")) if kind == "ClassLabel" else None
        return int(count) if count else None

    def _add(self, path: str, kind: pa.DataType) -> None:
        groups = [each for each in self.features.values() if path.startswith(each.path + "/") and each.inside[0]]
        group = max(groups, key=lambda each: len(each.path), default=None)
        siblings, rank = group.inside if group else _inside(self.root, 0)
        item, shape = innermost(kind)[0], _shape_of(kind)
        dtype = "float32" if types.is_floating(item) else "string" if is_bytes(item) else str(item)
        is_known = dtype in INTEGERS | {"float32", "string"}
        if siblings is None or not is_known or len(shape) < rank or ANY in shape[1:]:
            wanted = "a list with an item for each step, of " * bool(rank) + "numbers, text or lists of a fixed size"
            raise unstorable(path, f"TFDS needs {wanted}, not {kind}")
        shape = shape[rank:]
        name = "tensor_feature.Tensor"
        content: dict[str, Any] = {"dtype": dtype, "encoding": "none"}
        if "type" in self.root:  # The form of TFDS before 4.5.
            content["shape"] = [None if size == ANY else size for size in shape]
            described = {"type": CLASSES + name, "content": content}
        elif is_text(item) and not shape:
            described = {"pythonClassName": CLASSES + "text_feature.Text", "text": {}}
        else:
            content["shape"] = {"dimensions": list(map(str, shape))}
            described = {"pythonClassName": CLASSES + name, "tensor": content}
        siblings[path.removeprefix(group.path + "/") if group else path] = described
        if path not in self.features:
            raise unstorable(path, "features.json has no group to add it to; name the shards with a glob")


def checked_feature(values: pa.Array, steps: pa.Array | None, classes: int | None) -> pa.Array:
    """Raises `Misfit` for values that TFDS would fail on, or that a model would, long after they were written."""
    if steps is not None and not pc.list_value_length(values).equals(pc.list_value_length(steps).cast(pa.int32())):
        raise Misfit("should have one item for each step of its sequence")
    if classes is not None:
        lowest, highest = pc.min_max(pc.list_flatten(values) if is_list(values.type) else values).as_py().values()
        if lowest is not None and (lowest < -1 or highest >= classes):
            raise Misfit(f"should be one of {classes} classes, found {lowest if lowest < -1 else highest}")
    return values


def updated_info(text: bytes, shards: Mapping[str, Sequence[tuple[int, int]]], dropped: Sequence[str]) -> bytes:
    """dataset_info.json for these shards, which are given by split, each as its rows and its bytes."""
    info = json.loads(text)
    for split in info["splits"]:
        own = shards.get(str(split["name"]), ())
        split["shardLengths"] = [str(rows) for rows, _ in own]
        split["numBytes"] = str(sum(size for _, size in own))
        split.pop("statistics", None)  # Old versions of TFDS kept these, and they describe the old rows.
    if dropped:
        info.pop("schema", None)
    if any(json.dumps(name) in json.dumps(info.get("supervisedKeys")) for name in dropped):
        del info["supervisedKeys"]
    return json.dumps(info, indent=2).encode()


def _unwrapped(description: Any, rank: int) -> tuple[str, Any, int]:
    kind, content = class_and_content(description)
    return _unwrapped(content["feature"], rank + 1) if kind in ("Sequence", "Dataset") else (kind, content, rank)


def _inside(description: Any, rank: int) -> tuple[dict[str, Any] | None, int]:
    """The named features that a feature groups, if it does, and how many sequences they lie in."""
    kind, content, rank = _unwrapped(description, rank)
    return named_features(content) if kind == "FeaturesDict" else None, rank


def _walk(siblings: dict[str, Any] | None, rank: int, above: tuple[_Feature, ...]) -> Iterator[_Feature]:
    for name in siblings or ():
        assert siblings is not None
        feature = _Feature(f"{above[-1].path}/{name}" if above else name, name, siblings, rank, above)
        yield feature
        yield from _walk(*feature.inside, (*above, feature))


def _shape_of(kind: pa.DataType) -> list[int]:
    if isinstance(kind, pa.FixedShapeTensorType):
        return list(kind.shape)
    kind = storage_of(kind)
    return [getattr(kind, "list_size", ANY), *_shape_of(kind.value_type)] if is_list(kind) else []
