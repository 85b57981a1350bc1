"""What a report says of one feature, and the short texts for it that the terminal and the page share."""

import math
from dataclasses import dataclass, field
from typing import Any

from tfr_arrow._core.wording import size_text
from tfr_arrow._inspect.histograms import Bin
from tfr_arrow._inspect.media_types import TEXT, UNKNOWN

BAR_CELLS = 10
Span = tuple[int, int]


@dataclass(frozen=True)
class Feature:
    """What `inspect` found in one column. A field of a nested column is named `parent.child`.

    - `present` is the number of rows that have the feature. `values` is its number of values, and `nans` how many of
      those are NaN. `min` and `max` are the smallest and largest.
    - `bytes` is the size of its decoded values, and `share` is that as a fraction of the size of all features.
    - `lengths` has the shortest and longest list at each depth. `sizes` has the shortest and longest text or bytes
      value.
    - `holds` says what its bytes appear to be, such as JPEG pictures, and `samples` shows some values. Both come from
      only a few values.
    - `histogram`, `length_histogram` and `size_histogram` count the values, the lists' lengths and the values' sizes.
      Each bin has its lowest value, its highest and its count.
    - `commonest` has the most frequent values, with their counts.
    - `sampled` names the histograms, or `commonest`, that count only a random sample because the source is large, and
      gives the sample's size.
    - `class_names` are the names that a TFDS folder gives to a label's values.
    - `tensor_type` is the type to pass in `tensors=`, if the feature holds serialized TensorProtos.
    """

    name: str
    type: str
    present: int
    values: int
    bytes: int
    share: float = 0
    lengths: list[Span] = field(default_factory=list)
    min: Any = None
    max: Any = None
    nans: int = 0
    sizes: Span | None = None
    holds: list[str] = field(default_factory=list)
    samples: list[str] = field(default_factory=list)
    histogram: list[Bin] = field(default_factory=list)
    length_histogram: list[Bin] = field(default_factory=list)
    size_histogram: list[Bin] = field(default_factory=list)
    commonest: list[tuple[Any, int]] = field(default_factory=list)
    sampled: dict[str, int] = field(default_factory=dict)
    class_names: list[str] = field(default_factory=list)
    tensor_type: str | None = None


def lengths_text(feature: Feature) -> str:
    return " x ".join(f"{low:,}" if low == high else f"{low:,}-{high:,}" for low, high in feature.lengths)


def sparkline(bins: list[Bin]) -> str:
    """A histogram in a few characters. A bin that is not empty always shows, however small it is."""
    counts = [count for _, _, count in bins]
    if len(counts) < 2 or not any(counts):
        return ""
    step = math.ceil(len(counts) / BAR_CELLS)
    cells = [counts[start : start + step] for start in range(0, len(counts), step)]
    heights = [sum(cell) / len(cell) for cell in cells]
    tallest = max(heights)
    return "".join(" ▁▂▃▄▅▆▇█"[math.ceil(8 * height / tallest)] for height in heights)


def percent_text(share: float) -> str:
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def bar(share: float) -> str:
    whole, eighths = divmod(round(share * BAR_CELLS * 8), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


def number_text(end: Any) -> str:
    if isinstance(end, float):
        # Seconds since 1970 would all look alike in six digits.
        return f"{end:.0f}" if 1e6 <= abs(end) < 1e15 else f"{end:.6g}"
    return str(end).lower() if isinstance(end, bool) else str(end)


def values_text(feature: Feature) -> str:
    if feature.sizes:
        low, high = map(size_text, feature.sizes)
        kinds = " or ".join(kind for kind in feature.holds if feature.holds not in ([TEXT], [UNKNOWN]))
        shown = feature.samples[:1] if {UNKNOWN, "protobuf"} & set(feature.holds) else feature.samples
        quote = '"' if feature.holds == [TEXT] else ""
        samples = ", ".join(quote + sample + quote for sample in shown)
        summary = ", ".join(filter(None, [kinds, low if low == high else f"{low} to {high}"]))
        return f"{summary}: {samples}" if samples else summary
    ends = [number_text(feature.min), number_text(feature.max)]
    extent = "" if feature.min is None else f"always {ends[0]}" if feature.min == feature.max else " to ".join(ends)
    if feature.nans:
        return ", ".join(filter(None, [extent.removeprefix("always "), f"{feature.nans:,} NaN"]))
    return extent
