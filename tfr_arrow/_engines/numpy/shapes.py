"""Measure from a sample what an Arrow type does not say: how long its lists are, and whether values are missing.

NumPy has no struct of arrays, so a column is first taken apart into leaves, named `parent/child`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.decoder import Columns, Decoder, Located
from tfr_arrow._core.formats import Source
from tfr_arrow._core.records import Rows
from tfr_arrow._core.tensors import with_items
from tfr_arrow._kernels.example.tape import CONTEXT, EMPTY, FEATURE_LIST, MISSING, SEEN, STEPS
from tfr_arrow._payloads.example.decoder import ExampleDecoder
from tfr_arrow._payloads.example.survey import Survey
from tfr_arrow._scan.extras import Extras
from tfr_arrow._scan.inference import infer
from tfr_arrow._scan.plan import ScanPlan, most_rows

LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType
# Measuring shapes needs decoding, so their sample is this many times smaller than the schema's.
SAMPLE_DIVISOR = 8
# The first records usually show that a list is ragged, or that a value may be missing, and then no more are needed.
FIRST_BYTES = 512 << 10


class Axis(NamedTuple):
    """What the sample shows at one level of a leaf's nesting. Missing lists do not count towards the lengths."""

    has_missing: bool = False
    shortest: float = np.inf
    longest: int = -1

    def merged(self, other: "Axis") -> "Axis":
        return Axis(
            self.has_missing or other.has_missing, min(self.shortest, other.shortest), max(self.longest, other.longest)
        )


# Each leaf's levels, outermost first.
Shapes = Mapping[str, tuple[Axis, ...]]


def leaves(name: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Take a column apart into arrays of plain values, tensors, or lists of those to any depth."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.FixedShapeTensorType):
        yield from leaves(name, array.storage)
    elif isinstance(kind, pa.DictionaryType):
        yield from leaves(name, array.dictionary_decode())
    elif isinstance(kind, pa.StructType):
        for child, values in zip(kind, array.flatten(), strict=True):
            yield from leaves(f"{name}/{child.name}", values)
    elif isinstance(kind, LISTS | pa.MapType):
        values = array.values
        for leaf, items in leaves(name, values):
            yield leaf, array if items is values else with_items(array, items)
    else:
        yield name, array


def flat_lists(array: pa.Array) -> pa.Array:
    """A tensor as the flat lists that hold it. Any other array as it is."""
    return array.storage if isinstance(array.type, pa.FixedShapeTensorType) else array


def sampled_shapes(source: Source, unsettled: Callable[[Shapes], tuple[str, ...]]) -> Shapes:
    """The shapes in a sample, which is the same for all shards.

    `unsettled` gives the columns whose forms more rows could still change, given the shapes so far.
    """
    size = source.options.infer_schema_bytes
    if size is not None and sum(file.size for file in source.files) > size:
        size = -(-size // SAMPLE_DIVISOR)
    # Only a source whose schema was sampled has been read from many places already.
    extents = {"first": min(size or FIRST_BYTES, FIRST_BYTES)}, {"sample" if source.decoder.infers else "first": size}
    shapes: Shapes = {}
    for extent in extents:
        if columns := unsettled(shapes):
            inference = infer(replace(source, decoder=_Measuring(source, shapes)), columns, **extent)
            shapes = inference.source.decoder.findings
            if inference.exact:
                break
    return shapes


def may_lack(plan: ScanPlan, leaf: str, level: int, depth: int) -> bool:
    """Whether a leaf inside `depth` lists may lack a value from this level inwards. If not, it needs no sample."""
    decoder = plan.source.decoder
    if not isinstance(decoder, ExampleDecoder):
        return True
    if decoder.payload == "example" and level == depth == 1:
        return False  # A feature has no gaps among its values.
    own, of_steps = feature_flags(decoder.survey, leaf), decoder.survey.flags_of((STEPS, leaf))
    # Where one value is expected, an empty list is a missing value too.
    of_values = own if depth == 0 else of_steps if depth == 1 else 0
    return not (plan.exact and own) or bool((own | of_steps) & MISSING or of_values & EMPTY)


def feature_flags(survey: Survey, name: str) -> int:
    """A feature is either in the context or a feature list, and is missing from the other."""
    both = (survey.flags_of((section, name)) for section in (CONTEXT, FEATURE_LIST))
    return next((flags for flags in both if flags & SEEN), 0)


def shapes_in(batch: pa.RecordBatch) -> Shapes:
    named = (pair for name in batch.schema.names for pair in leaves(name, batch[name]))
    return {name: tuple(_levels(leaf)) for name, leaf in named}


def merged(shapes: Shapes, others: Shapes) -> Shapes:
    return {**shapes, **{name: tuple(map(Axis.merged, new, shapes.get(name, new))) for name, new in others.items()}}


@dataclass(frozen=True)
class _Measuring(Decoder):
    """A decoder that learns shapes and not types, so that `infer` can choose and read the sample."""

    source: Source
    shapes: Shapes = field(default_factory=dict)

    infers = True

    @property
    def findings(self) -> Shapes:
        return self.shapes

    def outline(self, columns: Columns = None) -> Any:
        """What decides the forms. The lengths of lists that are already ragged do not."""
        return {
            name: [(axis.has_missing, axis.longest if axis.shortest == axis.longest else None) for axis in axes]
            for name, axes in self.shapes.items()
        }

    def schema(self, columns: Columns = None) -> pa.Schema:
        return self.source.decoder.schema(columns)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        decoder = self.source.decoder.learn(located.findings)
        rows = located.each_row
        return Extras.of(self.source, decoder.schema(columns), columns).added_to(decoder.build(located, columns), rows)

    def locate(self, rows: Rows, columns: Columns) -> Located:
        located = self.source.decoder.locate(rows, columns)
        decoder, measured = self.source.decoder, _Measuring(self.source)
        step = most_rows(decoder.schema(columns)) // 4 + 1  # Several threads measure at once.
        slices = (rows.take(slice(start, start + step)) for start in range(0, len(rows), step))
        for some in [located] if len(rows) <= step else (decoder.locate(part, columns) for part in slices):
            measured = measured.learn(shapes_in(self.build(some, columns)))
        return replace(located, findings=measured.findings)

    def learn(self, findings: Any, first_record: int | None = None) -> "_Measuring":
        return replace(self, shapes=merged(self.shapes, findings))


def _levels(array: pa.Array) -> Iterator[Axis]:
    array = flat_lists(array)
    while isinstance(array.type, LISTS):
        extremes = pc.min_max(pc.list_value_length(array)).as_py()
        yield Axis(array.null_count > 0, *(() if extremes["min"] is None else extremes.values()))
        array = flat_lists(array.flatten())
    yield Axis(array.null_count > 0)
