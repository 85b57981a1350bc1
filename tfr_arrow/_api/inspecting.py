"""The functions that describe a source: `inspect` for people, and `feature_spec` for TensorFlow."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from tfr_arrow._core.decoder import RawDecoder
from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadKeywords, ReadOptions, public, require_at_least
from tfr_arrow._core.passes import look_at_each
from tfr_arrow._core.run import Run
from tfr_arrow._inspect.inspection import Inspection
from tfr_arrow._inspect.report import Report
from tfr_arrow._inspect.snippet import Snippet
from tfr_arrow._scan.exact import with_exact_plan
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan, as_columns
from tfr_arrow._storage.files import DataFile


@public
def inspect(
    source: Any, *, columns: Sequence[str] | None = None, n_rows: int | None = None, **options: Unpack[ReadKeywords]
) -> Report:
    """Describe a source and each of its features. Print the report, or read its fields.

    Every row is read, a little at a time, unless `n_rows` stops it early. `columns` limits the report to those. A
    notebook shows the report as a page with histograms, pictures and curves, which `to_html()` also gives.
    """
    return report_of(source, columns, n_rows, ReadOptions(**options), for_page=True)


def report_of(
    source: Any, columns: Sequence[str] | None, n_rows: int | None, read: ReadOptions, *, for_page: bool
) -> Report:
    """Only a report that is `for_page` gathers the pictures, sounds and curves that its page shows."""
    require_at_least(0, "n_rows", n_rows)
    wanted, run = as_columns(columns), Run(read)
    if isinstance(source, Iterator) and not hasattr(source, "read"):
        source = list(source)  # The report's lines of Python name the files too.
    opened = open_source(source, read).within(run)
    found = with_exact_plan(opened, wanted, None, partial(Inspection, wanted, n_rows, for_page=for_page))
    rows, features, conflicts = found.rows, list(found.features()), found.conflicts
    snippet = Snippet(source, read)
    code = snippet.code(features, rows, found.schema.names if conflicts else wanted, conflicts)
    complete = rows != n_rows
    all_bytes = max(sum(feature.bytes for feature in features), 1)
    return Report(
        container=opened.format.name,
        payload=found.payload,
        compression=_compressions(opened),
        files=len(opened.files),
        stored_bytes=sum(file.size for file in opened.files),
        records=None if not complete else rows if opened.decoder.one_row_per_record else _count_records(opened),
        rows=rows,
        complete=complete,
        skipped=run.problem_count,
        features=[replace(feature, share=feature.bytes / all_bytes) for feature in features],
        passed_over=list(opened.passed_over),
        conflicts=conflicts,
        catalogued=sum(opened.container.known_compression(file) is not None for file in opened.files),
        _contents=found.contents(snippet.title, code),
        **opened.format.describe(opened),
    )


@public
def feature_spec(source: Any, **options: Unpack[ReadKeywords]) -> str:
    """Read a whole source, and return the Python code of a feature spec with which TensorFlow can parse it.

    The code is an expression that uses `tf`. For Examples it is the dict that `tf.io.parse_example` takes. For
    SequenceExamples it is the two dicts that `tf.io.parse_sequence_example` takes, for the context and for the feature
    lists.
    """
    from tfr_arrow._engines.tensorflow_spec import spec_of

    return spec_of(open_source(source, ReadOptions(**options)))


def _compressions(source: Source) -> dict[str, int]:
    def look(file: DataFile) -> str:
        return source.container.known_compression(file) or source.format.compression_of(file, source.options)

    return dict(Counter(look_at_each(look, source.files, source.options)).most_common())


def _count_records(source: Source) -> int:
    return ScanPlan(replace(source.quietly(), decoder=RawDecoder())).count()
