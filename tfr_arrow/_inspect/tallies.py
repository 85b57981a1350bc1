"""Running statistics of a column, in constant memory. The tally of a nested column holds its children's."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.types import LISTS, is_bytes, is_time, ticks_type, type_name
from tfr_arrow._inspect.display import time_text
from tfr_arrow._inspect.media_types import DOUBTFUL, JSON, TEXT, UNKNOWN, content_of
from tfr_arrow._inspect.report import Feature
from tfr_arrow._payloads.layouts import plain_layout

SAMPLES = 3
SAMPLE_CHARACTERS = 40
VALUES_EXAMINED_AT_FIRST = 32
# With thousands of columns, the wrappers in pyarrow.compute take longer than the functions do.
_MIN_MAX, _IS_NAN, _BINARY_LENGTH, _SUM = (
    pc.get_function(name).call for name in ("min_max", "is_nan", "binary_length", "sum")
)


class Extremes:
    def __init__(self) -> None:
        self.ends: tuple[Any, Any] | None = None

    def add(self, values: pa.Array) -> None:
        ends = _MIN_MAX([values])
        low, high = ends[0].as_py(), ends[1].as_py()
        if low is not None and low == low:  # It is NaN only if all are.
            self.ends = (min(low, self.ends[0]), max(high, self.ends[1])) if self.ends else (low, high)


class Tally:
    """Counts the values that are not null, which is all that can be said of some types."""

    def __init__(self, kind: pa.DataType) -> None:
        self.kind = kind
        self.count = 0

    def add(self, values: pa.Array) -> None:
        if present := len(values) - values.null_count:
            self.count += present
            self._add(values)

    def features(self, name: str) -> Iterator[Feature]:
        yield Feature(name, type_name(self.kind), self.count, self.count, 0)

    def _add(self, values: pa.Array) -> None:
        """Tally a batch in which at least one value is not null."""


class NumberTally(Tally):
    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind)
        self.extremes = Extremes()
        self.nans = 0
        self.is_float, self.is_time = pa.types.is_floating(kind), is_time(kind)

    def _add(self, values: pa.Array) -> None:
        if self.is_time:
            values = values.view(ticks_type(self.kind))
        elif self.is_float and self.kind.bit_width == 16:
            values = values.cast(pa.float32())
        if self.is_float:
            self.nans += _IS_NAN([values]).true_count
        self.extremes.add(values)

    def features(self, name: str) -> Iterator[Feature]:
        ends = self.extremes.ends or ()
        low, high = [time_text(end, self.kind) if self.is_time else end for end in ends] or (None, None)
        size = self.count * max(self.kind.bit_width // 8, 1)
        yield replace(next(super().features(name)), bytes=size, min=low, max=high, nans=self.nans)


class BytesTally(Tally):
    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind)
        self.sizes = Extremes()
        self.bytes = 0
        self.kinds: Counter[str] = Counter()
        self.samples: dict[str, dict[str, None]] = {}

    def _add(self, values: pa.Array) -> None:
        values = plain_layout(values)
        sizes = _BINARY_LENGTH([values])
        self.sizes.add(sizes)
        self.bytes += _SUM([sizes]).as_py()
        wanted = VALUES_EXAMINED_AT_FIRST - self.kinds.total()
        # Bytes may turn into another kind later, so one more value is examined in each batch.
        if wanted > 0 or self.kinds.keys() - {TEXT, JSON}:
            filled = pc.indices_nonzero(sizes)
            for index in filled[: max(wanted, 1)].to_pylist():
                self._examine(values, index)

    def _examine(self, values: pa.Array, index: int) -> None:
        kind, detail = content_of(values, index)
        self.kinds[kind] += 1
        samples = self.samples.setdefault(kind, {})
        if len(samples) < SAMPLES:
            content = values[index].as_buffer()
            head = content[: 4 * SAMPLE_CHARACTERS + 4].to_pybytes()
            if kind in (TEXT, JSON):
                text = head.decode(errors="ignore")
                detail = text[:SAMPLE_CHARACTERS] + "…" * (len(text) > SAMPLE_CHARACTERS)
            elif kind == UNKNOWN:
                detail = head[:8].hex(" ") + " …" * (len(head) > 8)
            samples[detail] = None

    def features(self, name: str) -> Iterator[Feature]:
        holds = [kind for kind, _ in self.kinds.most_common() if kind not in DOUBTFUL or UNKNOWN not in self.kinds]
        samples = [sample for kind in holds for sample in self.samples[kind] if sample][:SAMPLES]
        feature = next(super().features(name))
        yield replace(feature, bytes=self.bytes, sizes=self.sizes.ends, holds=holds, samples=samples)


class ListTally(Tally):
    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind)
        self.is_map = pa.types.is_map(kind)
        self.items = tally_for(kind.field(0).type if self.is_map else kind.value_type)
        self.lengths = Extremes()

    def _add(self, values: pa.Array) -> None:
        if self.is_map:
            values = values.cast(pa.list_(self.kind.field(0)))
        self.lengths.add(pc.list_value_length(values))
        self.items.add(values.flatten())

    def features(self, name: str) -> Iterator[Feature]:
        for item in self.items.features(name):
            lengths = [self.lengths.ends, *item.lengths] if self.lengths.ends else []
            yield replace(item, type=f"list<{item.type}>", present=self.count, lengths=lengths)


class StructTally(Tally):
    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind)
        self.fields = [tally_for(field.type) for field in kind]

    def _add(self, values: pa.Array) -> None:
        for tally, child in zip(self.fields, values.flatten(), strict=True):
            tally.add(child)

    def features(self, name: str) -> Iterator[Feature]:
        for tally, field in zip(self.fields, self.kind, strict=True):
            yield from tally.features(f"{name}.{field.name}")


class WrappedTally(Tally):
    """A dictionary or an extension type, which is tallied as what it stands for."""

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind)
        self.is_dictionary = pa.types.is_dictionary(kind)
        self.inner = tally_for(kind.value_type if self.is_dictionary else kind.storage_type)

    def _add(self, values: pa.Array) -> None:
        self.inner.add(values.dictionary_decode() if self.is_dictionary else values.storage)

    def features(self, name: str) -> Iterator[Feature]:
        for inner in self.inner.features(name):
            yield replace(inner, type=type_name(self.kind)) if inner.name == name else inner


def tally_for(kind: pa.DataType) -> Tally:
    if pa.types.is_dictionary(kind) or isinstance(kind, pa.BaseExtensionType):
        return WrappedTally(kind)
    if isinstance(kind, LISTS):
        return ListTally(kind)
    if pa.types.is_struct(kind) and kind.num_fields:
        return StructTally(kind)
    if is_bytes(kind):
        return BytesTally(kind)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return NumberTally(kind) if is_number or is_time(kind) or pa.types.is_boolean(kind) else Tally(kind)
