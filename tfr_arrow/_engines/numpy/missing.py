"""Find missing values before the first batch, where a catalog says which columns have any."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache

import pyarrow as pa

from tfr_arrow._core.decoder import Columns, RowFilter
from tfr_arrow._core.records import Split
from tfr_arrow._core.types import innermost, storage_of
from tfr_arrow._engines.numpy.choices import LeafForm
from tfr_arrow._engines.numpy.forms import Dense, Numeric, Replacing
from tfr_arrow._engines.numpy.queues import Part
from tfr_arrow._engines.numpy.shapes import Axis, shapes_in
from tfr_arrow._kernels.example.tape import CONTEXT, EMPTY, FEATURE_LIST, MISSING, SEEN, STEPS
from tfr_arrow._payloads.example.survey import Survey
from tfr_arrow._scan.catalog.container import Catalogued
from tfr_arrow._scan.catalog.surveys import parse_survey
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow._scan.plan import ScanPlan


def rows_with_gaps(plan: ScanPlan, chosen: Mapping[str, LeafForm], row_filter: RowFilter | None) -> Iterator[Part]:
    """For each form that would refuse a missing value, some rows that pass the filter and have one, if any do."""
    source, container = plan.source, plan.source.container
    assert isinstance(container, Catalogued)
    joined = source.decoder.findings if isinstance(source.decoder.findings, Survey) else None
    entries = {number: entry for number, entry in container.entries.items() if entry.is_decoded and entry.rows}
    survey_of = cache(lambda text: parse_survey(text, source.files[0]))
    suspects = {
        name: leaf for name, leaf in chosen.items() if _refused_levels(leaf) and _may_lack(joined, joined, leaf)
    }
    if joined is None:  # Other payloads have no surveys, so the catalog's copy of their columns is searched.
        schemas = {name: source.decoder.schema((leaf.column,)) for name, leaf in suspects.items()}
        files = [file for file in source.files if file.number in entries]
        suspects = {name: suspects[name] for name in suspects if all(container.holds(f, schemas[name]) for f in files)}
    else:
        lacks = cache(lambda text: any(_may_lack(survey_of(text), joined, leaf) for leaf in suspects.values()))
        files = [
            file for file in source.files if file.number in entries and lacks(entries[file.number].survey("surveys"))
        ]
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
    return any(levels[depth].has_missing for depth in _refused_levels(leaf))


def _may_lack(survey: Survey | None, joined: Survey | None, leaf: LeafForm) -> bool:
    """Whether the records of one survey may have a gap that the form refuses. `joined` covers the whole source."""
    if survey is None or joined is None:
        return True
    levels = _refused_levels(leaf)
    name = next((name for name in (leaf.leaf, leaf.column) if _flags(joined, name)), None)
    if name is None:
        return False
    own, absent = _flags(survey, name), MISSING if pa.types.is_nested(storage_of(leaf.kind)) else MISSING | EMPTY
    steps_absent = MISSING if innermost(leaf.kind)[1] > 1 else MISSING | EMPTY
    return bool(
        (0 in levels and (not own or own & absent)) or (1 in levels and survey.flags_of((STEPS, name)) & steps_absent)
    )


def _flags(survey: Survey, name: str) -> int:
    """A feature is either in the context or a feature list, and is missing from the other."""
    both = (survey.flags_of((section, name)) for section in (CONTEXT, FEATURE_LIST))
    return next((flags for flags in both if flags & SEEN), 0)
