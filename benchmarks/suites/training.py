"""Training batches: one shuffled epoch in batches of 256, with a shuffle buffer of 10,000 rows.

Ours opens the source and infers the schema and the arrays' forms within the time, checks every CRC, and gives NumPy
arrays, with `ragged="offsets"` unless a line says "objects". The peers are given the schema, and their pipelines are
built beforehand. TensorFlow shuffles the serialised records, batches them, parses the batches in parallel and in any
order, and prefetches. On clicks, both fill missing values with the same defaults. Images have a buffer of 1,000 rows.
DALI has an index, and checks no CRC. Grain reads the same records from ArrayRecord, one to a group. It reads a tenth of
clicks, and TensorFlow a fifth of tiny, with their times scaled to the whole.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import tfr_arrow as tfr
from benchmarks import workloads
from benchmarks.harness import Bench, Contest, Figure, Job, duration, ours, peer

BATCH_SIZE = 256
CLICK_DEFAULTS = {**{f"I{n}": float("nan") for n in range(13)}, **{f"C{n}": "" for n in range(26)}}
FLOORS = {"clicks": 8, "tokens": 5, "non_ascii": 3, "short_strings": 3, "ragged_sequences": 3}
FLOORS |= {"clicks.gz": 2, "embeddings": 2, "images": 2}
# For each workload: the floor, its rows, and the share of them that Grain reads.
GLOBAL = {"images": (2, 4_000, 1), "clicks": (10, 250_000, 0.1)}
ORDERS = {"no shuffle": {}, "a shuffle buffer": {"shuffle_buffer": 10_000}, "a global shuffle": {"shuffle": "global"}}


def run(bench: Bench) -> Iterator[Figure]:
    yield from bench.median_speedups(_contests(bench), rounds=3)

    for name, (floor, rows, share) in GLOBAL.items():
        if bench.wants(label := f"training_batches, global shuffle, {name}"):
            copy = f"{name}_single.array_record"
            write = partial(tfr.convert, bench.workload(name), to="array_record")
            path = str(workloads.ensure(bench.folder, copy, {copy: write}))
            grain = ours("grain_training:shuffled_rows", path, BATCH_SIZE, int(rows * share))
            yield _scaled(bench, label, _ours(bench, name, None), "Grain", grain, share, floor)

    if bench.wants(label := "training_batches, tiny"):
        theirs = peer("tensorflow_training:shuffled_batches", bench.workload("tiny"), BATCH_SIZE, 10_000, 300_000)
        yield _scaled(bench, label, _ours(bench, "tiny", 10_000), "tf.data", theirs, 0.2, 2)

    for order, options in ORDERS.items():
        if bench.wants(label := f"resuming at 90% of clicks_2gb, with {order}"):
            job = ours("training:resume", bench.workload("clicks_2gb"), 4096, options)
            yield Figure(label, bench.race({"ours": job}, rounds=2)["ours"].seconds, "s", ceiling=1)

    if bench.wants(label := "read_batches, one of 16 shards of clicks_2gb against the whole"):
        path = bench.workload("clicks_2gb")
        yield from bench.share(label, ours("training:read_shard", path, 2, 16), ours("training:read_shard", path, 0, 1))


def _contests(bench: Bench) -> Iterator[Contest]:
    if bench.wants(label := "training_batches, images, against DALI"):
        path = bench.workload("images")
        index = workloads.ensure(bench.folder, "images_dali_index", {"images_dali_index": partial(_write_index, path)})
        dali = peer("dali_training:shuffled_images", path, str(index), BATCH_SIZE, 1_000)
        yield Contest(label, _ours(bench, "images", 1_000), {"DALI": dali}, 1)
    cases = [*((name, "offsets", floor) for name, floor in FLOORS.items()), ("clicks", "objects", 5)]
    for name, ragged, floor in cases:
        if bench.wants(label := f"training_batches, {name}{', as objects' * (ragged == 'objects')}"):
            buffer = 1_000 if name == "images" else 10_000
            theirs = peer("tensorflow_training:shuffled_batches", bench.workload(name), BATCH_SIZE, buffer)
            yield Contest(label, _ours(bench, name, buffer, ragged), {"tf.data": theirs}, floor)


def _ours(bench: Bench, name: str, buffer: int | None, ragged: str = "offsets") -> Job:
    defaults = CLICK_DEFAULTS if name.startswith("clicks") else None
    return ours("training:shuffled_batches", bench.workload(name), BATCH_SIZE, buffer, defaults, ragged)


def _scaled(bench: Bench, label: str, job: Job, peer_name: str, theirs: Job, share: float, floor: float) -> Figure:
    own, other = (timing.seconds for timing in bench.race({"ours": job, "theirs": theirs}, rounds=2).values())
    detail = f"ours {duration(own)}, {peer_name} {duration(other / share)}"
    return Figure(label, other / share / own, "x", detail, floor=floor)


def _write_index(source: str, path: Path) -> None:
    """It is kept apart from the data, so that our reader does not find it."""
    offsets = tfr.read_table(source, payload="raw", columns=["offset"])["offset"].to_pylist()
    bounds = pairwise([*offsets, Path(source).stat().st_size])
    path.write_text("".join(f"{start} {end - start}\n" for start, end in bounds))
