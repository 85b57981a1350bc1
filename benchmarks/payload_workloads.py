"""Benchmark files whose records are not flat Examples. They are encoded by hand, or by the protobuf library."""

import random
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.shop import order_class
from benchmarks.workloads import bytes_list, features, framed, int_list, nested, varint

PILEUP_SHAPE = (100, 221, 7)


def _write(path: Path, payloads: Iterable[bytes], times: int = 1) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(map(framed, payloads)) * times)


def _orders(count: int) -> Iterable[bytes]:
    draw, order = random.Random(0), order_class()

    def one(number: int) -> bytes:
        home = {"latitude": draw.uniform(-90, 90), "longitude": draw.uniform(-180, 180)}
        items = [
            {"code": f"sku-{draw.randrange(10**5)}", "count": draw.randint(1, 9), "price": draw.random()}
            for _ in range(draw.randint(1, 4))
        ]
        return order(
            id=10**9 + number,
            state=draw.randrange(3),
            customer={"id": draw.randrange(10**6), "name": f"customer {draw.randrange(10**6)}", "home": home},
            items=items,
            coupons=[draw.randrange(1000) for _ in range(draw.randrange(4))],
            gift=draw.random() < 0.1,
        ).SerializeToString()

    return map(one, range(count))


def orders(path: Path) -> None:
    _write(path, _orders(50_000), 20)


def log(runs: int, scalars: int, folder: Path) -> None:
    """A TensorBoard log whose runs have ten tags each."""
    draw = random.Random(0)

    def scalar(number: int) -> bytes:
        value = nested(1, b"train/metric_%d" % (number % 10)) + b"\x15" + struct.pack("<f", draw.random())
        step = b"\x10" + varint(number // 10 + 1)
        return b"\x09" + struct.pack("<d", 1.7e9 + number) + step + nested(5, nested(1, value))

    start = b"\x09" + struct.pack("<d", 1.7e9) + nested(3, b"brain.Event:2")
    events = [start, *map(scalar, range(scalars // runs))]
    for run in range(runs):
        _write(folder / f"run_{run}" / "events.out.tfevents.1700000000.host", events)


def pileups(path: Path) -> None:
    """Raw uint8 tensors of one shape, as DeepVariant stores them."""
    draw = np.random.default_rng(0)
    rows = ({"image": bytes_list([draw.bytes(np.prod(PILEUP_SHAPE))]), "label": int_list([n % 3])} for n in range(50))
    _write(path, map(features, rows), 20)


def spectrograms(path: Path) -> None:
    """A TensorProto of 100 to 1,000 rows of 80 floats in each record."""
    draw = np.random.default_rng(0)

    def record(label: int) -> bytes:
        array = draw.random((draw.integers(100, 1001), 80), np.float32)
        shape = b"".join(nested(2, b"\x08" + varint(length)) for length in array.shape)
        tensor = b"\x08\x01" + nested(2, shape) + nested(4, array.tobytes())
        return features({"x": bytes_list([tensor]), "label": int_list([label])})

    _write(path, map(record, range(230)), 5)


def video_steps(path: Path) -> None:
    """SequenceExamples of 120 to 300 steps, each of 1,024 bytes."""
    draw = np.random.default_rng(0)

    def record(label: int) -> bytes:
        steps = b"".join(nested(1, bytes_list([draw.bytes(1024)])) for _ in range(draw.integers(120, 301)))
        return features({"label": int_list([label])}) + features({"x": steps}, section=2)

    _write(path, map(record, range(185)), 5)
