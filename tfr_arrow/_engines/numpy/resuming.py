"""Save where a reader is, and work out where one goes on from saved states."""

import json
from collections.abc import Sequence
from typing import Any

from tfr_arrow._engines.numpy.epochs import Epochs
from tfr_arrow._engines.numpy.loader import ALONE, Loader, Seat, Start
from tfr_arrow._engines.numpy.queues import Cursor
from tfr_arrow._engines.numpy.state import State, damaged, refuse_differences, sealed, short_text, verified
from tfr_arrow._scan.dividing.selections import Selection


def state_of(loader: Loader, seat: Seat, start: Start) -> State:
    return sealed(start._asdict() | {"job": loader.job | _seat_texts(seat), "part": _part(loader, seat, start.by_rows)})


def _part(loader: Loader, seat: Seat, by_rows: bool) -> str | None:
    """A digest of the records that the reader has, which shows if the source is ever divided in another way."""
    return None if loader.request.shuffle else loader.share(seat, by_rows).digest


def restored(loader: Loader, seat: Seat, saved: Any) -> Start:
    """Where a reader goes on from its own state. In a global order, that may be the state of any shard."""
    state = verified(saved)
    if loader.request.shuffle and seat.worker == ALONE and state["job"].get("worker") is None:
        return redivided(loader, seat, [saved], 0)
    before, now = dict(state["job"]), loader.job | _seat_texts(seat)
    if loader.request.shuffle and "shard" in before and json.loads(before["shard"])[1] == seat.shard.total:
        before["shard"] = now["shard"]
    is_movable = loader.request.shuffle and before.get("shuffle") == now["shuffle"]
    advice = "to change the number of workers, give the loader's state to Batches.load_state_dict"
    has_moved = any(before.get(name) != now.get(name) for name in ("shard", "worker"))
    refuse_differences(before, now, advice if is_movable and has_moved else "")
    start = Start(*(state[name] for name in Start._fields))
    if state["part"] != _part(loader, seat, start.by_rows):
        raise ValueError("the state is of a run that divided the files in another way; start without the state")
    if not loader.request.shuffle and not _lies_in_share(loader, seat, start):
        raise damaged("its position is outside the reader's files or epochs")
    return start


def _lies_in_share(loader: Loader, seat: Seat, start: Start) -> bool:
    epochs, batches_left = loader.order(seat, start, None)
    assert isinstance(epochs, Epochs)
    mark = epochs.start
    if mark.epoch < start.first_epoch or (batches_left or 0) < 0:
        return False
    queues = epochs.queues(mark.epoch)

    def lies_in(cursor: Cursor, queue: Sequence[Selection]) -> bool:
        if cursor.selection >= len(queue):
            return cursor == Cursor(len(queue))
        return not cursor.start or cursor.start <= queue[cursor.selection].split.stop

    return not mark.cursors or (len(mark.cursors) == len(queues) and all(map(lies_in, mark.cursors, queues)))


def redivided(loader: Loader, seat: Seat, saved: Sequence[Any], later_steps: int) -> Start:
    """Where a reader of a global order goes on, from the states of all the workers that shared any one shard.

    Between them, they gave `later_steps` more batches after those states were taken.
    """
    states = list(map(verified, saved))
    first = min(states, key=lambda state: state["position"].get("row", 0))
    before, now = first["job"], loader.job | _seat_texts(seat)
    shards, workers = (json.loads(before.get(name, "[0, 1]"))[1] for name in ("shard", "worker"))
    # With another number of shards, a job may want another batch size, to keep the rows of a step the same.
    free = {"shard", "worker"} | ({"batch_size", "equal_shards"} if shards != seat.shard.total else set())
    refuse_differences(before, now, ignoring=free)
    if len(states) != workers or len({state["job"].get("worker") for state in states}) != workers:
        raise ValueError(f"the states of all {workers} loader workers are needed; pass the loader's whole state")
    for state in states:
        refuse_differences(state["job"], before, ignoring={"worker"})
    # The loader keeps this number beside our states, where no checksum covers it.
    if type(later_steps) is not int or not 0 <= later_steps < 2**40:
        raise damaged(f"it counts {later_steps!r} steps since its workers' states were taken")
    row = first["position"]["row"] + later_steps * shards * int(before["batch_size"])
    row += seat.worker.position * loader.steps(seat).rows
    return Start(first["seed"], first["first_epoch"], True, {"row": row}, first["batches"])


def _seat_texts(seat: Seat) -> dict[str, str]:
    texts = {
        name: short_text(rank) for name, rank in {"shard": seat.shard, "worker": seat.worker}.items() if rank != ALONE
    }
    return texts | ({"equal_shards": "true"} if seat.has_equal_shards else {})
