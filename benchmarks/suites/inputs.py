"""Python's data, CSV and JSON Lines.

The peer is the usual loop that builds or parses one Example at a time, with TensorFlow's writer and reader and Python's
csv and json. It is told the columns' types, which we infer. The dicts and the text are the first 40,000 rows of clicks.
The arrays are 100,000 rows of a label, a weight, 32 floats and an 8 by 8 image. Dicts and arrays are made before the
clock starts.
"""

import pickle
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tfr_arrow as tfr
from benchmarks.harness import Bench, Figure, duration, ours, peer

CLICKS, ARRAY_ROWS = 40_000, 100_000
# A figure's name, the contenders' function, its input, what it converts to, and the floor.
JOBS = [
    ("write_tfrecord from a generator of dicts", "write_dicts", "dicts.pickle", (), 3),
    ("write_tfrecord from a dict of arrays", "write_arrays", "arrays.pickle", (), 10),
    ("CSV to TFRecord", "convert", "clicks.csv", ("tfrecord",), 10),
    ("JSON Lines to TFRecord", "convert", "clicks.jsonl", ("tfrecord",), 10),
    ("TFRecord to CSV", "convert", "clicks.tfrecord", ("csv",), 10),
    ("TFRecord to JSON Lines", "convert", "clicks.tfrecord", ("jsonl",), 10),
]


def inputs(bench: Bench) -> Path:
    folder = bench.folder / "inputs"
    if not folder.exists():
        (draft := folder.with_suffix(".draft")).mkdir(exist_ok=True)
        table, draw = tfr.read_table(bench.workload("clicks"), n_rows=CLICKS), np.random.default_rng(0)
        tfr.write_tfrecord(table, draft / "clicks.tfrecord", plain=True, overwrite=True)
        for name in ("clicks.csv", "clicks.jsonl"):
            tfr.convert(draft / "clicks.tfrecord", draft / name, overwrite=True)
        rows = [{name: value for name, value in row.items() if value is not None} for row in table.to_pylist()]
        arrays = {
            "label": draw.integers(10, size=ARRAY_ROWS),
            "weight": draw.random(ARRAY_ROWS, np.float32),
            "features": draw.random((ARRAY_ROWS, 32), np.float32),
            "image": draw.integers(256, size=(ARRAY_ROWS, 8, 8), dtype=np.uint8),
        }
        (draft / "dicts.pickle").write_bytes(pickle.dumps(rows))
        (draft / "arrays.pickle").write_bytes(pickle.dumps(arrays))
        draft.rename(folder)
    return folder


def run(bench: Bench) -> Iterator[Figure]:
    for name, function, source, to, floor in JOBS:
        if bench.wants(name):
            arguments = str(inputs(bench) / source), bench.scratch, *to
            jobs = {
                "ours": ours(f"inputs:{function}", *arguments),
                "protobuf and TensorFlow": peer(f"tensorflow_inputs:{function}", *arguments),
            }
            own, other = (timings := bench.race(jobs, rounds=2, patience=2)).values()
            detail = ", ".join(f"{label} {duration(timing.seconds)}" for label, timing in timings.items())
            yield Figure(name, other.seconds / own.seconds, "x", detail, floor=floor)
