"""Rewriting one feature.

One label of each record is changed, and the files are written again under their names. The loop that everyone has reads
with TensorFlow's reader, parses and serializes with protobuf, and writes with TensorFlow's writer.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, ours, peer

# Each workload's label, and the floor.
LABELS = {"clicks": ("label", 20), "images": ("image/class/label", 2)}


def run(bench: Bench) -> Iterator[Figure]:
    for name, (label, floor) in LABELS.items():
        arguments = bench.workload(name), bench.scratch, label
        peers = {"protobuf and TensorFlow": peer("tensorflow_rewrite:relabel", *arguments)}
        yield from bench.speedup(f"rewrite one feature, {name}", ours("rewrite:relabel", *arguments), peers, floor)
