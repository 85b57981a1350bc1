"""Writing.

`write_tfrecord` of data that is in memory. tfx-bsl's encoder feeds TensorFlow's writer. It always starts from Arrow
columns that were made flat lists beforehand. With gzip, each side has its default level, and the size is in brackets.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Contest, Figure, Job, ours, peer, size_written
from benchmarks.tables import table_file

TFX = "tfx-bsl and TensorFlow"


def run(bench: Bench) -> Iterator[Figure]:
    return bench.measure(contests(bench))


def contests(bench: Bench) -> Iterator[Contest]:
    for name in ("clicks", "tokens", "embeddings", "images"):
        yield Contest(f"{name} from Arrow", *against_tfx(bench, table_file(bench, name)))
    gzip = against_tfx(bench, table_file(bench, "clicks", 50_000), compression="gzip")
    yield Contest("50,000 clicks from Arrow, with gzip", *gzip, size_written)
    for name, held_as in (("short_strings", "Polars"), ("ragged_sequences", "DuckDB")):
        yield Contest(f"{name} from {held_as}", *against_tfx(bench, table_file(bench, name), held_as))

    out = bench.scratch / "out"
    job = ours("write:write_tfrecord", "dicts", table_file(bench, "clicks", 50_000), out, {})
    loop = peer("tensorflow_loops:from_dicts", table_file(bench, "clicks", 10_000), out, share=0.2)
    yield Contest("50,000 clicks from Python dicts", job, {"A loop": loop})


def against_tfx(bench: Bench, table: str, held_as: str = "Arrow", **options: object) -> tuple[Job, dict[str, Job]]:
    arguments = table, bench.scratch / "out", options
    return ours("write:write_tfrecord", held_as, *arguments), {TFX: peer("tensorflow_write:tfx_write", *arguments)}
