"""Stream a source into something that can start again, with a schema that fits every row."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from tfr_arrow.errors import SchemaError, TFRecordError
from tfr_arrow._core.decoder import Columns
from tfr_arrow._scan.decoding import SampleMisled
from tfr_arrow._scan.filters.arrow import bound_filter
from tfr_arrow._scan.inference import Inference
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._core.source import Source

Result = TypeVar("Result")
FIRST_GUESS_BYTES = 4 << 20
# Rows that swell more are sparse, so a guess is likely to fail, and full inference costs little beside decoding them.
MOST_SWELLING = 16


def with_exact_plan(source: Source, columns: Columns, expression: Any, consume: Callable[[ScanPlan], Result]) -> Result:
    """Call `consume` with a plan from the first records. If that proves too narrow, infer in full and call again."""
    source = replace(source, options=replace(source.options, on_problem=_once_each(source.options.on_problem)))
    inference = Inference(source, columns if expression is None else None).head(FIRST_GUESS_BYTES)
    if not inference.exact and inference.swelling < MOST_SWELLING and (guess := _guess(inference, columns, expression)):
        with suppress(SampleMisled):
            return consume(guess)
    return consume(_plan_of(inference.sample(None)))


def _plan_of(inference: Inference) -> ScanPlan:
    """A writer holds much of its own, and is the slower side, so large chunks would cost memory and gain nothing."""
    return ScanPlan.of(inference).in_small_chunks()


def _guess(inference: Inference, columns: Columns, expression: Any) -> ScanPlan | None:
    """None if the request names what may come later. If it names nothing at all, the exact plan says so."""
    try:
        plan = _plan_of(inference)
        plan.check_overrides(inference.columns)
        if expression is not None:
            bound_filter(expression, plan.schema)
        plan.schema_of(columns)
    except (SchemaError, pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return None
    return plan


def _once_each(on_problem: Callable[[TFRecordError], object]) -> Callable[[TFRecordError], None]:
    reported = set()

    def report(problem: TFRecordError) -> None:
        if (problem.path, problem.offset) not in reported:
            reported.add((problem.path, problem.offset))
            on_problem(problem)

    return report
