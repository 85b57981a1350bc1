"""Reading and converting.

TensorFlow runs `parse_example` on batches, in parallel, and is given the schema, with fixed-length features wherever
they apply. tfx-bsl decodes batches that TensorFlow frames; to convert, it feeds pyarrow's Parquet writer.
tfrecord-lite, which checks no CRC, reads the images and the embeddings. Ours has default options and infers the schema.
Readers keep their output.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, Job, ours, peer

# Each workload's floors for reading and for converting.
FLOORS = {
    "rough_clicks": (12, 10),
    "clicks_shuffled_keys": (15, 10),
    "tiny": (20, 10),
    "rough_tokens": (10, 5),
    "embeddings": (6, 4),
    "images": (2, 2.5),
    "clicks.gz": (4, 6),
    "sequences": (5, None),
    "sparse": (10, None),
}


def readers(path: str) -> dict[str, Job]:
    """The peers that read a workload. tfrecord-lite keeps up only where records are large."""
    peers = {"TensorFlow": peer("tensorflow_read:parse", path), "tfx-bsl": peer("tensorflow_read:tfx_read", path)}
    if path.endswith(("images", "embeddings")):
        peers["tfrecord-lite"] = peer("tfrecord_lite_read:read", path)
    return peers


def run(bench: Bench) -> Iterator[Figure]:
    for name, (floor, _) in FLOORS.items():
        path = bench.workload(name)
        yield from bench.speedup(f"read_table, {name}", ours("read:read_table", path), readers(path), floor)

    for name, (_, floor) in FLOORS.items():
        if floor:
            path = bench.workload(name)
            peers = {"tfx-bsl and pyarrow": peer("tensorflow_read:tfx_to_parquet", path, bench.scratch)}
            yield from bench.speedup(
                f"convert to Parquet, {name}", ours("read:to_parquet", path, bench.scratch), peers, floor
            )

    clicks = bench.workload("clicks")
    two, forty = ours("read:scan_polars", clicks, ["label", "C3"]), ours("read:scan_polars", clicks)
    yield from bench.share("scan_tfrecord, 2 click columns against all 40", two, forty, 0.6)
    for name in ("clicks", "clicks_2gb", "tokens", "images"):
        paths = bench.workload(name), str(bench.scratch / "out.parquet")
        code = f"import tfr_arrow; tfr_arrow.convert(*{paths!r}, overwrite=True)"
        yield from bench.peak_memory(f"peak memory of convert, {name}", code, 500)
