"""Read features.json, in the form of today's TFDS or of its versions before 4.5, into a tree."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from tfr_arrow._core.decoder import TFDS_LAYOUT_MARK
from tfr_arrow._core.tensors import ANY

INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)} | {"bool"}
FLOATS = {"float16", "bfloat16", "float32", "float64"}
# A "string" may be any bytes, and so may a "text", so their types are inferred. "text" and "binary" are our own names.
WIRE_TYPES = dict.fromkeys(INTEGERS, pa.int64()) | dict.fromkeys(FLOATS, pa.float32())
WIRE_TYPES |= {"text": None, "binary": pa.binary(), "string": None}


class Tensor(NamedTuple):
    """`key` names its Example feature, which lies inside `rank` sequences. A dimension may be ANY.

    If it `needs_steps`, then `steps` tells how long its sequence is: a fixed length, or another tensor to count by.
    """

    key: str
    rank: int
    dtype: str
    shape: tuple[int, ...] = ()
    encoding: str = "none"
    metadata: Mapping[str, str] | None = None
    steps: "int | Tensor | None" = None

    @property
    def fits_fixed_type(self) -> bool:
        """A tensor with no values does not, because Parquet has no list whose fixed size is 0."""
        return all(size > 0 for size in self.shape)

    @property
    def needs_steps(self) -> bool:
        """Whether it lies in a sequence whose length cannot be told from its own features."""
        return self.rank == 1 and self.encoding == "none" and not self.fits_fixed_type

    @property
    def stores_shape(self) -> bool:
        return self.shape.count(ANY) > 1

    @property
    def value_key(self) -> str:
        return f"{self.key}/value" if self.stores_shape else self.key

    @property
    def special_layout(self) -> str | None:
        """How TFDS stores it, if that is not the one flat feature that we would write for its column."""
        if self.encoding != "none":
            return f"{self.key!r} with encoding={self.encoding!r}"
        if self.rank > 1:
            return f"{self.key!r} as ragged values and row lengths"
        is_flattened = ANY in (self.shape if self.rank else self.shape[1:]) or 0 in self.shape[1:]
        return f"{self.key!r} as values without their shape" if is_flattened else None

    def ragged_keys(self, key: str) -> list[str]:
        """The features that hold the row lengths of each inner sequence, if there are any, and then the values."""
        if self.rank < 2:
            return [key]
        return [*(f"{key}/ragged_row_lengths_{level}" for level in range(self.rank - 1)), f"{key}/ragged_flat_values"]


class Sequence(NamedTuple):
    item: "Node"


Node = Tensor | Sequence | dict[str, "Node"]


def tensors_in(node: Node) -> Iterator[Tensor]:
    if isinstance(node, Tensor):
        yield node
    else:
        for child in [node.item] if isinstance(node, Sequence) else node.values():
            yield from tensors_in(child)


def _with_each_tensor(node: Node, change: Callable[[Tensor], Tensor]) -> Node:
    if isinstance(node, Tensor):
        return change(node)
    if isinstance(node, Sequence):
        return Sequence(_with_each_tensor(node.item, change))
    return {name: _with_each_tensor(child, change) for name, child in node.items()}


def _outermost_sequence(item: Node, length: int) -> Node:
    """Tell the tensors that need it where to find the number of steps. `length` is ANY unless it is fixed."""
    steps = next((tensor for tensor in tensors_in(item) if not tensor.needs_steps), length)
    if isinstance(steps, int) and not 0 <= steps < 2**31:
        # Nothing says where a step ends, so each tensor is one list of all its values. TFDS cannot read these at all.
        return _with_each_tensor(item, lambda tensor: tensor._replace(rank=0, shape=(ANY,)))
    return Sequence(_with_each_tensor(item, lambda each: each._replace(steps=steps) if each.needs_steps else each))


def wire_types(node: Node) -> Iterator[tuple[str, pa.DataType | None]]:
    """Each Example feature that a node is made from, with the type of its values, if that is known."""
    for tensor in tensors_in(node):
        stored = {tensor.value_key: WIRE_TYPES[tensor.dtype] if tensor.encoding == "none" else pa.binary()}
        for key, kind in (stored | ({f"{tensor.key}/shape": pa.int64()} if tensor.stores_shape else {})).items():
            *lengths, values = tensor.ragged_keys(key)
            yield from [*((name, pa.int64()) for name in lengths), (values, kind)]
        if isinstance(tensor.steps, Tensor):
            yield from wire_types(tensor.steps)


def metadata_of(node: Node) -> Mapping[str, str] | None:
    if not isinstance(node, Tensor):
        return metadata_of(node.item) if isinstance(node, Sequence) else None
    layout = node.special_layout
    return {**(node.metadata or {}), TFDS_LAYOUT_MARK.decode(): layout} if layout else node.metadata


def read_features(description: Any, read_text: Callable[[str], str | None]) -> dict[str, Node]:
    """The top-level features that we know how to restore. `read_text` gives a file of the folder, if it is there.

    A description of the wrong form raises LookupError, TypeError, ValueError or AttributeError.
    """
    root = _Reader(read_text).node(description, (), 0)
    # A sequence of named features at the top has no name to be a column by, so each of them is a sequence.
    depth = 0
    while isinstance(root, Sequence):
        root, depth = root.item, depth + 1
    columns = dict(root) if isinstance(root, dict) else {}
    for _ in range(depth):
        columns = {name: Sequence(node) for name, node in columns.items()}
    for tensor in tensors_in(columns):
        tensor.key.encode()  # JSON can spell half of a surrogate pair, which Arrow's names cannot hold.
    return columns


def class_and_content(description: Any) -> tuple[str, Any]:
    if "type" in description:
        name, content = description["type"], description["content"]
    else:
        name = description.get("pythonClassName", "")
        content = next((value for value in description.values() if isinstance(value, dict)), {})
        if "jsonFeature" in description:
            content = json.loads(content["json"])
    return name.rpartition(".")[2] if name.startswith("tensorflow_datasets.") else "", content


def named_features(content: Any) -> dict[str, Any]:
    """The descriptions in a FeaturesDict, which old versions of TFDS did not wrap in "features"."""
    named = content.get("features", {}) if content.keys() <= {"features"} else content
    return content if isinstance(named.get("type"), str) else named


def _shape(content: Any, default: tuple[int, ...] = ()) -> tuple[int, ...]:
    shape = content.get("shape", default)
    sizes = shape.get("dimensions", ()) if isinstance(shape, dict) else shape
    return tuple(ANY if size is None else int(size) for size in sizes)


class _Reader(NamedTuple):
    read_text: Callable[[str], str | None]

    def node(self, description: Any, path: tuple[str, ...], rank: int) -> Node | None:
        """None for a feature that is to be read as plain Example features."""
        kind, content = class_and_content(description)
        key = "/".join(path)
        match kind:
            case "FeaturesDict":
                named = named_features(content)
                children = {name: self.node(named[name], (*path, name), rank) for name in sorted(named)}
                return {name: child for name, child in children.items() if child is not None} or None
            case "Sequence" | "Dataset":
                item = self.node(content["feature"], path, rank + 1)
                if item is None:
                    return None
                return Sequence(item) if rank else _outermost_sequence(item, int(content.get("length") or ANY))
            case "Tensor" | "Scalar":
                return _tensor(key, rank, content["dtype"], _shape(content), content)
            case "BBoxFeature":
                return Tensor(key, rank, "float32", (4,))
            case "ClassLabel":
                return Tensor(key, rank, "int64", metadata=self.class_names(path))
            case "Text":
                return None if content.get("use_encoder") else Tensor(key, rank, "text")
            case "Image" | "LabeledImage":
                return Tensor(key, rank, "binary", metadata=self.class_names(path))
            case "Video":
                return Sequence(Tensor(key, rank + 1, "binary"))
            case "Audio":
                return _audio(key, rank, content)
            case "Translation":
                return _texts(sorted(content.get("languages", ())), path, rank) or None
            case "TranslationVariableLanguages":
                return Sequence(_texts(["language", "translation"], path, rank + 1))
        return None

    def class_names(self, path: tuple[str, ...]) -> dict[str, str] | None:
        text = self.read_text("-".join(name.replace("/", ".") for name in path) + ".labels.txt")
        if text is None:
            return None
        return {"class_names": json.dumps([line.strip() for line in text.split("\n") if line.strip()])}


def _texts(names: list[str], path: tuple[str, ...], rank: int) -> dict[str, Node]:
    return {name: Tensor("/".join([*path, name]), rank, "text") for name in names}


def _tensor(key: str, rank: int, dtype: str, shape: tuple[int, ...], content: Any) -> Tensor | None:
    dtype = "string" if dtype in ("object", "str") else dtype
    encoding = (content.get("encoding") or "none").lower()
    if encoding == "none":  # Only the number of values is stored, which settles one unknown size at most.
        can_restore = dtype in WIRE_TYPES and shape.count(ANY) <= 1
    else:
        can_restore = dtype in INTEGERS | FLOATS and encoding in ("bytes", "zlib")
    can_restore &= not (0 in shape and ANY in shape)  # With no values, an unknown size could be any.
    is_sane = all(size >= ANY for size in shape) and abs(math.prod(filter(None, shape))) < 2**31
    return Tensor(key, rank, dtype, shape, encoding) if can_restore and is_sane else None


def _audio(key: str, rank: int, content: Any) -> Tensor | None:
    if content.get("lazyDecode"):
        tensor: Tensor | None = Tensor(key, rank, "binary")
    else:
        tensor = _tensor(key, rank, content.get("dtype", "int64"), _shape(content, (ANY,)), content)
    rate = content.get("sampleRate") or content.get("sample_rate")
    return tensor._replace(metadata={"sample_rate": str(rate)}) if tensor and rate else tensor
