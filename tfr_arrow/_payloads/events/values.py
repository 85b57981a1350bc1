"""Summary values as columns. TensorFlow 1 has a message for each kind; version 2 has a tensor and a plugin's name."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import array_of_numbers, bounds_of, numbers_of, validity_of
from tfr_arrow._payloads.events.messages import parser_of
from tfr_arrow._payloads.nested import filled_rows, lists_of, picked, spread, valid_rows
from tfr_arrow._payloads.tensor_protos import STRING, TensorProtos

KIND_OF_PLUGIN = {"scalars": "scalar", "histograms": "histogram", "images": "image", "": "tensor"}
OLD_KINDS = ("scalar", "histogram", "image", "audio")
DOUBLES, BLOBS = pa.list_(pa.float64()), pa.list_(pa.binary())
HISTOGRAM = pa.struct(
    dict.fromkeys(["min", "max", "count", "sum", "sum_squares"], pa.float64()) | {"limits": DOUBLES, "counts": DOUBLES}
)
IMAGE = pa.struct({"width": pa.int32(), "height": pa.int32(), "encoded": BLOBS})
AUDIO = pa.struct({"sample_rate": pa.float32(), "content_type": pa.string(), "encoded": BLOBS, "labels": BLOBS})


class Summaries:
    """Has a method for each column. `plugins` gives each value's plugin as an index into `plugin_names`."""

    def __init__(self, values: pa.Array, plugins: np.ndarray, plugin_names: Sequence[str], max_depth: int) -> None:
        self._values, self._plugins, self._plugin_names, self._max_depth = values, plugins, plugin_names, max_depth
        self._tensor_rows = rows = self._rows_with("tensor")
        # Not a cached property: in Python 3.11 all threads would take turns at it.
        self._protos = TensorProtos(picked(values.field("tensor"), rows)) if len(rows) else None

    def kind(self) -> pa.Array:
        names = [*OLD_KINDS, "other", *(KIND_OF_PLUGIN.get(name, name) for name in self._plugin_names)]
        encoded = [name.encode() for name in names]
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
        strings = pa.StringArray.from_buffers(len(names), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))
        if not self._values.field("scalar").null_count:
            return pa.repeat(strings[0], len(self._values))
        kinds = self._plugins + len(OLD_KINDS) + 1
        unnamed = np.array([not name for name in self._plugin_names], bool)[self._plugins]
        kinds[unnamed & ~validity_of(self._values.field("tensor"))] = len(OLD_KINDS)
        for number, name in enumerate(OLD_KINDS):
            kinds[self._rows_with(name)] = number
        return strings.take(array_of_numbers(kinds))

    def value(self) -> pa.Array:
        simple = self._values.field("scalar").cast(pa.float64())
        if not len(rows := self._scalars):
            return simple
        numbers = array_of_numbers(self._tensors.numbers(rows, np.float64))
        return pc.coalesce(spread(len(simple), pa.float64(), (self._tensor_rows[rows], numbers)), simple)

    def text(self) -> pa.Array:
        rows, texts = self._texts
        return spread(len(self._values), pa.string(), (self._tensor_rows[rows], texts))

    def histogram(self) -> pa.Array:
        parts = [(rows, batch.to_struct_array()) for rows, batch in self._old("histogram", "Histogram")]
        if len(rows := self._histograms):
            lefts, rights, counts = self._tensors.numbers(rows, np.float64).reshape(-1, 3).T
            offsets = bounds_of(self._tensors.dim(0)[rows])
            with np.errstate(all="ignore"):
                summary = [lefts[offsets[:-1]], rights[offsets[1:] - 1], np.add.reduceat(counts, offsets[:-1])]
            unknown = [pa.nulls(len(rows), pa.float64())] * 2
            buckets = [lists_of(offsets, array_of_numbers(numbers)) for numbers in (rights, counts)]
            parts.append(self._part(rows, HISTOGRAM, *map(array_of_numbers, summary), *unknown, *buckets))
        return spread(len(self._values), HISTOGRAM, *parts)

    def image(self) -> pa.Array:
        parts = [
            (rows, _struct(IMAGE, batch["width"], batch["height"], _each_alone(batch["encoded"])))
            for rows, batch in self._old("image", "Image")
        ]
        if len(rows := self._images):
            strings, offsets = self._strings(rows)
            sides = [strings.take(array_of_numbers(offsets[:-1] + side)).cast(pa.int32()) for side in (0, 1)]
            images = picked(strings, np.delete(np.arange(len(strings)), np.append(offsets[:-1], offsets[:-1] + 1)))
            parts.append(self._part(rows, IMAGE, *sides, lists_of(offsets - 2 * np.arange(len(offsets)), images)))
        return spread(len(self._values), IMAGE, *parts)

    def audio(self) -> pa.Array:
        parts = [
            (rows, _struct(AUDIO, *batch.columns[:2], _each_alone(batch["encoded"]), pa.nulls(len(rows), BLOBS)))
            for rows, batch in self._old("audio", "Audio")
        ]
        if len(rows := self._clips):
            strings, offsets = self._strings(rows)
            pairs = [lists_of(offsets // 2, picked(strings, np.arange(side, len(strings), 2))) for side in (0, 1)]
            unknown = [pa.nulls(len(rows), kind) for kind in (pa.float32(), pa.string())]
            parts.append(self._part(rows, AUDIO, *unknown, *pairs))
        return spread(len(self._values), AUDIO, *parts)

    def tensor(self) -> pa.Array:
        """The tensors that no other column shows."""
        shown = np.concatenate([self._scalars, self._texts[0], self._histograms, self._images, self._clips])
        rows = np.delete(self._tensor_rows, shown)
        return spread(len(self._values), pa.binary(), (rows, picked(self._values.field("tensor"), rows)))

    def plugin_content(self) -> pa.Array:
        contents = self._values.field("metadata").field("plugin").field("content")
        rows = filled_rows(contents)
        return spread(len(contents), pa.binary(), (rows, picked(contents, rows)))

    def _rows_with(self, name: str) -> np.ndarray:
        return valid_rows(self._values.field(name))

    def _old(self, name: str, type_name: str) -> list[tuple[np.ndarray, pa.RecordBatch]]:
        if not len(rows := self._rows_with(name)):
            return []
        return [(rows, parser_of(type_name, self._max_depth).values(picked(self._values.field(name), rows)))]

    def _part(self, rows: np.ndarray, kind: pa.DataType, *children: pa.Array) -> tuple[np.ndarray, pa.Array]:
        return self._tensor_rows[rows], _struct(kind, *children)

    # From here on, rows are counted among the tensors.

    @property
    def _tensors(self) -> TensorProtos:
        assert self._protos is not None
        return self._protos

    def _of_plugin(self, plugin: str, *, strings: bool) -> np.ndarray:
        """The plugin's tensors that hold all the values that their shapes claim, or leave out a single zero.

        Any other, and one with an integer that float64 would round, is left for the `tensor` column.
        """
        if plugin not in self._plugin_names or not len(self._tensor_rows):
            return np.zeros(0, np.int64)
        tensors = self._tensors
        whole = tensors.is_valid & ((tensors.stored == tensors.sizes) | (tensors.sizes == 1))
        of_plugin = self._plugins[self._tensor_rows] == self._plugin_names.index(plugin)
        rows = np.flatnonzero(of_plugin & whole & ((tensors.dtypes == STRING) == strings))
        return rows if strings else tensors.exact_in_float64(rows)

    def _strings(self, rows: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        return self._tensors.strings(rows), bounds_of(self._tensors.sizes[rows].astype(np.int64))

    def _tables(self, rows: np.ndarray, width: int) -> np.ndarray:
        if not len(rows):
            return rows
        tensors = self._tensors
        return rows[((tensors.ranks == 2) & (tensors.dim(0) > 0) & (tensors.dim(1) == width))[rows]]

    def _singles(self, rows: np.ndarray) -> np.ndarray:
        return rows[self._tensors.sizes[rows] == 1] if len(rows) else rows

    @cached_property
    def _scalars(self) -> np.ndarray:
        return self._singles(self._of_plugin("scalars", strings=False))

    @cached_property
    def _histograms(self) -> np.ndarray:
        """Each bucket is its left edge, its right edge and its count."""
        return self._tables(self._of_plugin("histograms", strings=False), 3)

    @cached_property
    def _clips(self) -> np.ndarray:
        """Each clip is its file and its label."""
        return self._tables(self._of_plugin("audio", strings=True), 2)

    @cached_property
    def _images(self) -> np.ndarray:
        """The width and the height in digits, then any number of files."""
        rows = self._of_plugin("images", strings=True)
        if not len(rows):
            return rows
        rows = rows[self._tensors.sizes[rows] >= 2]
        strings, offsets = self._strings(rows)
        is_number = numbers_of(pc.match_substring_regex(strings, r"\A[0-9]{1,9}\z"))
        return rows[is_number[offsets[:-1]] & is_number[offsets[:-1] + 1]]

    @cached_property
    def _texts(self) -> tuple[np.ndarray, pa.Array]:
        rows = self._singles(self._of_plugin("text", strings=True))
        strings = self._tensors.strings(rows) if len(rows) else pa.nulls(0, pa.binary())
        with suppress(pa.ArrowInvalid):
            return rows, strings.cast(pa.string())
        good = np.flatnonzero([text.decode(errors="replace").encode() == text for text in strings.to_pylist()])
        return rows[good], picked(strings, good).cast(pa.string())


def _struct(kind: pa.DataType, *children: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays(children, fields=list(kind))


def _each_alone(items: pa.Array) -> pa.Array:
    return lists_of(np.arange(len(items) + 1), items)
