"""Parts that tasks write apart from each other, on their way to the one process that publishes them."""

import posixpath
from collections.abc import Iterable, Sequence

from tfr_arrow._write.plan import Target
from tfr_arrow.errors import TFRecordError
from tfr_arrow._write.arranging import Part
from tfr_arrow._storage.outputs import OutputSet, WriteResult
from tfr_arrow._storage.resumable import FinishedPart, entries_by_name
from tfr_arrow._storage.stores import Store, join


def finished(store: Store, parts: Iterable[Part]) -> list[FinishedPart]:
    """What a task reports of the files that it has closed."""
    reports = []
    for part in parts:
        entry = store.entry(part.path)
        if entry is None or entry.size is None:
            raise _missing(store, part.path)
        reports.append(FinishedPart(part.folder, posixpath.basename(part.path), part.rows, entry.size))
    return reports


def publish_finished(target: Target, outputs: OutputSet, parts: Sequence[FinishedPart]) -> WriteResult:
    """Publish the parts that have rows or, for the schema's sake, else the first."""
    parts = [part for part in parts if part.rows] or parts[:1]
    entries = entries_by_name(outputs.store, outputs.folder)
    for part in parts:
        if not part.is_among(entries):
            raise _missing(outputs.store, join(outputs.folder, part.temporary))
    return target.publish(
        outputs, [Part(part.below, join(outputs.folder, part.temporary), part.rows) for part in parts]
    )


def _missing(store: Store, path: str) -> TFRecordError:
    reason = "a finished part is missing; all machines must share this folder, and only one job may write it at a time"
    return TFRecordError(reason, store.shown(path))
