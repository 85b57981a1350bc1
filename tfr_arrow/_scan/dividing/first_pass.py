"""Read every task once, wherever it runs, for what only the whole source can tell: the schema and the row numbers."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tfr_arrow._core.decoder import Columns
from tfr_arrow._core.formats import Source
from tfr_arrow._core.passes import check_claims
from tfr_arrow._scan.dividing.tasks import Notes, Runner, Task, run_tasks
from tfr_arrow._scan.inference import Inference, infer
from tfr_arrow._scan.plan import ScanPlan


class TaskCounts(NamedTuple):
    """What a task holds. `records` are by file number. It `widens` if it showed what no earlier task had."""

    rows: int
    records: Sequence[tuple[int, int]]
    stream_bytes: int
    batch_bytes: int
    widens: bool = False


def needs_first_pass(source: Source) -> bool:
    return source.decoder.infers or bool(source.claims) or source.options.row_index_name is not None


def run_first_pass(
    source: Source, tasks: Sequence[Task], columns: Columns, runner: Runner, notes: Notes
) -> tuple[ScanPlan, list[Task]]:
    """The exact plan, and the tasks with their first rows.

    Of the tasks in `notes`, only those that widened the schema are read again, so no schema has to be stored.
    """
    tallies = {task.name: TaskCounts(*noted) for task in tasks if (noted := notes.get(f"read {task.name}"))}
    unread = [task for task in tasks if task.name not in tallies or tallies[task.name].widens]
    decoder = source.decoder
    early: dict[str, tuple[Any, TaskCounts]] = {}
    turn, unclaimed = 0, ScanPlan(replace(source, claims=()), False)
    with closing(run_tasks(runner, partial(_look, columns), unclaimed, unread)) as looks:
        for task, look in looks:
            early[task.name] = look
            # In order, so that the schema does not depend on which task finishes first.
            while turn < len(unread) and (name := unread[turn].name) in early:
                findings, tally = early.pop(name)
                wider = decoder.learn(findings, 0)
                tallies[name] = tally._replace(widens=wider is not decoder)
                notes[f"read {name}"] = tallies[name]
                decoder, turn = wider, turn + 1

    whole = Inference(replace(source, decoder=decoder, claims=()), columns, exact=True)
    numbered, records = [], Counter[int]()
    for task in tasks:
        tally = tallies[task.name]
        numbered.append(replace(task, first_row=whole.records))
        records.update(dict(tally.records))
        whole.records += tally.rows
        whole.stream_bytes += tally.stream_bytes
        whole.batch_bytes += tally.batch_bytes
    check_claims(source, source.splits, records)
    return ScanPlan.of(whole), numbered


def _look(columns: Columns, plan: ScanPlan) -> tuple[Any, TaskCounts]:
    plan = replace(plan, source=plan.source.quietly())  # The pass that reads the rows reports any problems.
    found = infer(plan.source, columns, splits=plan.splits)
    decoder = found.source.decoder
    numbers_rows = plan.source.options.row_index_name is not None
    rows = plan.count() if numbers_rows and not decoder.one_row_per_record else found.records
    return decoder.findings, TaskCounts(rows, list(found.counts.items()), found.stream_bytes, found.batch_bytes)
