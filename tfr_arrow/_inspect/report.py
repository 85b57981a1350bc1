"""The report that `inspect` returns, and its printed form."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from tfr_arrow._core.wording import counted, size_text
from tfr_arrow._formats.registry import format_named
from tfr_arrow._inspect.display import jsonable
from tfr_arrow._inspect.grids import clipped, grid, screen_width
from tfr_arrow._inspect.media_types import TEXT, UNKNOWN
from tfr_arrow.errors import printable

BAR_CELLS = 10
FILES_NAMED = 20
PAYLOAD_NAMES = {
    "example": "Examples",
    "sequence_example": "SequenceExamples",
    "event": "TensorBoard events",
    "message": "protobuf messages",
    "raw": "raw records",
}
Span = tuple[int, int]


@dataclass(frozen=True)
class Feature:
    """A column, or a leaf of a nested one, named `parent.child`.

    It is `present` in that many rows, and has that many `values` in all, of which `nans` are NaN. `lengths` has the
    shortest and longest list at each depth, and `sizes` the shortest and longest text or bytes value. `bytes` is the
    size of its values once decoded, and `share` that as a fraction of all. `holds` and `samples` come from a few
    values; all else is exact.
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


@dataclass(frozen=True, repr=False)
class Report:
    """What a source holds. Print it to read it.

    `compression` has the number of files of each kind. Unless it is `complete`, `rows` and `features` are of the first
    rows only, and `records` is None. `mindrecord` has what a MindRecord source's headers say.

    `passed_over` has the files in the source's folders that are not data. `conflicts` has each feature that no one type
    holds, with the files in which it is of each kind. `catalogued` is the number of files that a catalog serves.
    """

    container: str
    payload: str
    compression: dict[str, int]
    files: int
    stored_bytes: int
    records: int | None
    rows: int
    complete: bool
    skipped: int
    features: list[Feature]
    mindrecord: dict[str, Any] | None = None
    passed_over: list[str] = field(default_factory=list)
    conflicts: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    catalogued: int = 0

    def __getitem__(self, name: str) -> Feature:
        return {feature.name: feature for feature in self.features}[name]

    def to_dict(self) -> dict[str, Any]:
        """The report in the types of JSON."""
        return jsonable(dataclasses.asdict(self))

    def __repr__(self) -> str:
        lines = [*grid(self._summary()), "", *self._table()] if self.features else grid(self._summary())
        # A narrow screen loses the end of the values, but never all of them.
        width = max(screen_width(), len(lines[-len(self.features) - 1]) + 24 if self.features else 0)
        return "\n".join([*(clipped(line, width) for line in lines), *self._notes()])

    def _notes(self) -> list[str]:
        """These name files, so they are never cut to the screen's width."""
        notes = [f"passed over, as not data: {_some(self.passed_over)}"] if self.passed_over else []
        for name, kinds in self.conflicts.items():
            notes.append(f"feature {name!r} has no one type, so a query that uses it fails:")
            notes += [f"  {kind} in {_some(paths)}" for kind, paths in kinds.items()]
        return ["", *map(printable, notes)] if notes else []

    def _summary(self) -> list[tuple[str, str]]:
        kinds = [kind if len(self.compression) == 1 else f"{kind} ({n:,})" for kind, n in self.compression.items()]
        file_format = format_named(self.container)
        title = ", ".join(filter(None, [file_format.title, PAYLOAD_NAMES.get(self.payload)]))
        lines = file_format.report_lines(vars(self)) or [("format", title)]
        lines += [("compression", ", ".join(kinds)), ("files", f"{self.files:,} ({size_text(self.stored_bytes)})")]
        if self.catalogued:
            lines.append(("catalog", f"in use for {self.catalogued:,} of {counted(self.files, 'file')}"))
        if self.records is not None:
            lines.append(("records", f"{self.records:,}"))
        if self.rows != self.records:
            lines.append(("rows", f"{self.rows:,}" if self.complete else f"the first {self.rows:,}"))
        if self.skipped:
            lines.append(("skipped", counted(self.skipped, "problem")))
        lines.append(("features", f"{len(self.features):,}"))
        return [(label, text) for label, text in lines if text]

    def _table(self) -> list[str]:
        rows = [["feature", "type", "present", "length", "bytes", "", "values"]]
        for feature in self.features:
            name = printable(feature.name) or '""'
            name = name if len(name) <= 60 else f"{name[:19]}…{name[-40:]}"
            present = _percent(feature.present / max(self.rows, 1))
            lengths = " x ".join(f"{low:,}" if low == high else f"{low:,}-{high:,}" for low, high in feature.lengths)
            share = _percent(feature.share), _bar(feature.share)
            rows.append([name, clipped(feature.type, 32), present, lengths, *share, _values(feature)])
        if not any(feature.lengths for feature in self.features):
            return grid([[*row[:3], *row[4:]] for row in rows], right=(2, 3))
        return grid(rows, right=(2, 3, 4))


def _some(paths: list[str]) -> str:
    more = f" and {len(paths) - FILES_NAMED:,} more (--json lists all)" if len(paths) > FILES_NAMED else ""
    return ", ".join(paths[:FILES_NAMED]) + more


def _percent(share: float) -> str:
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def _bar(share: float) -> str:
    whole, eighths = divmod(round(share * BAR_CELLS * 8), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


def _end_text(end: Any) -> str:
    if isinstance(end, float):
        # Seconds since 1970 would all look alike in six digits.
        return f"{end:.0f}" if 1e6 <= abs(end) < 1e15 else f"{end:.6g}"
    return str(end).lower() if isinstance(end, bool) else str(end)


def _values(feature: Feature) -> str:
    if feature.sizes:
        low, high = map(size_text, feature.sizes)
        kinds = " or ".join(kind for kind in feature.holds if feature.holds not in ([TEXT], [UNKNOWN]))
        shown = feature.samples[:1] if {UNKNOWN, "protobuf"} & set(feature.holds) else feature.samples
        quote = '"' if feature.holds == [TEXT] else ""
        samples = ", ".join(quote + sample + quote for sample in shown)
        summary = ", ".join(filter(None, [kinds, low if low == high else f"{low} to {high}"]))
        return f"{summary}: {samples}" if samples else summary
    ends = [_end_text(feature.min), _end_text(feature.max)]
    extent = "" if feature.min is None else f"always {ends[0]}" if feature.min == feature.max else " to ".join(ends)
    if feature.nans:
        return ", ".join(filter(None, [extent.removeprefix("always "), f"{feature.nans:,} NaN"]))
    return extent
