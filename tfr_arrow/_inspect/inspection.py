"""The one pass of `inspect`: each batch goes to the tallies of its columns, its files, its media and its curves."""

from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from typing import cast

import numpy as np
import pyarrow as pa

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.passes import Pass
from tfr_arrow._inspect import curves
from tfr_arrow._inspect.contents import Contents
from tfr_arrow._inspect.drift import Conflicts, FileTally, KindCountingPass, mixed_features
from tfr_arrow._inspect.features import Feature
from tfr_arrow._inspect.leaves import LeafValues
from tfr_arrow._inspect.media import MediaTally
from tfr_arrow._inspect.sampling import Sampler
from tfr_arrow._inspect.tallies import Leaf, Tally, tally_for
from tfr_arrow._kernels.frame_layout import OVERHEAD
from tfr_arrow._scan.decoding import Decoding, KindConflict, SampleMisled
from tfr_arrow._scan.plan import ScanPlan, most_rows


class Inspection:
    """Reads the source as it is made. It raises `SampleMisled` if it must start again with an exact schema.

    That is needed only if a column changes its type or its kind. A column that first appears late is simply added.
    Pictures, sounds and curves are gathered only `for_page`, since nothing else shows them.
    """

    def __init__(self, columns: Columns, n_rows: int | None, plan: ScanPlan, *, for_page: bool = True) -> None:
        self.rows = 0
        self._for_page = for_page
        self.schema, errors = plan.schema_of(columns), plan.source.decoder.conflicts(columns)
        if errors and not plan.exact:
            raise SampleMisled("other features may conflict too")
        self.payload = plan.source.decoder.payload
        self._mixed = mixed_features(plan.source.decoder, self.schema.names)
        self._conflicting = [name for name in errors if name in self._mixed]
        self._sampler = Sampler()
        self._tallies: dict[str, Tally] = {}
        self._files = FileTally(plan.source.files, self.schema.names)
        self._by_number = {file.number: file for file in plan.source.files}
        self._media = MediaTally()
        self._curves = curves.CurveTally()
        types = dict(zip(self.schema.names, self.schema.types, strict=True))
        self._has_curves = self.payload == "event" and curves.COLUMNS.items() <= types.items()
        self._follow(pa.schema([field for field in self.schema if field.name not in self._conflicting]))
        try:
            self._read(plan, tuple(self._tallies) if self._conflicting else columns, n_rows)
        except KindConflict as error:
            raise error if plan.exact else SampleMisled(error.reason) from None
        self._files.end_file()
        for tally in self._tallies.values():
            tally.finish()
        self._sampler.draw()

    @property
    def conflicts(self) -> Conflicts:
        return {name: self._files.conflict(name)[0] for name in self._conflicting}

    def features(self) -> Iterator[Feature]:
        for name in self.schema.names:
            if name in self._tallies:
                yield from self._tallies[name].features(name)
            else:
                kinds, present = self._files.conflict(name)
                yield Feature(name, " or ".join(kinds), present, present, 0)

    def contents(self, title: str, code: str) -> Contents:
        return Contents(
            title=title,
            code=code,
            galleries=self._media.galleries(),
            log=self._curves,
            shards=self._files.shards(),
            differences=self._files.differences(),
            last_group_is_mixed=self._files.is_overfull,
        )

    def _read(self, plan: ScanPlan, columns: Columns, n_rows: int | None) -> None:
        # A catalog's copy of a column does not say which kind each record had.
        query = plan if self._mixed else plan.for_query(columns, None)
        may_widen = not plan.exact
        decoding = Decoding(query.source, columns, None, widen=may_widen, places=True, defers=may_widen)
        scan_pass = query.scan_pass(columns, None, n_rows)
        counting = cast(Pass, KindCountingPass(scan_pass, self._mixed, self._files.kinds)) if self._mixed else scan_pass
        rows_a_chunk = min(scan_pass.most_rows, scan_pass.chunk_bytes // OVERHEAD)
        followed = decoding.schema
        with closing(decoding.run(counting)) as results:
            while self.rows != n_rows and (decoded := next(results, None)) is not None:
                if decoded.batch is None or decoded.rows is None:
                    raise SampleMisled("a large chunk has new columns")
                if decoding.schema is not followed:
                    followed = decoding.schema
                    if 2 * most_rows(followed) < rows_a_chunk:
                        raise SampleMisled("the chunks are too large for this many columns")
                    self._follow(followed)
                batch = decoded.batch if n_rows is None else decoded.batch.slice(0, n_rows - self.rows)
                if len(batch):
                    self._add(batch, decoded.rows.file_numbers[: len(batch)])
        if may_widen:
            self.schema, self.payload = followed, decoding.decoder.payload
            if mixed_features(decoding.decoder, followed.names).keys() != self._mixed.keys():
                raise SampleMisled("a feature has another kind in later records")

    def _follow(self, schema: pa.Schema) -> None:
        """Start a tally for each column that is new, or that has been all null so far."""
        if self._tallies.keys() - set(schema.names):
            raise SampleMisled("a column has become part of another")
        for field in schema:
            known = self._tallies.get(field.name)
            if known is None or (pa.types.is_null(known.kind) and not pa.types.is_null(field.type)):
                tally = self._tallies[field.name] = tally_for(field.type, self._sampler, field.metadata)
                if self._for_page:
                    self._media.watch(list(tally.leaves(Leaf(field.name, field.name, tally))))
            elif known.kind != field.type:
                raise SampleMisled("a column has changed its type")
        self._schema_of_tallies = schema

    def _add(self, batch: pa.RecordBatch, file_numbers: np.ndarray) -> None:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        if batch.schema != self._schema_of_tallies:  # Another thread decoded it before the schema widened.
            columns = {name: values for name, values in columns.items() if not pa.types.is_null(values.type)}
            if any(
                name not in self._tallies or self._tallies[name].kind != each.type for name, each in columns.items()
            ):
                raise SampleMisled("a column has changed its type")
        for name, values in columns.items():
            self._tallies[name].add(values)
        self._sampler.draw()
        is_one_file = file_numbers[0] == file_numbers[-1]
        starts = np.zeros(1, np.int64) if is_one_file else np.flatnonzero(np.diff(file_numbers, prepend=-1))
        self._files.add(columns, file_numbers, starts)
        if self._for_page:
            files, values = self._by_number, LeafValues(columns, len(batch))
            self._media.add(values, len(batch), lambda row: (self.rows + row, files[file_numbers[row]].path))
            if self._has_curves:
                for start, stop in pairwise([*starts.tolist(), len(batch)]):
                    self._curves.add(files[file_numbers[start]].partition["run"], batch.slice(start, stop - start))
        self.rows += len(batch)
