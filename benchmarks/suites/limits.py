"""What holds some cells under 2x.

Each line times, alone, a step that we must take and the peer does not, against the whole of our job. An engine's step
is to take a decoded table in, or to hand its own over as Arrow. A sample is the `infer_schema_bytes` that a lazy reader
must read before it can name its schema; TensorFlow is given that, and `schema=` spares us it too.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, Job, ours
from benchmarks.sizes import LARGE, sized
from benchmarks.tables import table_file


def steps(bench: Bench) -> Iterator[tuple[str, Job, Job]]:
    for engine, interface, workloads in [
        ("DuckDB", "DuckDB", ["short_strings", "unpacked", "wide_integers", "huge_records", "one_kilobyte"]),
        ("Polars", "scan_tfrecord", ["short_strings", "huge_records"]),
    ]:
        for name in workloads:
            path = bench.workload(name)
            jobs = ours("read:engine_alone", engine, path), ours("read:through", interface, path)
            yield f"{engine} taking {name} in", *jobs
    path = sized(bench.folder, "pileups", LARGE).path
    jobs = ours("read:engine_alone", "DuckDB", path, "pileups"), ours("read:through", "DuckDB", path, "pileups")
    yield "DuckDB taking 2 GB of tensors in", *jobs
    for name in ("unpacked", "wide_integers", "huge_records"):
        path = bench.workload(name)
        yield f"the sample of {name}", ours("read:call", "dataset", path), ours("read:through", "dataset", path)
    for step, function, name, column, batch_size, buffer in [
        ("making Python strings", "python_strings", "non_ascii", "text", 256, 10_000),
        ("making Python bytes", "python_strings", "huge_records", "volume", 1, 2),
        ("making an array for each step", "array_for_each_step", "ragged_sequences", "sentences", 256, 10_000),
    ]:
        path = bench.workload(name)
        training = ours("training:shuffled_batches", path, batch_size, buffer)
        yield f"{step}, training on {name}", ours(f"read:{function}", path, column), training
    path = bench.workload("wide_integers")
    training = ours("training:shuffled_batches", path, 256, 10_000)
    yield "the samples for training on wide_integers", ours("read:call", "training_batches", path, 256), training

    dest = bench.scratch / "out"
    for engine, workloads in [
        ("DuckDB", ["short_strings", "unpacked", "ragged_sequences"]),
        ("Polars", ["short_strings"]),
    ]:
        for name in workloads:
            table = table_file(bench, name)
            jobs = ours("write:export_alone", engine, table), ours("write:write_from", engine, table, 1, dest, {})
            yield f"{engine} handing {name} over", *jobs
    sharded = ours("write:write_from", "Arrow", table_file(bench, "clicks", 50_000), 1, dest, {"shards": 5000})
    yield "creating and renaming 5,000 files", ours("write:just_the_files", 5000, 7300, bench.scratch), sharded


def run(bench: Bench) -> Iterator[Figure]:
    for name, step, whole in steps(bench):
        yield from bench.share(name, step, whole, shared=True)
