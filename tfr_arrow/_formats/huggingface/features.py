"""Choose the `datasets` feature of each column, and put its values in the form that the feature stores.

Images and audio are recognised by the first rows' content, and class names by a field's metadata. Types that `datasets`
lacks become ones that hold the same values.
"""

import json
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import datasets
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tfr_arrow._core.types import LISTS, is_binary, item_type, type_name
from tfr_arrow._formats.huggingface.sound import holds_samples, wav_files
from tfr_arrow._payloads.file_types import AUDIO, IMAGE, file_type_of
from tfr_arrow._payloads.layouts import decoded, movable
from tfr_arrow.errors import SchemaError

SAMPLE_VALUES = 256
MEDIA = {IMAGE: datasets.Image, AUDIO: datasets.Audio}


class Form(NamedTuple):
    """A feature, and the function that makes its stored array of one of ours."""

    feature: Any
    convert: Callable[[pa.Array], pa.Array] = lambda array: array


class Conversion:
    """`schema` is that of the files, with the features in its metadata. `first` is a sample of the rows."""

    def __init__(self, schema: pa.Schema, first: pa.RecordBatch | None) -> None:
        if first is None:
            first = pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema)
        sample = movable(first.select(schema.names))
        self._forms = {
            field.name: _declared(field, schema) or _form(field.name, values, field.metadata or {})
            for field, values in zip(sample.schema, sample.columns, strict=True)
        }
        self.schema = datasets.Features({name: form.feature for name, form in self._forms.items()}).arrow_schema

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = movable(batch.select(self.schema.names)).columns
        arrays = [form.convert(values) for form, values in zip(self._forms.values(), columns, strict=True)]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


def _own_feature(field: pa.Field, metadata: Any = None) -> Any:
    return datasets.Features.from_arrow_schema(pa.schema([field], metadata))[field.name]


def _declared(field: pa.Field, schema: pa.Schema) -> Form | None:
    """The feature of a column that came from Hugging Face, if that says more than its type does."""
    if b"huggingface" not in (schema.metadata or {}):
        return None
    try:
        feature = _own_feature(field, schema.metadata)
        return None if feature == _own_feature(field) else Form(feature)
    except ValueError:  # It is of a type that `datasets` lacks, so it was added later.
        return None


def _form(name: str, sample: pa.Array, metadata: dict[bytes, bytes]) -> Form:
    """`metadata` is that of the nearest field, since a list's items have none of their own."""
    kind = sample.type
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensor_form(name, kind)
    if isinstance(kind, pa.BaseExtensionType) or types.is_dictionary(kind):
        unwrap = decoded if types.is_dictionary(kind) else lambda array: array.storage
        inner = _form(name, unwrap(sample), metadata)
        return Form(inner.feature, lambda array: inner.convert(unwrap(array)))
    if b"sample_rate" in metadata and holds_samples(kind):
        rate = int(metadata[b"sample_rate"])
        return Form(datasets.Audio(sampling_rate=rate), lambda array: _as_media(wav_files(name, array, rate)))
    if isinstance(kind, LISTS):
        return _list_form(name, sample, metadata)
    if types.is_struct(kind):
        return _struct_form(name, sample)
    if is_binary(kind) and (media := _media_in(sample)):
        return Form(media, _as_media)
    if b"class_names" in metadata and types.is_integer(kind):
        names = json.loads(metadata[b"class_names"])
        if names and len(set(names)) == len(names):
            return Form(datasets.ClassLabel(names=names), partial(_as_labels, name, len(names)))
        warnings.warn(f"column {name!r} keeps only its numbers: Hugging Face needs distinct class names", stacklevel=2)
    if types.is_decimal32(kind) or types.is_decimal64(kind):
        kind = pa.decimal128(kind.precision, kind.scale)
    try:
        feature = _own_feature(pa.field(name, kind))
    except ValueError:
        reason = f"Hugging Face has no feature for {type_name(kind)}; leave it out, or give it another type"
        raise SchemaError(f"column {name!r} cannot be stored: {reason}") from None
    return Form(feature, lambda array: array.cast(kind))


def _list_form(name: str, sample: pa.Array, metadata: dict[bytes, bytes]) -> Form:
    kind = sample.type

    def items_of(array: pa.Array) -> tuple[pa.Array, pa.Array]:
        """The lists, with a map's as those of its pairs, and the items of those that are not null."""
        lists = array.cast(pa.list_(item_type(kind))) if types.is_map(kind) else array
        return lists, lists.flatten()

    inner = _form(name, items_of(sample)[1], metadata)

    def convert(array: pa.Array) -> pa.Array:
        lists, items = items_of(array)
        ends = pc.cumulative_sum(pc.list_value_length(lists).fill_null(0)).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
        return pa.ListArray.from_arrays(offsets, inner.convert(items), mask=lists.is_null())

    if types.is_fixed_size_list(kind):
        feature = datasets.List(inner.feature, length=kind.list_size)
        return Form(feature, lambda array: convert(array).cast(datasets.Features({name: feature}).type[0].type))
    return Form(datasets.List(inner.feature), convert)


def _struct_form(name: str, sample: pa.Array) -> Form:
    fields, children = list(sample.type), sample.flatten()
    is_file = sample.type.names == ["bytes", "path"] and is_binary(fields[0].type)
    if is_file and (media := _media_in(children[0])):
        return Form(media, lambda array: array.cast(media.pa_type))
    forms = {
        field.name: _form(f"{name}/{field.name}", child, field.metadata or {})
        for field, child in zip(fields, children, strict=True)
    }

    def convert(array: pa.Array) -> pa.Array:
        arrays = [form.convert(child) for form, child in zip(forms.values(), array.flatten(), strict=True)]
        return pa.StructArray.from_arrays(arrays, list(forms), mask=array.is_null())

    return Form({key: form.feature for key, form in forms.items()}, convert)


def _tensor_form(name: str, kind: pa.FixedShapeTensorType) -> Form:
    """Lists of fixed lengths, one inside another, which hold a tensor of any rank."""
    if kind.permutation and kind.permutation != sorted(kind.permutation):
        raise SchemaError(f"column {name!r} cannot be stored: Hugging Face has no tensors with permuted dimensions")
    shape, feature = kind.shape or [1], _own_feature(pa.field(name, kind.value_type))
    for size in reversed(shape):
        feature = datasets.List(feature, length=size)

    def convert(array: pa.Array) -> pa.Array:
        flat = array.storage
        items = flat.values.slice(flat.offset * flat.type.list_size, len(flat) * flat.type.list_size)
        for size in reversed(shape[1:]):
            items = pa.FixedSizeListArray.from_arrays(items, size)
        return pa.FixedSizeListArray.from_arrays(items, shape[0], mask=flat.is_null())

    return Form(feature, convert)


def _media_in(sample: pa.Array) -> Any:
    """The feature for these values, if all are images or all are sounds. Empty values are ignored."""
    contents = (memoryview(value.as_buffer()) for value in sample.drop_null().slice(0, SAMPLE_VALUES))
    families = {file_type and file_type.family for file_type in map(file_type_of, filter(len, contents))}
    return next((feature() for family, feature in MEDIA.items() if families == {family}), None)


def _as_media(files: pa.Array) -> pa.Array:
    arrays = [files.cast(pa.binary()), pa.nulls(len(files), pa.string())]
    return pa.StructArray.from_arrays(arrays, ["bytes", "path"], mask=files.is_null())


def _as_labels(name: str, classes: int, labels: pa.Array) -> pa.Array:
    if (largest := pc.max(labels).as_py()) is not None and largest >= classes:
        raise SchemaError(f"column {name!r} has the label {largest}, but names for only {classes} classes")
    return labels.cast(pa.int64())
