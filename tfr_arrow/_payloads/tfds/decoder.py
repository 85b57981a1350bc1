"""The decoder for a TFDS folder: Examples, with the features that features.json describes put back together."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa

from tfr_arrow._core.decoder import Columns, Located
from tfr_arrow._core.records import Rows
from tfr_arrow._kernels.example.tape import CONTEXT, NOT_TEXT
from tfr_arrow._payloads.retyped import Conversion, Converted, Converting
from tfr_arrow._payloads.tfds.features import Node, metadata_of, tensors_in, wire_types
from tfr_arrow._payloads.tfds.restore import Restorer
from tfr_arrow.errors import SchemaError


def flat_types(features: Mapping[str, Node]) -> dict[str, pa.DataType]:
    """The types to declare to the inner decoder."""
    return {key: pa.list_(kind) for key, kind in wire_types(dict(features)) if kind is not None}


@dataclass(frozen=True, eq=False)
class TfdsDecoder(Converting):
    """The inner decoder's other columns pass through, so that nothing in the records is lost."""

    features: Mapping[str, Node]
    max_record_bytes: int

    def inner_columns(self, columns: Columns) -> Columns:
        if columns is None:
            return None
        return tuple(dict.fromkeys(key for name in columns for key in self._keys.get(name, (name,))))

    def locate(self, rows: Rows, columns: Columns) -> Located:
        """Inference takes a control character as a sign of binary data, but a Text is text as long as it is UTF-8."""
        located = super().locate(rows, columns)
        found, known = located.findings, self.inner.findings
        for key in self._text_keys:
            if found.flags_of((CONTEXT, key)) & ~known.flags_of((CONTEXT, key)) & NOT_TEXT:
                with suppress(pa.ArrowInvalid, SchemaError):
                    values = self.inner.learn(found).build(located, (key,))[key]
                    values.cast(pa.list_(pa.string()) if pa.types.is_list(values.type) else pa.string())
                    found.flags[found.keys.slots[CONTEXT, key]] &= ~NOT_TEXT
        return located

    def output(self, inner_schema: pa.Schema, columns: Columns) -> Converted:
        used = {key for keys in self._keys.values() for key in keys}
        inner = {field.name: field for field in inner_schema}
        fields, conversions = {name: field for name, field in inner.items() if name not in used}, {}
        for name, keys in self._keys.items():
            if columns is None or name in columns:
                conversions[name] = Conversion(keys, partial(self._restored, name))
                empty = self._restored(name, *(pa.nulls(0, inner[key].type if key in inner else None) for key in keys))
                fields[name] = pa.field(name, empty.type, metadata=metadata_of(self.features[name]))
        return pa.schema([fields[name] for name in sorted(fields)]), conversions

    def has_seen(self, name: str) -> bool:
        return name in self.features or (self.inner.has_seen(name) and name in self.schema((name,)).names)

    @cached_property
    def _keys(self) -> dict[str, tuple[str, ...]]:
        return {name: tuple(key for key, _ in wire_types(node)) for name, node in self.features.items()}

    @cached_property
    def _text_keys(self) -> list[str]:
        texts = (tensor for tensor in tensors_in(dict(self.features)) if tensor.dtype == "text")
        return [text.ragged_keys(text.key)[-1] for text in texts]

    def _restored(self, name: str, *arrays: pa.Array) -> pa.Array:
        restorer = Restorer(dict(zip(self._keys[name], arrays, strict=True)), self.max_record_bytes)
        return restorer.restore(self.features[name]).items
