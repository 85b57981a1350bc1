"""Each kind of source in three sizes. An input is a folder, made from the records of one of the other workloads."""

import gzip
import json
import os
import shutil
import struct
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import tfr_arrow as tfr
from benchmarks import payload_workloads, workloads
from benchmarks.contenders import mindrecord_rows

SMALL, MANY, LARGE = SIZES = "1 KB", "5,000 files", "2 GB"
FILES, LARGE_BYTES = 5000, 2 * 10**9
# MindSpore takes at most 4,096 files.
PEER_MINDRECORD_FILES = 250


class Input(NamedTuple):
    """The peer reads `part`, which is one in `scale` of it."""

    path: str
    part: str
    scale: float


def sized(folder: Path, kind: str, size: str) -> Input:
    """`kind` is a workload's name, or "mindrecord"."""
    whole, part = (folder / side / size.replace(" ", "_") / kind for side in ("sized", "sized_parts"))
    if not whole.exists():
        draft = whole.with_name(f".{kind}")
        for path in (draft, part):
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir(parents=True)
        (_write_mindrecord if kind == "mindrecord" else _write_tfrecord)(folder, kind, size, draft, part)
        draft.rename(whole)
    return Input(str(whole), str(part), len(_data_files(whole)) / len(_data_files(part)))


def _data_files(folder: Path) -> list[Path]:
    paths = sorted(folder.rglob("*")) if folder.is_dir() else [folder]
    return [path for path in paths if path.is_file() and path.suffix not in (".json", ".db")]


def _records(path: Path) -> Iterator[bytes]:
    """Framed, and over and over."""
    while True:
        with open(path, "rb") as file:
            while header := file.read(12):
                yield header + file.read(struct.unpack_from("<Q", header)[0] + 4)


def _some(records: Iterator[bytes], most: int, enough_bytes: int) -> list[bytes]:
    taken, size = [], 0
    for record in islice(records, most):
        taken.append(record)
        if (size := size + len(record)) >= enough_bytes:
            break
    return taken


def _write_tfrecord(folder: Path, kind: str, size: str, whole: Path, part: Path) -> None:
    base = workloads.ensure(folder, kind.removesuffix(".gz"), payload_workloads.FOLDERS)
    records, is_log = _records(_data_files(base)[0]), kind.endswith("scalars")
    # Each part of the large input is a link to one file, of a size that the peer reads in about a second.
    part_bytes = 5 * 10**6 if is_log else 10**8
    count, most, enough = {SMALL: (1, 99, 700), MANY: (FILES, 10, 20_000), LARGE: (2, 10**9, part_bytes)}[size]
    total = LARGE_BYTES // part_bytes if size == LARGE else count
    names = [f"robot-train.tfrecord-{index:05d}-of-{total:05d}" for index in range(total)]
    names = [f"events.out.tfevents.{index}" for index in range(total)] if is_log else names
    lengths = []
    for index, name in enumerate(names):
        if index < count:
            lengths.append(len(taken := _some(records, most, enough)))
            content = b"".join(taken)
            (part / name).write_bytes(gzip.compress(content, 6) if kind.endswith(".gz") else content)
        os.link(part / names[index % count], whole / name)
    if (base / "features.json").exists():
        shutil.copy(base / "features.json", whole)
        split = {"name": "train", "shardLengths": lengths * (total // count)}
        (whole / "dataset_info.json").write_text(json.dumps({"name": "robot", "splits": [split]}))


def _write_mindrecord(folder: Path, kind: str, size: str, whole: Path, part: Path) -> None:
    count, rows, total = {SMALL: (1, 2, 1), MANY: (PEER_MINDRECORD_FILES, 10, FILES), LARGE: (1, 50_000, 100)}[size]
    table = mindrecord_rows.table_of("small", rows)
    pages = {} if size == LARGE else {"header_size": 16 << 10, "page_size": 32 << 10}
    for index in range(total):
        if index < count:
            tfr.write_mindrecord(table, part / f"{index}.mindrecord", **pages)
        os.link(part / f"{index % count}.mindrecord", whole / f"{index}.mindrecord")
