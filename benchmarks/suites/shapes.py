"""Other shapes.

A cell has our speed over the peer's, and our time. Reading is against TensorFlow, which is given the schema and only
parses to tensors; tfx-bsl is slower on all of these. The other peers are those of the sections on converting, training
and writing. For writing, tfx-bsl gets ragged sequences as flat lists, and each table in Arrow, also against Polars and
DuckDB; it writes one in 50 of the sparse rows, with its time scaled.
"""

from collections.abc import Iterator

from benchmarks.contenders.read import INTERFACES
from benchmarks.harness import Bench, Figure, ours, peer
from benchmarks.suites.training import CLICK_DEFAULTS
from benchmarks.tables import table_file

SHAPES = {
    "clicks": "regular clicks",
    "tokens": "padded tokens",
    "long_keys": "long keys with a shared prefix",
    "unpacked": "unpacked lists",
    "wide_integers": "negative and 64-bit integers",
    "non_ascii": "non-ASCII text",
    "short_strings": "lists of many short strings",
    "ragged_sequences": "ragged sequences",
    "sparse": "5,000 sparse features",
    "huge_records": "50 MB records",
}
WRITTEN_ONLY = {"doubles": "float64", "nested": "nested columns"}
# Where training differs from batches of 256 and a buffer of 10,000 rows: those two, and the defaults.
TRAINING = {
    "clicks": (256, 10_000, CLICK_DEFAULTS),
    "huge_records": (1, 2, None),
    "sparse": (256, 10_000, {f"feature_{n}": 0 for n in range(5000)}),
}


def run(bench: Bench) -> Iterator[Figure]:
    for workload, shape in SHAPES.items():
        if bench.wants(name := f"read {shape}"):
            path = bench.workload(workload)
            parsing = peer("tensorflow_read:parse", path)
            cells = {interface: (ours("read:through", interface, path), parsing) for interface in INTERFACES}
            cells["to Parquet"] = (
                ours("read:to_parquet", path, bench.scratch),
                peer("tensorflow_read:tfx_to_parquet", path, bench.scratch),
            )
            batch_size, buffer, defaults = TRAINING.get(workload, (256, 10_000, None))
            cells["training"] = (
                ours("training:shuffled_batches", path, batch_size, buffer, defaults),
                peer("tensorflow_training:shuffled_batches", path, batch_size, buffer),
            )
            yield from bench.row(name, cells)
    for workload, shape in (SHAPES | WRITTEN_ONLY).items():
        if bench.wants(name := f"write {shape}"):
            table, dest = table_file(bench, workload), bench.scratch / "out"
            rows, scale = (1000, 50) if workload == "sparse" else (None, 1)
            other = peer("tensorflow_write:tfx_write", table_file(bench, workload, rows), bench.scratch, {})
            sources = "Arrow", "Polars", "Dataset", "DuckDB"
            cells = {f"from {each}": (ours("write:write_from", each, table, 1, dest, {}), other) for each in sources}
            yield from bench.row(name, cells, scale)
