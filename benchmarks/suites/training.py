"""Training batches: one shuffled epoch in batches of 256, with a shuffle buffer of 10,000 rows.

TensorFlow shuffles the serialised records, batches them, parses the batches in parallel and in any order, and
prefetches. It is given the schema and its pipeline is built beforehand, and its batches stay tensors. Ours infers the
schema and the arrays' forms within the time, and gives NumPy arrays, with strings as Python objects. On clicks, both
fill missing values with the same defaults. Images have a buffer of 1,000 rows, and TensorFlow reads only the first
fifth of tiny, with its time scaled to the whole.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, duration, ours, peer

BATCH_SIZE = 256
CLICK_DEFAULTS = {**{f"I{n}": float("nan") for n in range(13)}, **{f"C{n}": "" for n in range(26)}}
# Each workload's floor, shuffle buffer and defaults.
CASES = {
    "clicks": (5, 10_000, CLICK_DEFAULTS),
    "tokens": (3, 10_000, None),
    "clicks.gz": (2, 10_000, CLICK_DEFAULTS),
    "embeddings": (2, 10_000, None),
    "images": (2, 1_000, None),
}


def run(bench: Bench) -> Iterator[Figure]:
    for name, (floor, buffer, defaults) in CASES.items():
        label = f"training_batches, {name}"
        if bench.wants(label):
            arguments = bench.workload(name), BATCH_SIZE, buffer
            peers = {"tf.data": peer("tensorflow_training:shuffled_batches", *arguments)}
            yield from bench.speedup(label, ours("training:shuffled_batches", *arguments, defaults), peers, floor)

    if bench.wants(label := "training_batches, tiny"):
        arguments = bench.workload("tiny"), BATCH_SIZE, 10_000
        jobs = {
            "whole": ours("training:shuffled_batches", *arguments),
            "fifth": peer("tensorflow_training:shuffled_batches", *arguments, 300_000),
        }
        whole, fifth = (timing.seconds for timing in bench.race(jobs).values())
        yield Figure(label, 5 * fifth / whole, "x", f"ours {duration(whole)}, tf.data {duration(5 * fifth)}", floor=2)

    if bench.wants(label := "read_batches, one of 16 shards of clicks_2gb against the whole"):
        path = bench.workload("clicks_2gb")
        yield from bench.share(label, ours("training:read_shard", path, 2, 16), ours("training:read_shard", path, 0, 1))
