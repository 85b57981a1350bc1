"""Find missing values before the first batch, where a catalog says which columns have any."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache

import pyarrow as pa

from tfr_arrow._core.decoder import Columns, RowFilter
from tfr_arrow._core.formats import Source
from tfr_arrow._core.records import Split
from tfr_arrow._core.types import innermost, storage_of
from tfr_arrow._engines.numpy.choices import LeafForm
from tfr_arrow._engines.numpy.forms import Dense, Numeric, Replacing
from tfr_arrow._engines.numpy.queues import Part
from tfr_arrow._engines.numpy.shapes import Axis, feature_flags, shapes_in
from tfr_arrow._kernels.example.tape import EMPTY, MISSING, STEPS
from tfr_arrow._payloads.example.survey import Survey
from tfr_arrow._scan.catalog.container import Catalogued
from tfr_arrow._scan.catalog.surveys import parse_survey
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.files import DataFile


def rows_with_gaps(plan: ScanPlan, chosen: Mapping[str, LeafForm], row_filter: RowFilter | None) -> Iterator[Part]:
    """For each form that would refuse a missing value or an empty list, some passing rows with one, if any have."""
    source, container = plan.source, plan.source.container
    assert isinstance(container, Catalogued)
    suspects, files = _suspects(source, container, chosen)
    if not suspects or not files:
        return
    if row_filter and source.options.row_index_name in row_filter.columns:
        return  # Only a reader of all the files knows the rows' numbers.
    columns: Columns = tuple(dict.fromkeys(leaf.column for leaf in suspects.values()))
    queried = container.for_query(source.quietly(), row_filter, exact=plan.exact, places=True)
    scan_pass = ScanPlan(queried).scan_pass(columns, row_filter, None, [Split.whole(file) for file in files])
    with closing(Decoding(queried, columns, row_filter, widen=False, places=True).run(scan_pass)) as results:
        for decoded in results:
            assert decoded.batch is not None and decoded.rows is not None
            shapes = shapes_in(decoded.batch)
            if found := [name for name, leaf in suspects.items() if _has_refused_gap(leaf, shapes[leaf.leaf])]:
                places = decoded.rows if decoded.passing is None else decoded.rows.take(decoded.passing)
                yield Part(decoded.batch, places, decoded.first_record)
                suspects = {name: leaf for name, leaf in suspects.items() if name not in found}
            if not suspects:
                return


def _suspects(
    source: Source, container: Catalogued, chosen: Mapping[str, LeafForm]
) -> tuple[dict[str, LeafForm], list[DataFile]]:
    """The forms that may meet a gap that they refuse, and the files in which they may."""
    entries = {number: entry for number, entry in container.entries.items() if entry.is_decoded and entry.rows}
    files, joined = [file for file in source.files if file.number in entries], source.decoder.findings
    if not isinstance(joined, Survey):  # Only Examples have surveys. For the rest, the catalog's copy is searched.

        def is_copied(leaf: LeafForm) -> bool:
            return all(container.holds(file, source.decoder.schema((leaf.column,))) for file in files)

        return {name: leaf for name, leaf in chosen.items() if _refused_levels(leaf) and is_copied(leaf)}, files
    suspects = {name: leaf for name, leaf in chosen.items() if _may_lack(joined, joined, leaf)}

    @cache
    def has_suspect(survey_text: str) -> bool:
        survey = parse_survey(survey_text, source.files[0])
        return any(_may_lack(survey, joined, leaf) for leaf in suspects.values())

    return suspects, [file for file in files if suspects and has_suspect(entries[file.number].survey("surveys"))]


def _refuses_empty(leaf: LeafForm) -> bool:
    """Whether the form takes all lists to have the sample's one length."""
    form = leaf.form.lists if isinstance(leaf.form, Replacing) else leaf.form
    return isinstance(form, Dense) and not form.padded and isinstance(leaf.kind, pa.ListType | pa.LargeListType)


def _refused_levels(leaf: LeafForm) -> list[int]:
    """The levels of nesting at which the form would refuse a missing value."""
    form, refused, depth = leaf.form, list[int](), 0
    has_default = isinstance(form, Replacing)
    form = form.lists if isinstance(form, Replacing) else form
    while hasattr(form, "items"):
        refused = [*refused, depth] if isinstance(form, Dense) else []
        form, depth = form.items, depth + 1
    if not isinstance(form, Numeric) or form.masked or form.default is not None:
        return []
    return [level for level in (*refused, depth) if level or not has_default]


def _has_refused_gap(leaf: LeafForm, levels: Sequence[Axis]) -> bool:
    has_empty = _refuses_empty(leaf) and levels[0].shortest == 0
    return has_empty or any(levels[depth].has_missing for depth in _refused_levels(leaf))


def _may_lack(survey: Survey, joined: Survey, leaf: LeafForm) -> bool:
    """Whether the records of one survey may have a gap that the form refuses. `joined` covers the whole source."""
    name = next((name for name in (leaf.leaf, leaf.column) if feature_flags(joined, name)), None)
    if name is None:
        return False
    levels, own, of_steps = (
        _refused_levels(leaf),
        feature_flags(survey, name) or MISSING,
        survey.flags_of((STEPS, name)),
    )
    # Where one value is expected, an empty list is a missing value too.
    absent = MISSING if pa.types.is_nested(storage_of(leaf.kind)) else MISSING | EMPTY
    step_absent = MISSING if innermost(leaf.kind)[1] > 1 else MISSING | EMPTY
    has_gap = (0 in levels and own & absent) or (1 in levels and of_steps & step_absent)
    return bool(has_gap or (_refuses_empty(leaf) and own & EMPTY))
