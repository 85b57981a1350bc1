"""The state of a training run, as plain JSON. This is a stored format, which docs/reference/training.md describes."""

import hashlib
import json
import pickle
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadKeywords, declared_in
from tfr_arrow._core.passes import look_at_each
from tfr_arrow._engines.numpy.queues import Cursor
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.journal import digest

FORMAT, VERSION = "tfr_arrow.training_state", 1
# The files' contents are recognised by this many bytes at each end of this many files.
END_BYTES, FILES_LOOKED_AT = 16 << 10, 32
# A longer value is stored as a digest.
LONGEST_TEXT = 40
DIGEST_MARK = "#"
RANK_TEXT = re.compile(r"\[[0-9]{1,18}, [1-9][0-9]{0,17}\]")

State = dict[str, Any]


def sealed(fields: Mapping[str, Any]) -> State:
    state = {"format": FORMAT, "version": VERSION, **fields}
    return state | {"check": digest(state)}


def verified(state: Any) -> State:
    """A copy of the state, once it is known to be exactly what `sealed` gave."""
    if not isinstance(state, Mapping) or not isinstance(name := state.get("format"), str) or name != FORMAT:
        raise ValueError("this is not a state of tfr_arrow's training batches; pass what their state_dict() returned")
    if isinstance(version := state.get("version"), int) and version > VERSION:
        raise ValueError(f"the state has version {version}, and this tfr_arrow reads up to {VERSION}; upgrade it")
    try:
        copy = json.loads(json.dumps(dict(state)))
    except (TypeError, ValueError, RecursionError):
        copy = {}
    if copy.pop("check", None) != digest(copy):
        raise damaged("it does not match its checksum")
    if not _is_well_formed(copy):
        raise damaged("its fields are not as state_dict() writes them")
    return copy


def damaged(reason: str) -> ValueError:
    return ValueError(f"the state is damaged: {reason}; load an earlier one")


def _is_well_formed(state: State) -> bool:
    """The checksum finds accidents. This finds the mistakes of a program that edited a state and made a new one."""
    match state:
        case {"job": dict(job), "part": str() | None, "by_rows": bool(), "seed": int(seed), "position": dict(position)}:
            numbers = [state.get("first_epoch"), state.get("batches")]
        case _:
            return False
    match position:
        case {"row": row} if job.get("shuffle"):
            numbers.append(row)
        case {"epoch": epoch, "window": window, "skip": skip, "cursors": list(cursors)} if not job.get("shuffle"):
            if not all(isinstance(cursor, list) and len(cursor) == len(Cursor._fields) for cursor in cursors):
                return False
            numbers += [epoch, window, skip, *(number for cursor in cursors for number in cursor)]
        case _:
            return False
    return (
        state.get("version") == VERSION
        and seed >= 0
        and all(isinstance(text, str) for text in job.values())
        and all(RANK_TEXT.fullmatch(job[name]) for name in ("shard", "worker") if name in job)
        and re.fullmatch("[1-9][0-9]{0,17}", job.get("batch_size", "")) is not None
        and all(type(number) is int and 0 <= number < 2**62 for number in numbers)
    )


def job_of(source: Source, arguments: Mapping[str, Any]) -> dict[str, str]:
    """A short text for each thing that decides the batches, under the name that users know it by.

    What is at its default is left out, so that an option added later does not make earlier states foreign. Folders and
    times are left out too, since a job may go on with a copy of its files on another machine.
    """
    values = {name: value for name, value in arguments.items() if value is not None and value is not False}
    for name, option in declared_in(ReadKeywords).items():
        if option.changes_rows and (value := getattr(source.options, name)) != option.default:
            values[name] = value
    if not isinstance(values.get("filter", ""), str):
        values["filter"] = pickle.dumps(values["filter"], 5)  # An expression's text leaves out long lists.
    files = source.files
    looked_at = [files[index] for index in sorted({n * len(files) // FILES_LOOKED_AT for n in range(FILES_LOOKED_AT)})]
    values |= {
        "the number of files": len(files),
        "the files' names": [[*file.partition.items(), file.path.rpartition("/")[2]] for file in files],
        "the files' sizes": [file.size for file in files],
        "the files' contents": look_at_each(_ends, looked_at, source.options),
    }
    return {name: short_text(value) for name, value in values.items()}


def short_text(value: Any) -> str:
    text = json.dumps(_plain(value), sort_keys=True)
    return text if len(text) <= LONGEST_TEXT else DIGEST_MARK + digest(text)


def refuse_differences(
    saved: Mapping[str, str], now: Mapping[str, str], advice: str = "", *, ignoring: Collection[str] = ()
) -> None:
    def difference(name: str) -> str:
        before, after = (job.get(name, "not given") for job in (saved, now))
        if before.startswith(DIGEST_MARK) or after.startswith(DIGEST_MARK):
            return f"{name} changed"
        return f"{name}: {before} then, {after} now"

    if names := [name for name in {**saved, **now} if saved.get(name) != now.get(name) and name not in ignoring]:
        advice = advice or "pass the same files and arguments as then, or start without the state"
        raise ValueError(f"the state is of another run ({'; '.join(map(difference, names))}); {advice}")


def _ends(file: DataFile) -> str:
    last = file.read(max(file.size - END_BYTES, END_BYTES), END_BYTES) if file.size > END_BYTES else b""
    return hashlib.sha256(file.read(0, END_BYTES) + last).hexdigest()


def _plain(value: Any) -> Any:
    """A value as JSON's types, spelt the same in every process."""
    if isinstance(value, pa.Schema):
        return [[field.name, str(field.type)] for field in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return list(map(_plain, value))
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else str(value)
