"""The report that `inspect` returns, and its printed form."""

import dataclasses
import html
from dataclasses import dataclass, field
from typing import Any

from tfr_arrow._core.wording import counted, size_text
from tfr_arrow._formats.registry import format_named
from tfr_arrow._inspect.contents import Contents
from tfr_arrow._inspect.display import jsonable
from tfr_arrow._inspect.features import Feature as Feature
from tfr_arrow._inspect.features import bar, lengths_text, percent_text, sparkline, values_text
from tfr_arrow._inspect.grids import clipped, grid, screen_width
from tfr_arrow.errors import printable

FILES_NAMED = 20
PAYLOAD_NAMES = {
    "example": "Examples",
    "sequence_example": "SequenceExamples",
    "event": "TensorBoard events",
    "message": "protobuf messages",
    "raw": "raw records",
}


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `inspect`. Print it, or see it as a page in a notebook. `report["label"]` is that `Feature`.

    - `container` is the files' format, and `payload` is what their records hold.
    - `files` is the number of files, and `stored_bytes` is their size. `compression` counts the files that have each
      compression.
    - `complete` says whether every row was read. If not, `rows` and `features` describe only the first rows, and
      `records` is None.
    - `skipped` is the number of problems that `on_error="skip"` passed over.
    - `mindrecord` has what the headers of a MindRecord source say.
    - `passed_over` has the files in the source's folders that are not data.
    - `conflicts` has each feature whose kind differs so that no one type can hold it, with the files that have each
      kind.
    - `catalogued` is the number of files that have a catalog.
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
    _contents: Contents = field(default_factory=Contents, compare=False)

    def __getitem__(self, name: str) -> Feature:
        return {feature.name: feature for feature in self.features}[name]

    def to_dict(self) -> dict[str, Any]:
        """The report as dicts and lists that `json.dumps` accepts."""
        fields = dataclasses.asdict(dataclasses.replace(self, _contents=Contents()))
        del fields["_contents"]
        return jsonable(fields)

    def to_html(self) -> str:
        """One page of under 5 MB, with histograms, pictures, sounds and curves. It needs no network and runs no script.

        The source is not read again. This needs the `report` extra.
        """
        from tfr_arrow._inspect.page.render import render

        return render(self._summary(), self.features, self.rows, self.complete, self.passed_over, self._contents)

    def _repr_html_(self) -> str:
        """What a notebook shows. Without the extra that is the printed report, and how to get the page."""
        try:
            return self.to_html()
        except ImportError as error:
            return f"<pre>{html.escape(f'{self}')}\n\n{html.escape(str(error))}</pre>"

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
        rows = [["feature", "type", "present", "length", "bytes", "", "histogram", "values"]]
        for feature in self.features:
            name = printable(feature.name) or '""'
            name = name if len(name) <= 60 else f"{name[:19]}…{name[-40:]}"
            present = percent_text(feature.present / max(self.rows, 1))
            share = percent_text(feature.share), bar(feature.share)
            values = sparkline(feature.histogram), values_text(feature)
            rows.append([name, clipped(feature.type, 32), present, lengths_text(feature), *share, *values])
        columns = [
            cells for cells in zip(*rows, strict=True) if cells[0] not in ("length", "histogram") or any(cells[1:])
        ]
        right = [number for number, cells in enumerate(columns) if cells[0] in ("present", "length", "bytes")]
        return grid(zip(*columns, strict=True), right=right)


def _some(paths: list[str]) -> str:
    more = f" and {len(paths) - FILES_NAMED:,} more (--json lists all)" if len(paths) > FILES_NAMED else ""
    return ", ".join(paths[:FILES_NAMED]) + more
