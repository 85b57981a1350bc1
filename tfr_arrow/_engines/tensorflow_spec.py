"""Write the Python source of the spec with which TensorFlow's parsers read every record of a source."""

import math
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.formats import Source
from tfr_arrow._core.partitions import Partitions
from tfr_arrow._kernels.example.tape import (
    CONTEXT,
    EMPTY,
    FEATURE_LIST,
    HAS_BYTES,
    HAS_FLOAT,
    HAS_INT,
    MANY,
    MISSING,
    SEEN,
    STEPS,
    VALUES,
)
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.example.columns import ANY_KIND, ColumnNames
from tfr_arrow._payloads.example.decoder import ExampleDecoder
from tfr_arrow._payloads.example.hints import NO_HINTS
from tfr_arrow._payloads.example.leaves import Key, Leaf
from tfr_arrow._payloads.example.survey import Survey
from tfr_arrow._scan.inference import infer
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow.errors import SchemaError, printable

# For each kind: its dtype, and what stands for a missing value.
DTYPES = {HAS_BYTES: ("tf.string", 'b""'), HAS_FLOAT: ("tf.float32", 'float("nan")'), HAS_INT: ("tf.int64", "0")}


def spec_of(opened: Source) -> str:
    if not opened.decoder.reads_examples:
        reason = f"a feature spec is for Examples and SequenceExamples, and these records are {opened.decoder.payload}"
        raise SchemaError(reason, opened.files[0].path)
    read = opened.options
    decoder = ExampleDecoder(Declared({}, False), True, read.payload != "example", read.max_columns)
    opened = infer(replace(opened, decoder=decoder, partitions=Partitions.of([])), None, quiet=False).source
    survey: Survey = opened.decoder.findings
    naming = ColumnNames.of(survey, decoder.feature_lists)
    lengths = _constant_lengths(opened, survey, [key for key in naming.features.values() if _is_listed(survey, key)])
    lines: dict[int, list[str]] = {CONTEXT: [], STEPS: []}
    described: set[Key] = set()
    for hint in naming.hinted.values():
        for leaf in hint.features:
            if leaf.key in described:  # Several leaves can share a variant.
                continue
            described.add(leaf.key)
            lines[leaf.key[0]].append(_line(survey, leaf.key, _written_shape(leaf, hint.field.type), leaf))
    for _, key in sorted(naming.features.items()):
        single = survey.flags_of(key) & (VALUES | MANY) == VALUES
        lines[key[0]].append(_line(survey, key, [] if single else [lengths[key]] if key in lengths else None, None))
    if not lines[STEPS]:
        return _dict_of(lines[CONTEXT], "")
    return f"(\n{_dict_of(lines[CONTEXT], '    ')},\n{_dict_of(lines[STEPS], '    ')},\n)"


def _dict_of(lines: list[str], indent: str) -> str:
    return "\n".join([f"{indent}{{", *(f"{indent}    {line}" for line in lines), f"{indent}}}"])


def _written_shape(leaf: Leaf, column: pa.DataType) -> list[int] | None:
    if isinstance(column, pa.FixedShapeTensorType) and leaf.key[0] == CONTEXT:
        return list(column.shape)
    return None if None in leaf.cell_sizes else [size or 0 for size in leaf.cell_sizes]


def _line(survey: Survey, key: Key, shape: list[int] | None, leaf: Leaf | None) -> str:
    """`shape` is that of each record's or step's values, if it is constant."""
    flags = survey.flags_of(key)
    kind = flags & ANY_KIND or (1 << leaf.kind if leaf else HAS_BYTES)
    if kind not in DTYPES:
        return f"# {key[1]!r} is of different kinds in different records, which TensorFlow cannot parse."
    dtype, default = DTYPES[kind]
    has_gaps = bool(flags & MISSING or not flags & SEEN)
    # A fixed length admits a missing feature, given a default, but never an empty list or a missing step.
    if leaf and leaf.version > 1:
        items = ", ".join(f"tf.io.RaggedFeature.UniformRowLength({size})" for size in leaf.sizes[1:])
        spec = f"RaggedFeature({dtype}, partitions=[{items}])"
    elif shape is None or flags & EMPTY or not math.prod(shape) or (key[0] == STEPS and has_gaps):
        spec = f"RaggedFeature({dtype})"
    elif key[0] == STEPS:
        missing = ", allow_missing=True" * bool(survey.flags_of((FEATURE_LIST, key[1])) & MISSING)
        spec = f"FixedLenSequenceFeature({shape}, {dtype}{missing})"
    else:
        default = f"tf.fill({shape}, tf.constant({default}, {dtype}))" if shape else default
        spec = f"FixedLenFeature({shape}, {dtype}{f', default_value={default}' * has_gaps})"
    is_plain = leaf is None or str(leaf.type).removeprefix("large_") in ("int64", "float", "string", "binary")
    return f"{key[1]!r}: tf.io.{spec}," + ("" if is_plain or leaf is None else f"  # {printable(str(leaf.type))}")


def _is_listed(survey: Survey, key: Key) -> bool:
    flags = survey.flags_of(key)
    return flags & (MANY | EMPTY) == MANY and flags & ANY_KIND in DTYPES


def _constant_lengths(source: Source, survey: Survey, keys: list[Key]) -> dict[Key, int]:
    """The length of each feature whose lists all have the same one. The survey has no lengths, so this reads them."""
    assert isinstance(source.decoder, ExampleDecoder)
    decoder = replace(source.decoder, scalars=False, survey=replace(survey, hints=NO_HINTS))
    names = {name: key for name, key in ColumnNames.of(decoder.survey, True).features.items() if key in keys}
    found: dict[Key, set[int]] = {key: set() for key in keys}
    source = replace(source, decoder=decoder).quietly()
    for batch in ScanPlan(source, exact=True).batches(tuple(names)) if names else ():
        for name, key in names.items():
            lists = batch.column(name).flatten() if key[0] == STEPS else batch.column(name)
            found[key] |= set(pc.min_max(pc.list_value_length(lists)).as_py().values()) - {None}
        if all(len(lengths) > 1 for lengths in found.values()):
            break
    return {key: min(lengths) for key, lengths in found.items() if len(lengths) == 1}
