"""Stream a source into something that can start again, with a schema that fits every row."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from tfr_arrow.errors import SchemaError, TFRecordError
from tfr_arrow.payloads.decoder import Columns
from tfr_arrow.plans.decoding import SampleMisled
from tfr_arrow.plans.filters import ArrowFilter
from tfr_arrow.plans.inference import Inference
from tfr_arrow.plans.scan import ScanPlan
from tfr_arrow.plans.source import Source

Result = TypeVar("Result")
FIRST_GUESS_BYTES = 4 << 20


def consume_exactly(
    source: Source, columns: Columns, expression: Any, consume: Callable[[pa.Schema, Iterator[pa.RecordBatch]], Result]
) -> Result:
    """Call `consume` with the schema of the first records. If that proves too narrow, infer in full and call again."""
    source = replace(source, options=replace(source.options, on_problem=_once_each(source.options.on_problem)))
    inference = Inference(source, columns if expression is None else None).head(FIRST_GUESS_BYTES)

    def begun(plan: ScanPlan) -> Any:
        row_filter = None if expression is None else ArrowFilter.bound(expression, plan.schema)
        return plan.schema_of(columns), plan.batches(columns, row_filter)

    def finished(schema: pa.Schema, batches: Any) -> Result:
        with closing(batches):
            return consume(schema, batches)

    guess = None
    if not inference.exact:
        # The request may name what comes later; if it names nothing at all, the exact plan says so.
        with suppress(SchemaError, pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            plan = ScanPlan.of(inference)
            if inference.columns is None:
                plan.check_overrides()
            guess = begun(plan)
    if guess:
        with suppress(SampleMisled):
            return finished(*guess)
    return finished(*begun(ScanPlan.of(inference.sample(None))))


def _once_each(on_problem: Callable[[TFRecordError], object]) -> Callable[[TFRecordError], None]:
    reported = set()

    def report(problem: TFRecordError) -> None:
        if (problem.path, problem.offset) not in reported:
            reported.add((problem.path, problem.offset))
            on_problem(problem)

    return report
