"""Reading shapes that nothing was tuned to.

`read_table` against TensorFlow and tfx-bsl, used as under "Reading and converting".
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, ours, peer

SHAPES = {
    "long_keys": "long keys with a shared prefix",
    "unpacked": "unpacked lists",
    "wide_integers": "negative and 64-bit integers",
    "non_ascii": "non-ASCII text",
    "short_strings": "lists of many short strings",
    "ragged_sequences": "ragged sequences",
    "huge_records": "50 MB records",
}


def run(bench: Bench) -> Iterator[Figure]:
    for name, shape in SHAPES.items():
        path = bench.workload(name)
        peers = {"TensorFlow": peer("tensorflow_read:parse", path), "tfx-bsl": peer("tensorflow_read:tfx_read", path)}
        yield from bench.speedup(f"read_table, {shape}", ours("read:read_table", path), peers)
