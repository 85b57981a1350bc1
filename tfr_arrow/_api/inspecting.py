"""The functions that describe a source: `inspect` for people, and `feature_spec` for TensorFlow."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from tfr_arrow._core.decoder import Columns, RawDecoder
from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadKeywords, ReadOptions, public, require_at_least
from tfr_arrow._core.passes import look_at_each
from tfr_arrow._core.run import Run
from tfr_arrow._inspect.conflicts import Conflicts, find_conflicts
from tfr_arrow._inspect.report import Feature, Report
from tfr_arrow._inspect.tallies import tally_for
from tfr_arrow._scan.decoding import KindConflict, SampleMisled
from tfr_arrow._scan.exact import with_exact_plan
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan, as_columns
from tfr_arrow._storage.files import DataFile


@public
def inspect(
    source: Any, *, columns: Sequence[str] | None = None, n_rows: int | None = None, **options: Unpack[ReadKeywords]
) -> Report:
    """Describe a source and each of its features, in bounded memory. Print the report, or read its fields.

    Every row is read, or with `n_rows` only the first.
    """
    require_at_least(0, "n_rows", n_rows)
    wanted, read = as_columns(columns), ReadOptions(**options)
    run = Run(read)
    opened = open_source(source, read).within(run)
    payload, rows, features, conflicts = with_exact_plan(opened, wanted, None, partial(_tallied, wanted, n_rows))
    complete = rows != n_rows
    all_bytes = max(sum(feature.bytes for feature in features), 1)
    return Report(
        container=opened.format.name,
        payload=payload,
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
        **opened.format.describe(opened),
    )


@public
def feature_spec(source: Any, **options: Unpack[ReadKeywords]) -> str:
    """A Python expression, in terms of `tf`, for the spec that parses every record. The source is read in full.

    For Examples it is the dict that `tf.io.parse_example` takes. For SequenceExamples it is a pair of dicts, the
    context's and the feature lists', for `tf.io.parse_sequence_example`.
    """
    from tfr_arrow._engines.tensorflow_spec import spec_of

    return spec_of(open_source(source, ReadOptions(**options)))


def _tallied(columns: Columns, n_rows: int | None, plan: ScanPlan) -> tuple[str, int, list[Feature], Conflicts]:
    schema, errors = plan.schema_of(columns), plan.source.decoder.conflicts(columns)
    if errors and not plan.exact:
        raise SampleMisled("other features may conflict too")
    conflicts, present = find_conflicts(plan, tuple(errors), n_rows) if errors else ({}, {})
    tallies = {field.name: tally_for(field.type) for field in schema if field.name not in conflicts}
    rows = 0
    try:
        with closing(plan.batches(tuple(tallies) if conflicts else columns, n_rows=n_rows)) as batches:
            for batch in batches:
                rows += len(batch)
                for tally, values in zip(tallies.values(), batch.columns, strict=True):
                    tally.add(values)
    except KindConflict as error:
        raise error if plan.exact else SampleMisled(error.reason) from None
    features: list[Feature] = []
    for name in schema.names:
        if name in conflicts:
            features.append(Feature(name, " or ".join(conflicts[name]), present[name], present[name], 0))
        else:
            features += tallies[name].features(name)
    return plan.source.decoder.payload, rows, features, conflicts


def _compressions(source: Source) -> dict[str, int]:
    def look(file: DataFile) -> str:
        return source.container.known_compression(file) or source.format.compression_of(file, source.options)

    return dict(Counter(look_at_each(look, source.files, source.options)).most_common())


def _count_records(source: Source) -> int:
    return ScanPlan(replace(source.quietly(), decoder=RawDecoder())).count()
