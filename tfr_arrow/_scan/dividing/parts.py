"""A plan cut into parts that can be read anywhere: whole files, and byte ranges of large ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise

from tfr_arrow._core.decoder import RowFilter
from tfr_arrow._core.passes import ClaimCheck, look_at_each
from tfr_arrow._core.records import Split
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.files import DataFile


@dataclass(frozen=True)
class Parts:
    """The parts together hold each row once, in order. A file of more than `size` bytes is cut if it can be."""

    plan: ScanPlan
    size: int
    _can_split: dict[int, bool] = field(default_factory=dict, init=False)

    @cached_property
    def cuts(self) -> list[Split]:
        """Where the parts would lie if every file could be split. Finding them takes no I/O."""
        if self.plan.source.options.on_error == "skip":  # Past damage, only a reader from the start finds the records.
            return list(self.plan.splits)
        cuts = []
        for split in self.plan.splits:
            file, start, stop = split
            if (count := -(-(stop - start) // self.size)) <= 1:
                cuts.append(split)
                continue
            bounds = [start + (stop - start) * index // count for index in range(count + 1)]
            cuts += [Split(file, *pair) for pair in pairwise(bounds)]
        return cuts

    def splits(self, row_filter: RowFilter | None = None) -> list[Split]:
        """The parts whose folders do not rule out every row."""
        return [split for index in self._possible(row_filter) for split in self._split(self.cuts[index])]

    def plans(self, row_filter: RowFilter | None = None) -> Iterator[ScanPlan]:
        """A narrowed plan for each of `splits`."""
        return (plan for plan in map(self.at, self._possible(row_filter)) if plan.splits)

    def at(self, index: int) -> ScanPlan:
        """The plan for one of `cuts`. The first cut of a file that cannot be split has all of it, and the rest none."""
        numbered = self.plan.source.options.row_index_name is not None
        plan = self.plan.narrowed(self._split(self.cuts[index]), self._first_rows[index] if numbered else 0)
        # Parts are read side by side, and each needs enough chunks to share among its threads.
        return replace(plan.in_small_chunks(), claim_check=self._claim_check)

    def _possible(self, row_filter: RowFilter | None) -> list[int]:
        kept = {split.file.number for split in self.plan.pruned(self.plan.splits, row_filter)}
        large = [file for file, start, stop in self.cuts if start == 0 < stop < file.size and file.number in kept]
        look_at_each(self._is_splittable, large, self.plan.source.options)
        return [index for index, cut in enumerate(self.cuts) if cut.file.number in kept]

    def _split(self, cut: Split) -> list[Split]:
        if cut.is_whole or cut.start == cut.stop or self._is_splittable(cut.file):
            return [cut]
        return [] if cut.start else [Split.whole(cut.file)]

    def _is_splittable(self, file: DataFile) -> bool:
        if file.number not in self._can_split:
            self._can_split[file.number] = self.plan.source.container.can_split(file)
        return self._can_split[file.number]

    @cached_property
    def _claim_check(self) -> ClaimCheck | None:
        """Checks the record counts in manifests that cover more than one part."""
        source = self.plan.source
        claims = [claim for claim in source.claims if len(claim.files) > 1 or claim.files[0].size > self.size]
        return self.plan.claim_check or (ClaimCheck(replace(source, claims=claims)) if claims else None)

    @cached_property
    def _first_rows(self) -> list[int]:
        quiet = replace(self.plan, source=self.plan.source.quietly())
        counts = (quiet.count(splits=self._split(cut)) for cut in self.cuts[:-1])
        return list(accumulate(counts, initial=self.plan.first_row))
