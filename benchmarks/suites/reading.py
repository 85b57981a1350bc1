"""Reading and converting.

We and the peers take turns for five rounds, and a figure is the median of the rounds' ratios to the fastest peer.
TensorFlow runs `parse_example` on batches, in parallel, and is given the schema, with fixed-length features wherever
they apply. Its parallelism is fixed at twice the cores, which is faster here than its own tuning.
tfx-bsl decodes batches that TensorFlow frames; to convert, it feeds pyarrow's Parquet writer.
tfrecord-lite, which checks no CRC, reads the images and the embeddings. Ours has default options and infers the schema.
Readers keep their output.

A group-by sums `label` for each value of a text column. It opens the source each time, with no catalog, while
TensorFlow only parses the two columns, given their types.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Contest, Figure, Job, ours, peer

# Each workload's floors for reading and for converting.
FLOORS = {
    "rough_clicks": (12, 10),
    "clicks": (15, 10),
    "tiny": (20, 10),
    "rough_tokens": (10, 5),
    "tokens": (8, 5),
    "embeddings": (6, 4),
    "images": (2, 2.5),
    "clicks.gz": (4, None),
    "sequences": (5, None),
    "unpacked": (5, None),
    "wide_integers": (5, None),
    "sparse": (10, None),
}
# A workload, the column to group by, and the engine.
GROUP_BYS = [
    ("rough_clicks", "country", "scan_tfrecord"),
    ("rough_clicks", "country", "DuckDB"),
    ("clicks", "C0", "DuckDB"),
]


def run(bench: Bench) -> Iterator[Figure]:
    yield from bench.median_speedups(contest for contest in _contests(bench) if bench.wants(contest.name))
    for name in ("clicks", "clicks_2gb", "tokens", "images"):
        if bench.wants(label := f"peak memory of convert, {name}"):
            paths = bench.workload(name), str(bench.scratch / "out.parquet")
            yield from bench.peak_memory(label, f"import tfr_arrow; tfr_arrow.convert(*{paths!r}, overwrite=True)", 500)


def _contests(bench: Bench) -> Iterator[Contest]:
    paths = {name: bench.workload(name) for name in FLOORS}
    for name, (floor, _) in FLOORS.items():
        yield Contest(f"read_table, {name}", ours("read:read_table", paths[name]), _readers(paths[name]), floor)
    for name, key, engine in GROUP_BYS:
        peers = {"TensorFlow": peer("tensorflow_read:parse", paths[name], [key, "label"])}
        job = ours("query:open_and_group_by", paths[name], engine, key)
        yield Contest(f"group-by through {engine} with opening, {name}", job, peers, 10)
    for name, (_, floor) in FLOORS.items():
        if floor:
            peers = {"tfx-bsl and pyarrow": peer("tensorflow_read:tfx_to_parquet", paths[name], bench.scratch)}
            job = ours("read:to_parquet", paths[name], bench.scratch)
            yield Contest(f"convert to Parquet, {name}", job, peers, floor)


def _readers(path: str) -> dict[str, Job]:
    """The peers that read a workload. tfrecord-lite keeps up only where records are large."""
    peers = {"TensorFlow": peer("tensorflow_read:parse", path), "tfx-bsl": peer("tensorflow_read:tfx_read", path)}
    if path.endswith(("images", "embeddings")):
        peers["tfrecord-lite"] = peer("tfrecord_lite_read:read", path)
    return peers
