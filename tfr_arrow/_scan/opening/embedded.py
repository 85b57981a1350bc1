"""Open a source of any kind whose bytes columns hold tensors or messages."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import pyarrow as pa

from tfr_arrow._core.decoder import Decoder
from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._core.types import is_bytes
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.detect import with_declared
from tfr_arrow._payloads.embedded import Embedded, Path, WithEmbedded, path_in, possible_columns, within_lists
from tfr_arrow._scan.inference import infer
from tfr_arrow.errors import unknown_column


def open_embedded(
    open_with: Callable[[ReadOptions], Source], options: ReadOptions, targets: Mapping[str, Embedded],
    wrapper: Callable[[Decoder, Mapping[Path, Embedded]], Decoder] = WithEmbedded,
) -> Source:  # fmt: skip
    """Decode the bytes that `targets` names. Other types that are declared for those columns apply after decoding."""
    touched = {column for name in targets for column in possible_columns(name)}
    declared = Declared.of(options)
    stored = {
        name: field.with_type(targets[name].stored_type(field.type)) if name in targets else field
        for name, field in declared.fields.items()
    }
    before = [field for name, field in stored.items() if name not in touched or is_bytes(within_lists(field.type))]
    after = {
        name: to for name, to in declared.fields.items() if name in touched and not is_bytes(within_lists(to.type))
    }
    source, paths = _with_paths(open_with(options.changed(schema=None, schema_overrides=before)), list(targets))
    decoder = wrapper(source.decoder, dict(zip(paths, targets.values(), strict=True)))
    # Naming a column that holds no bytes is an error now, not at the first batch.
    schema = decoder.schema(tuple({*touched, *declared.fields}))
    if declared.complete:
        after = {name: after.get(name) or schema.field(name) for name in declared.fields}
    return replace(source, decoder=with_declared(decoder, Declared(after, declared.complete)), options=options)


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
