"""Benchmark files whose records are not flat Examples. They are encoded by hand, or by the protobuf library."""

import json
import random
import struct
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from benchmarks.lidar import Frame, Matrix
from benchmarks.shop import order_class
from benchmarks.workloads import bytes_list, features, float_list, framed, int_list, nested, varint

SCALARS, FEW_SCALARS, ORDERS = 1_000_000, 20_000, 1_000_000
TENSOR_SHAPE = (100, 221, 7)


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


def orders(folder: Path) -> None:
    _write(folder / "orders.tfrecord", _orders(ORDERS // 20), 20)


def _orders_in_examples(pack: Callable[[bytes], bytes]) -> Callable[[Path], None]:
    def write(folder: Path) -> None:
        rows = ({"label": int_list([1]), "order": bytes_list([pack(order)])} for order in _orders(20_000))
        _write(folder / "orders.tfrecord", map(features, rows), 15)

    return write


def range_images(folder: Path) -> None:
    """Frames of five lasers, in Waymo's sizes. A third of the beams have no return, and the rest are quantised."""
    draw = np.random.default_rng(0)

    def laser(*shape: int) -> dict:
        ranges = np.cumsum(draw.integers(-3, 4, shape), axis=1) * 0.005 + [20, 0.5, 0.1, 0]
        ranges[np.repeat(draw.random((shape[0], shape[1] // 10)) < 1 / 3, 10, axis=1)] = -1
        matrix = Matrix(data=ranges.ravel().tolist(), dims=shape)
        return {"name": "laser", "range_image": zlib.compress(matrix.SerializeToString())}

    frames = (Frame(time=n, lasers=[laser(64, 2650, 4), *(laser(200, 600, 4) for _ in range(4))]) for n in range(4))
    _write(folder / "frames.tfrecord", (frame.SerializeToString() for frame in frames), 6)


def _sweep(runs: int, scalars: int) -> Callable[[Path], None]:
    """Each run logs ten hyperparameters, and then its scalars."""

    def write(folder: Path) -> None:
        draw, time = random.Random(0), b"\x09" + struct.pack("<d", 1.7e9)
        loss = nested(5, nested(1, nested(1, b"loss"), _simple_value(0.5)))
        losses = [time + b"\x10" + varint(step + 1) + loss for step in range(scalars)]
        for run in range(runs):
            values = {b"setting_%d" % n: b"\x11" + struct.pack("<d", draw.random()) for n in range(10)}
            start = nested(3, *(nested(1, nested(1, name), nested(2, value)) for name, value in values.items()))
            metadata = nested(9, nested(1, nested(1, b"hparams"), nested(2, start)))
            hparams = time + nested(5, nested(1, nested(1, b"_hparams_/session_start_info"), metadata))
            events = [time + nested(3, b"brain.Event:2"), hparams, *losses]
            _write(folder / f"run_{run}" / "events.out.tfevents.1700000000.host", events)

    return write


def _log(count: int, value: Callable[[float], bytes]) -> Callable[[Path], None]:
    """Ten runs of ten tags."""
    tags = [nested(1, f"train/metric_{number}".encode()) for number in range(10)]

    def write(folder: Path) -> None:
        draw = random.Random(0)
        start = b"\x09" + struct.pack("<d", 1.7e9) + nested(3, b"brain.Event:2")
        events = [
            b"\x09" + struct.pack("<d", 1.7e9 + n) + b"\x10" + varint(n // 10 + 1)
            + nested(5, nested(1, tags[n % 10], value(draw.random())))
            for n in range(count // 10)
        ]  # fmt: skip
        for run in range(10):
            _write(folder / f"run_{run}" / "events.out.tfevents.1700000000.host", [start, *events])

    return write


def _simple_value(number: float) -> bytes:
    return b"\x15" + struct.pack("<f", number)


def _tensor_value(number: float) -> bytes:
    tensor = nested(8, b"\x08\x01", nested(2), nested(4, struct.pack("<f", number)))
    return tensor + nested(9, nested(1, nested(1, b"scalars")))


def pileups(folder: Path) -> None:
    """Raw uint8 tensors, as DeepVariant stores them."""
    draw = np.random.default_rng(0)
    rows = ({"image": bytes_list([draw.bytes(np.prod(TENSOR_SHAPE))]), "label": int_list([n % 3])} for n in range(50))
    _write(folder / "pileups.tfrecord", map(features, rows), 20)


def _described(kind: str, **content: object) -> dict:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **content}


def _tensor(dtype: str, *shape: int) -> dict:
    return _described("tensor_feature.Tensor", tensor={"shape": {"dimensions": shape}, "dtype": dtype})


def _named(**children: dict) -> dict:
    return _described("features_dict.FeaturesDict", featuresDict={"features": children})


def _episodes(count: int, image_bytes: int) -> Callable[[Path], None]:
    """Robot episodes of 20 to 60 steps, in four shards."""

    def write(folder: Path) -> None:
        draw = np.random.default_rng(0)

        def episode(number: int) -> bytes:
            steps = int(draw.integers(20, 61))
            return features(
                {
                    "episode_metadata/episode_id": int_list([number]),
                    "episode_metadata/file_path": bytes_list([b"episodes/%d.npy" % number]),
                    "steps/action": float_list(draw.random(7 * steps)),
                    "steps/instruction": bytes_list([b"put the spoon in the pot"] * steps),
                    "steps/is_first": int_list([1] + [0] * (steps - 1)),
                    "steps/is_last": int_list([0] * (steps - 1) + [1]),
                    "steps/observation/image": bytes_list(draw.bytes(image_bytes) for _ in range(steps)),
                    "steps/observation/pose": float_list(draw.random(16 * steps)),
                    "steps/reward": float_list(draw.random(steps)),
                }
            )

        for shard in range(4):
            _write(folder / f"robot-train.tfrecord-{shard:05d}-of-00004", map(episode, range(50)), count // 200)
        text, flag = _described("text_feature.Text", text={}), _tensor("bool")
        seen = _named(image=_described("image_feature.Image", image={}), pose=_tensor("float32", 4, 4))
        step = _named(
            action=_tensor("float32", 7), instruction=text, is_first=flag, is_last=flag, observation=seen,
            reward=_tensor("float32"),
        )  # fmt: skip
        described = _named(
            episode_metadata=_named(episode_id=_tensor("int32"), file_path=text),
            steps=_described("dataset_feature.Dataset", sequence={"feature": step, "length": -1}),
        )
        (folder / "features.json").write_text(json.dumps(described))
        info = {"name": "robot", "splits": [{"name": "train", "shardLengths": [count // 4] * 4}]}
        (folder / "dataset_info.json").write_text(json.dumps(info))

    return write


def point_tracks(folder: Path) -> None:
    """A TFDS `Sequence(Tensor(shape=(None,)), length=8)`, and a field of shape (0,)."""
    draw = np.random.default_rng(0)
    rows = (
        {"none": float_list(np.zeros(0)), "track": float_list(draw.random(8 * int(draw.integers(1, 60))))}
        for _ in range(1000)
    )
    _write(folder / "tracks-train.tfrecord-00000-of-00001", map(features, rows), 100)
    track = _described("sequence_feature.Sequence", sequence={"feature": _tensor("float32", -1), "length": 8})
    (folder / "features.json").write_text(json.dumps(_named(none=_tensor("float32", 0), track=track)))
    info = {"name": "tracks", "splits": [{"name": "train", "shardLengths": [100_000]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))


FOLDERS: dict[str, Callable[[Path], None]] = {
    "orders": orders,
    "plain_orders_in_examples": _orders_in_examples(bytes),
    "zlib_orders_in_examples": _orders_in_examples(zlib.compress),
    "range_images": range_images,
    "long_runs": _sweep(100, 1000),
    "short_runs": _sweep(1000, 3),
    "point_tracks": point_tracks,
    "simple_scalars": _log(SCALARS, _simple_value),
    "few_simple_scalars": _log(FEW_SCALARS, _simple_value),
    "tensor_scalars": _log(SCALARS, _tensor_value),
    "few_tensor_scalars": _log(FEW_SCALARS, _tensor_value),
    "pileups": pileups,
    "camera_episodes": _episodes(1000, 4000),
    "state_episodes": _episodes(20_000, 16),
}
