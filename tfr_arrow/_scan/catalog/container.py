"""The container of TFRecord files that a catalog knows. It answers from the catalog whatever it can."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.decoder import Columns, Decoder, RowFilter
from tfr_arrow._core.formats import Source
from tfr_arrow._core.offsets import OffsetArray, OffsetFile, Offsets
from tfr_arrow._core.records import Split
from tfr_arrow._formats.tfrecord.boundaries import Boundaries
from tfr_arrow._formats.tfrecord.container import TFRecordContainer
from tfr_arrow._payloads.example.survey import Survey
from tfr_arrow._payloads.layouts import take_rows
from tfr_arrow._scan.catalog.parts import Alarm, DamagedCatalog, Entry, Part
from tfr_arrow._scan.catalog.queries import CopyDecoder, Query
from tfr_arrow._scan.catalog.stamps import stamp_of
from tfr_arrow._scan.catalog.surveys import annex_types, is_sound, with_survey
from tfr_arrow._scan.catalog.validation import OFFSETS
from tfr_arrow._storage.files import DataFile

# With more rows than this, a reader of rows by number leaves the offsets on disk.
MOST_OFFSETS_LOADED = 1 << 22


@dataclass(frozen=True)
class _KnownBoundaries(Boundaries):
    """Looks up where records begin, and searches the file only if the catalog's offsets are damaged."""

    bounds: Callable[[], np.ndarray | None]

    def first_from(self, offset: int) -> int:
        if 0 < offset < self.file.size and offset not in self.known and (bounds := self.bounds()) is not None:
            self.known[offset] = int(bounds[bounds.searchsorted(offset)])
        return super().first_from(offset)


@dataclass(frozen=True)
class Catalogued(TFRecordContainer):
    """`entries` is by file number. `survey` joins the surveys of those that are decoded, if they could be joined.

    `first_survey` is what the source's first record alone shows.
    """

    entries: Mapping[int, Entry]
    alarm: Alarm
    survey: Survey | None
    first_survey: Survey | None
    _last_bounds: dict[int, np.ndarray] = field(default_factory=dict, init=False, compare=False)
    # Neighbouring small files share a row group, which must not be decoded again for each of them.
    _last_group: dict[tuple[Part, int], pa.RecordBatch] = field(default_factory=dict, init=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_bounds": {}, "_last_group": {}}

    def narrowed(self, files: Sequence[DataFile]) -> "Catalogued":
        entries = {file.number: self.entries[file.number] for file in files if file.number in self.entries}
        return replace(self, found=super().narrowed(files).found, entries=entries)

    def known_compression(self, file: DataFile) -> str | None:
        entry = self.entries.get(file.number)
        return entry.noted("compressions") if entry else None

    def can_split(self, file: DataFile) -> bool:
        known = self.known_compression(file)
        return known == "none" if known else super().can_split(file)

    def index_of(self, file: DataFile) -> Offsets | None:
        if (entry := self.entries.get(file.number)) is None:
            return super().index_of(file)
        if not self.can_split(file):
            return None
        if self._rows <= MOST_OFFSETS_LOADED:
            return None if (bounds := self.bounds(file)) is None else OffsetArray(bounds)
        # Offsets that had shifted would lead to intact records, so the records' own CRCs are not enough.
        try:
            entry.check_bounds()
        except DamagedCatalog as damage:
            self.alarm.ring(damage)
            return None
        return OffsetFile(entry.part.files[OFFSETS], entry.first_bound, entry.rows)

    @cached_property
    def _rows(self) -> int:
        return sum(entry.rows for entry in self.entries.values())

    def bounds(self, file: DataFile) -> np.ndarray | None:
        bounds = self._last_bounds.get(file.number)
        if bounds is None and file.number in self.entries:
            try:
                bounds = self.entries[file.number].bounds()
            except DamagedCatalog as damage:
                self.alarm.ring(damage)
                return None
            self._last_bounds.clear()
            self._last_bounds[file.number] = bounds
        return bounds

    def boundaries(self, file: DataFile) -> Boundaries:
        return _KnownBoundaries(file, self.options, super().boundaries(file).known, partial(self.bounds, file))

    def trace(self, split: Split) -> tuple[int, int]:
        if split.file.number not in self.entries:
            return super().trace(split)
        boundaries = self.boundaries(split.file)
        return boundaries.first_from(split.start), boundaries.first_from(split.stop)

    def holds(self, file: DataFile, schema: pa.Schema) -> bool:
        entry = self.entries.get(file.number)
        return entry is not None and entry.is_decoded and entry.part.holds(schema)

    def copied_rows(self, file: DataFile, numbers: np.ndarray, schema: pa.Schema) -> pa.RecordBatch | None:
        if self._has_changed(file):
            return None
        entry, batches = self.entries[file.number], []
        part, rows = entry.part, numbers + entry.first_row
        groups = np.searchsorted(part.group_rows, rows, "right") - 1
        for group in np.unique(groups).tolist():
            try:
                batch = self._group(part, group, schema)
            except DamagedCatalog as damage:
                self.alarm.ring(damage)
                return None
            batches.append(take_rows(batch, rows[groups == group] - part.group_rows[group]))
        return pa.concat_batches(batches) if batches else pa.RecordBatch.from_pylist([], schema)

    def _group(self, part: Part, group: int, schema: pa.Schema) -> pa.RecordBatch:
        batch = self._last_group.get((part, group))
        if batch is None or not batch.schema.equals(schema, check_metadata=True):
            batch = batch_of(part.decoder_of(group, schema)(), schema, part.index["groups"][group]["rows"])
            self._last_group.clear()
            self._last_group[part, group] = batch
        return batch

    def unsurveyed(self, source: Source) -> Source | None:
        if not self._has_learnt(source.decoder):
            return None
        rest = [file for file in source.files if not (entry := self.entries.get(file.number)) or not entry.is_decoded]
        return replace(source, files=rest, container=TFRecordContainer(self.options, found=self.found))

    def agrees_with(self, decoder: Decoder) -> bool:
        assert self.survey is not None
        return is_sound(decoder) and annex_types(decoder.findings) == annex_types(self.survey)

    def for_query(self, source: Source, row_filter: RowFilter | None, *, exact: bool, places: bool = False) -> Source:
        changed = {file.number for file in source.files if file.number in self.entries and self._has_changed(file)}
        entries = {number: entry for number, entry in self.entries.items() if number not in changed}
        counts = {number: count for number, count in source.known_counts.items() if number not in changed}
        source = replace(source, container=replace(self, entries=entries), known_counts=counts) if changed else source
        # Only records can show that a sampled schema is too narrow for them.
        if not (exact or self._has_learnt(source.decoder)):
            return source
        decoded = {number: entry for number, entry in entries.items() if entry.is_decoded}
        needs_offsets = places or source.options.offset_name is not None or bool(source.partitions.types)
        query = Query(source, decoded, self.alarm, row_filter, needs_offsets)
        return replace(source, container=query, decoder=CopyDecoder(source.decoder))

    def for_reading_whole(self, source: Source, columns: Columns, *, may_stop_early: bool) -> tuple[Source, bool]:
        if self.survey is None or self.first_survey is None:
            return source, not source.decoder.infers
        if may_stop_early and not (source.options.tensors or source.options.messages):
            first = with_survey(source.decoder, self.first_survey, exact=False)
            if source.decoder.infers or first.schema(columns) != source.decoder.schema(columns):
                return replace(source, decoder=first), False
        return source, True

    def _has_changed(self, file: DataFile) -> bool:
        """A plan may be older than a change to a file. Asking a bucket again would cost a listing for each query."""
        return file.is_local and stamp_of(file) != self.entries[file.number].noted("stamps")

    def _has_learnt(self, decoder: Decoder) -> bool:
        """Whether the decoder's schema already fits every record that the catalog has surveyed."""
        is_surveying = self.survey is not None and isinstance(decoder.findings, Survey)
        return is_surveying and decoder.learn(self.survey, 0) is decoder
