"""Apply the `tensors` option to a source of any kind."""

import re
from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._core.types import is_bytes
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.detect import with_declared
from tfr_arrow._payloads.tensors import Path, TensorType, WithTensors, path_in, within_lists
from tfr_arrow._scan.inference import infer
from tfr_arrow.errors import unknown_column


def open_with_tensors(open_with: Callable[[ReadOptions], Source], options: ReadOptions) -> Source:
    """Open a source whose named bytes columns hold tensors. Other types declared for them apply after decoding."""
    given = Declared.of(ReadOptions(schema=options.tensors)).fields
    targets = {name: TensorType.of(name, field.type) for name, field in given.items()}
    touched = {*targets, *(re.split(r"[./]", name)[0] for name in targets)}
    declared = Declared.of(options)
    stored = {
        name: field.with_type(_as_stored(field.type, targets[name].type)) if name in targets else field
        for name, field in declared.fields.items()
    }
    before = [field for name, field in stored.items() if name not in touched or is_bytes(within_lists(field.type))]
    after = {
        name: to for name, to in declared.fields.items() if name in touched and not is_bytes(within_lists(to.type))
    }
    source, paths = _with_paths(open_with(options.changed(schema=None, schema_overrides=before)), list(targets))
    decoder = WithTensors(source.decoder, dict(zip(paths, targets.values(), strict=True)))
    # Naming a column that holds no bytes is an error now, not at the first batch.
    schema = decoder.schema(tuple({*touched, *declared.fields}))
    if declared.complete:
        after = {name: after.get(name) or schema.field(name) for name in declared.fields}
    return replace(source, decoder=with_declared(decoder, Declared(after, declared.complete)), options=options)


def _as_stored(kind: pa.DataType, tensor: pa.DataType) -> pa.DataType:
    if kind == tensor:
        return pa.binary()
    return pa.list_(_as_stored(kind.value_type, tensor)) if pa.types.is_list(kind) else kind


def _with_paths(source: Source, names: list[str]) -> tuple[Source, list[Path]]:
    """Find each name's column, reading as far as that takes."""

    def paths() -> list[Path | None]:
        return [path_in(name, source.decoder.schema()) for name in names]

    if None in paths():
        source = infer(source, None, first=CHUNK_BYTES).source
    if None in paths():
        source = infer(source, None).source
    schema: pa.Schema = source.decoder.schema()
    if None in paths() and schema.names:
        raise unknown_column(names[paths().index(None)], schema.names)
    return source, [path or (name,) for name, path in zip(names, paths(), strict=True)]
