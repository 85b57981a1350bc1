"""Benchmark files of tensors whose shape varies, and of one tensor a step. Each has about 200 MB."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.workloads import bytes_list, features, framed, int_list, nested, varint

DISTINCT_RECORDS, FILE_BYTES = 200, 200 << 20
# Each length's least and greatest value.
Ranges = Sequence[tuple[int, int]]


def _tensor_proto(array: np.ndarray) -> bytes:
    shape = b"".join(nested(2, b"\x08" + varint(length)) for length in array.shape)
    return b"\x08\x01" + nested(2, shape) + nested(4, array.tobytes())


def _tensor(ranges: Ranges, encode: Callable[[np.ndarray], bytes], draw: np.random.Generator) -> bytes:
    array = draw.random([draw.integers(least, most + 1) for least, most in ranges], np.float32)
    return features({"x": bytes_list([encode(array)]), "label": int_list([int(draw.integers(1000))])})


def _steps(least: int, most: int, size: int, draw: np.random.Generator) -> bytes:
    steps = b"".join(nested(1, bytes_list([draw.bytes(size)])) for _ in range(draw.integers(least, most + 1)))
    feature_lists = nested(2, nested(1, nested(1, b"x"), nested(2, steps)))
    return features({"label": int_list([int(draw.integers(1000))])}) + feature_lists


def _write(record: Callable[[np.random.Generator], bytes], folder: Path) -> None:
    draw = np.random.default_rng(0)
    block = b"".join(framed(record(draw)) for _ in range(DISTINCT_RECORDS))
    folder.mkdir(parents=True)
    (folder / "data.tfrecord").write_bytes(block * round(FILE_BYTES / len(block)))


_RECORDS = {
    "raw_spectrograms": partial(_tensor, [(100, 1000), (80, 80)], np.ndarray.tobytes),
    "proto_spectrograms": partial(_tensor, [(100, 1000), (80, 80)], _tensor_proto),
    "raw_particles": partial(_tensor, [(10, 200), (3, 3)], np.ndarray.tobytes),
    "proto_particles": partial(_tensor, [(10, 200), (3, 3)], _tensor_proto),
    "proto_grids": partial(_tensor, [(16, 64), (16, 64), (3, 3)], _tensor_proto),
    "video_steps": partial(_steps, 120, 300, 1024),
    "sound_steps": partial(_steps, 9, 10, 128),
}
FOLDERS: dict[str, Callable[[Path], None]] = {name: partial(_write, record) for name, record in _RECORDS.items()}
