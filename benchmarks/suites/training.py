"""Training.

One epoch of `training_batches`, 256 rows at a time, with `ragged="offsets"` unless a row says "Python objects". The
shuffle buffer has 10,000 rows, or 1,000 images. tf.data shuffles records, batches them, parses in any order, and
prefetches. DALI's CPU reader has an index, and checks no CRC. Grain reads the same records from ArrayRecord, and parses
them with protobuf. To resume is to open the source, load a state from 90% of an epoch, and take a batch.
"""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import Bench, Contest, Figure, Job, local_peer, ours, peer
from benchmarks.tables import converted

BATCH_SIZE = 256
# tf.data fills missing values with the same defaults.
CLICK_DEFAULTS = {**{f"I{n}": float("nan") for n in range(13)}, **{f"C{n}": "" for n in range(26)}}
WORKLOADS = "clicks", "tokens", "non_ascii", "short_strings", "ragged_sequences", "embeddings", "images"
ORDERS = {"no shuffle": {}, "shuffle buffer": {"shuffle_buffer": 10_000}, "global shuffle": {"shuffle": "global"}}


def run(bench: Bench) -> Iterator[Figure]:
    return bench.measure(contests(bench))


def contests(bench: Bench) -> Iterator[Contest]:
    def against_tf_data(name: str, ragged: str) -> tuple[Job, dict[str, Job]]:
        buffer = 1_000 if name == "images" else 10_000
        theirs = peer("tensorflow_training:shuffled_batches", bench.workload(name), BATCH_SIZE, buffer)
        return _epoch(bench, name, buffer, ragged), {"tf.data": theirs}

    for name in WORKLOADS:
        yield Contest(name, *against_tf_data(name, "offsets"))

    # Our time includes starting up, and DALI's does not, so the length of the epoch matters.
    for name, title in (("images", "images"), ("images_2gb", "2 GB of images")):
        path = bench.workload(name)
        index = bench.made(f"{name}_dali_index", partial(_write_dali_index, path))
        dali = peer("dali_training:shuffled_images", path, index, BATCH_SIZE, 1_000)
        yield Contest(f"{title}, against DALI", _epoch(bench, name, 1_000), {"DALI": dali})

    for name in ("clicks", "ragged_sequences"):
        yield Contest(f"{name} as Python objects", *against_tf_data(name, "objects"))

    for name, share in (("clicks", 0.05), ("images", 1)):
        copy = converted(bench, name, "array_record")
        grain = local_peer("array_record_peers:grain_epoch", copy, BATCH_SIZE, share, share=share)
        yield Contest(f"{name}, global shuffle", _epoch(bench, name, None), {"Grain": grain})

    for order, options in ORDERS.items():
        job = ours("training:resume", bench.workload("clicks_2gb"), 4096, options)
        yield Contest(f"Resume in 2 GB of clicks, {order}", job, {})


def _epoch(bench: Bench, name: str, buffer: int | None, ragged: str = "offsets") -> Job:
    defaults = CLICK_DEFAULTS if name == "clicks" else None
    return ours("training:shuffled_batches", bench.workload(name), BATCH_SIZE, buffer, defaults, ragged)


def _write_dali_index(source: str, path: Path) -> None:
    """It is kept apart from the data, so that our reader does not find it."""
    sizes = list(map(len, workloads.framed_records(source)))
    path.write_text("".join(f"{end - size} {size}\n" for end, size in zip(accumulate(sizes), sizes, strict=True)))
