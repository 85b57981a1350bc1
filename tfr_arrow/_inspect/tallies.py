"""Running statistics of a column, in constant memory. The tally of a nested column holds its children's."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import array_of_numbers, numbers_of, validity_of
from tfr_arrow._core.types import LISTS, is_bytes, is_time, ticks_type, type_name
from tfr_arrow._inspect.display import time_text
from tfr_arrow._inspect.features import Feature
from tfr_arrow._inspect.histograms import COMMONEST, commonest_first, histogram_of
from tfr_arrow._inspect.media_types import DOUBTFUL, JSON, TEXT, UNKNOWN, content_of
from tfr_arrow._inspect.sampling import Sample, Sampler, copy_without_nulls
from tfr_arrow._inspect.tensor_types import TensorTypes
from tfr_arrow._payloads.example.leaves import FEATURE_LIST_NAME
from tfr_arrow._payloads.layouts import plain_layout
from tfr_arrow._payloads.nested import lengths_of

SAMPLES = 3
SAMPLE_CHARACTERS = 40
VALUES_EXAMINED_AT_FIRST = 32
# Longer text or bytes is seldom a category, and a sample of it would take too much memory.
LONGEST_VALUE_COUNTED = 200
FEW_VALUES, MOST_BATCHES_WAITING = 2048, 8
# With thousands of columns, the wrappers in pyarrow.compute take longer than the functions do.
_MIN_MAX, _IS_NAN, _BINARY_LENGTH = (pc.get_function(name).call for name in ("min_max", "is_nan", "binary_length"))


class Extremes:
    def __init__(self) -> None:
        self.ends: tuple[Any, Any] | None = None

    def add(self, values: pa.Array) -> None:
        ends = _MIN_MAX([values])
        self.include(ends[0].as_py(), ends[1].as_py())

    def include(self, low: Any, high: Any) -> None:
        if low is not None and low == low:  # It is NaN only if all are.
            self.ends = (min(low, self.ends[0]), max(high, self.ends[1])) if self.ends else (low, high)


class Leaf(NamedTuple):
    """A feature's place: its `column`, the field's index in each struct below that, and how many lists it is in."""

    name: str
    column: str
    tally: "Tally"
    fields: tuple[int, ...] = ()
    depth: int = 0


class Tally:
    """Counts the values that are not null, which is all that can be said of some types.

    `metadata` is that of the nearest field around the values.
    """

    def __init__(self, kind: pa.DataType, sampler: Sampler, metadata: Mapping[bytes, bytes]) -> None:
        self.kind, self.metadata = kind, metadata
        self.count = 0

    @cached_property
    def class_names(self) -> list[str]:
        if b"class_names" in self.metadata:
            with suppress(ValueError, RecursionError):  # A file's metadata may hold anything.
                names = json.loads(self.metadata[b"class_names"])
                return list(map(str, names)) if isinstance(names, list) else []
        return []

    def add(self, values: pa.Array) -> None:
        if present := len(values) - values.null_count:
            self.count += present
            self._add(values)

    def finish(self) -> None:
        """Tally any values that are still waiting. Call this, and then the sampler's `draw`, before `features`."""

    def features(self, name: str) -> Iterator[Feature]:
        yield self._feature(name, 0)

    def leaves(self, place: Leaf) -> Iterator[Leaf]:
        yield place._replace(tally=self)

    def _add(self, values: pa.Array) -> None:
        """Tally a batch in which at least one value is not null."""

    def _feature(self, name: str, size: int, **fields: Any) -> Feature:
        return Feature(name, type_name(self.kind), self.count, self.count, size, **fields)


class NumberTally(Tally):
    def __init__(self, kind: pa.DataType, sampler: Sampler, metadata: Mapping[bytes, bytes]) -> None:
        super().__init__(kind, sampler, metadata)
        self.extremes, self.sample = Extremes(), Sample(sampler)
        self.nans = 0
        self._waiting: list[pa.Array] = []
        self.is_float, self.is_time = pa.types.is_floating(kind), is_time(kind)

    def _add(self, values: pa.Array) -> None:
        """Each call into Arrow has a fixed cost, so small batches wait, and are then tallied together."""
        if len(values) - values.null_count > FEW_VALUES:
            self._tally(values)
            return
        self._waiting.append(copy_without_nulls(values))
        if len(self._waiting) == MOST_BATCHES_WAITING:
            self.finish()

    def finish(self) -> None:
        if self._waiting:
            self._tally(pa.concat_arrays(self._waiting))
            self._waiting = []

    def _tally(self, values: pa.Array) -> None:
        if self.is_time:
            values = values.view(ticks_type(self.kind))
        elif self.is_float and self.kind.bit_width == 16:
            values = values.cast(pa.float32())
        if self.is_float:
            self.nans += _IS_NAN([values]).true_count
        self.extremes.add(values)
        self.sample.add(values)

    def features(self, name: str) -> Iterator[Feature]:
        low, high = map(self._shown, self.extremes.ends) if self.extremes.ends else (None, None)
        size = self.count * max(self.kind.bit_width // 8, 1)
        yield self._feature(name, size, min=low, max=high, nans=self.nans, **self._distribution())

    def _distribution(self) -> dict[str, Any]:
        values = self.sample.values()
        if not (self.extremes.ends and len(values)):
            return {}
        low, high = self.extremes.ends
        is_decimal = pa.types.is_decimal(self.kind)
        numbers = np.array(values.to_pylist(), np.float64) if is_decimal else numbers_of(values)
        bins = histogram_of(numbers, low, high)
        if self.is_time:
            bins = [(self._shown(first), self._shown(last), count) for first, last, count in bins]
        fields: dict[str, Any] = {"histogram": bins}
        # Sorting is slow, and the first few numbers usually show that there are too many different ones.
        if not is_decimal and (self.class_names or _few_differ(numbers[: 2 * COMMONEST])):
            distinct, counts = np.unique(numbers, return_counts=True)
            if len(distinct) <= COMMONEST or self.class_names:
                order = commonest_first(counts)
                shown = map(self._shown, distinct[order].tolist())
                fields["commonest"] = list(zip(shown, counts[order].tolist(), strict=True))
        return {**fields, "sampled": _sampled(self.sample, values, *fields), "class_names": self.class_names}

    def _shown(self, number: Any) -> Any:
        return time_text(number, self.kind) if self.is_time else number


class BytesTally(Tally):
    """The sample holds the values for as long as all are short, and after that only their sizes."""

    def __init__(self, kind: pa.DataType, sampler: Sampler, metadata: Mapping[bytes, bytes]) -> None:
        super().__init__(kind, sampler, metadata)
        self.sizes, self.sample, self.tensor_types = Extremes(), Sample(sampler), TensorTypes()
        self.are_short = True
        self.bytes = 0
        self.kinds: Counter[str] = Counter()
        self.samples: dict[str, dict[str, None]] = {}

    def _add(self, values: pa.Array) -> None:
        values = plain_layout(values)
        if values.type in (pa.string(), pa.binary()):
            sizes = lengths_of(values)[validity_of(values)] if values.null_count else lengths_of(values)
        else:
            sizes = numbers_of(copy_without_nulls(_BINARY_LENGTH([values])))
        self.sizes.include(int(sizes.min()), int(sizes.max()))
        self.bytes += int(sizes.sum())
        if self.are_short and self.sizes.ends and self.sizes.ends[1] > LONGEST_VALUE_COUNTED:
            self.are_short = False
            self.sample.convert(pc.get_function("binary_length"))
        self.sample.add(values if self.are_short else array_of_numbers(sizes))
        self.tensor_types.add(values)
        wanted = VALUES_EXAMINED_AT_FIRST - self.kinds.total()
        # Bytes may turn into another kind later, so one more value is examined in each batch.
        if wanted > 0 or self.kinds.keys() - {TEXT, JSON}:
            filled = np.flatnonzero(validity_of(values))[sizes > 0]
            for index in filled[: max(wanted, 1)].tolist():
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
        tensor_type = self.tensor_types.common if holds == ["TensorProto"] else None
        fields = {"sizes": self.sizes.ends, "holds": holds, "samples": samples, "tensor_type": tensor_type}
        yield self._feature(name, self.bytes, **fields, **self._distribution())

    def _distribution(self) -> dict[str, Any]:
        values = self.sample.values()
        if not (self.sizes.ends and len(values)):
            return {}
        sizes = numbers_of(_BINARY_LENGTH([values]) if self.are_short else values)
        fields: dict[str, Any] = {"size_histogram": histogram_of(sizes, *self.sizes.ends)}
        if self.are_short:
            distinct, counts = values.value_counts().flatten()
            order = commonest_first(numbers_of(counts)).tolist()
            fields["commonest"] = [(distinct[index].as_py(), counts[index].as_py()) for index in order]
        return {**fields, "sampled": _sampled(self.sample, values, *fields)}


class ListTally(Tally):
    def __init__(self, kind: pa.DataType, sampler: Sampler, metadata: Mapping[bytes, bytes]) -> None:
        super().__init__(kind, sampler, metadata)
        self.is_map = pa.types.is_map(kind)
        self.items = tally_for(kind.field(0).type if self.is_map else kind.value_type, sampler, metadata)
        self.lengths, self.sample = Extremes(), Sample(sampler)

    def _add(self, values: pa.Array) -> None:
        if self.is_map:
            values = values.cast(pa.list_(self.kind.field(0)))
        lengths = pc.list_value_length(values)
        self.lengths.add(lengths)
        self.sample.add(lengths)
        self.items.add(values.flatten())

    def finish(self) -> None:
        self.items.finish()

    def features(self, name: str) -> Iterator[Feature]:
        """Of nested lists, the outermost whose length varies gives the histogram."""
        ends, sample = self.lengths.ends, self.sample.values()
        bins = histogram_of(numbers_of(sample), *ends) if ends and ends[0] != ends[1] and len(sample) else []
        for item in self.items.features(name):
            if bins:
                sampled = {field: size for field, size in item.sampled.items() if field != "length_histogram"}
                item = replace(
                    item, length_histogram=bins, sampled=sampled | _sampled(self.sample, sample, "length_histogram")
                )
            lengths = [ends, *item.lengths] if ends else []
            tensor_type = self._type_of_steps(item) if item.tensor_type else None
            yield replace(item, type=f"list<{item.type}>", present=self.count, lengths=lengths, tensor_type=tensor_type)

    def _type_of_steps(self, item: Feature) -> str | None:
        """The type to pass in `tensors=` for tensors that lie in this list.

        In a SequenceExample's feature list it must be written as `list<...>`. Otherwise a first length of -1 would be
        taken for the number of steps.
        """
        kind = item.tensor_type
        is_feature_list = isinstance(self.items, ListTally) or FEATURE_LIST_NAME in self.metadata
        if not (is_feature_list and kind and kind.endswith("]")):
            return kind
        return f"list<{kind}>" if item.lengths in ([], [(1, 1)]) else f"list<list<{kind}>>"

    def leaves(self, place: Leaf) -> Iterator[Leaf]:
        return self.items.leaves(place._replace(depth=place.depth + 1))


class StructTally(Tally):
    def __init__(self, kind: pa.DataType, sampler: Sampler, metadata: Mapping[bytes, bytes]) -> None:
        super().__init__(kind, sampler, metadata)
        self.fields = [tally_for(field.type, sampler, field.metadata) for field in kind]

    def _add(self, values: pa.Array) -> None:
        for tally, child in zip(self.fields, values.flatten(), strict=True):
            tally.add(child)

    def finish(self) -> None:
        for tally in self.fields:
            tally.finish()

    def features(self, name: str) -> Iterator[Feature]:
        for tally, field in zip(self.fields, self.kind, strict=True):
            yield from tally.features(f"{name}.{field.name}")

    def leaves(self, place: Leaf) -> Iterator[Leaf]:
        for index, (tally, field) in enumerate(zip(self.fields, self.kind, strict=True)):
            yield from tally.leaves(place._replace(name=f"{place.name}.{field.name}", fields=(*place.fields, index)))


class WrappedTally(Tally):
    """A dictionary or an extension type, which is tallied as what it stands for."""

    def __init__(self, kind: pa.DataType, sampler: Sampler, metadata: Mapping[bytes, bytes]) -> None:
        super().__init__(kind, sampler, metadata)
        self.is_dictionary = pa.types.is_dictionary(kind)
        self.inner = tally_for(kind.value_type if self.is_dictionary else kind.storage_type, sampler, metadata)

    def _add(self, values: pa.Array) -> None:
        self.inner.add(values.dictionary_decode() if self.is_dictionary else values.storage)

    def finish(self) -> None:
        self.inner.finish()

    def features(self, name: str) -> Iterator[Feature]:
        for inner in self.inner.features(name):
            yield replace(inner, type=type_name(self.kind)) if inner.name == name else inner

    def leaves(self, place: Leaf) -> Iterator[Leaf]:
        """A tensor is one value, which may be a picture."""
        return super().leaves(place) if isinstance(self.kind, pa.FixedShapeTensorType) else self.inner.leaves(place)


def tally_for(kind: pa.DataType, sampler: Sampler, metadata: Mapping[bytes, bytes] | None = None) -> Tally:
    return _tally_class(kind)(kind, sampler, metadata or {})


def _tally_class(kind: pa.DataType) -> type[Tally]:
    if pa.types.is_dictionary(kind) or isinstance(kind, pa.BaseExtensionType):
        return WrappedTally
    if isinstance(kind, LISTS):
        return ListTally
    if pa.types.is_struct(kind) and kind.num_fields:
        return StructTally
    if is_bytes(kind):
        return BytesTally
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return NumberTally if is_number or is_time(kind) or pa.types.is_boolean(kind) else Tally


def _few_differ(numbers: np.ndarray) -> bool:
    return len({number for number in numbers.tolist() if number == number}) <= COMMONEST


def _sampled(sample: Sample, values: pa.Array, *fields: str) -> dict[str, int]:
    return {} if sample.is_complete else dict.fromkeys(fields, len(values))
