"""Each interface, on small and large inputs.

All columns of a 1 KB file, of 5,000 files of ten clicks, and of 2 GB of clicks, against TensorFlow used as under
"Reading and converting". Opening the source and inferring its schema are included. The command, `tfr-arrow convert`
to Arrow IPC, is timed as a whole process, against a process that imports TensorFlow and only parses.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, duration, ours, peer

INPUTS = {"one_kilobyte": "1 KB", "small_files": "5,000 files", "clicks_2gb": "2 GB"}
INTERFACES = {
    "read_table": "read:read_table",
    "read_batches": "read:read_batches",
    "scan_tfrecord": "read:scan_polars",
    "dataset": "read:dataset_table",
    "DuckDB": "read:duckdb_table",
}


def run(bench: Bench) -> Iterator[Figure]:
    for workload, label in INPUTS.items():
        if not bench.wants(label):
            continue
        path = bench.workload(workload)
        jobs = {name: ours(function, path) for name, function in INTERFACES.items()}
        timings = bench.race({**jobs, "peer": peer("tensorflow_read:parse", path)})
        base = timings.pop("peer").seconds
        for name, (seconds, _) in timings.items():
            detail = f"ours {duration(seconds)}, TensorFlow {duration(base)}"
            yield Figure(f"{name}, {label}", base / seconds, "x", detail, floor=2)
        process = {"TensorFlow": peer("processes:tensorflow_parse", path)}
        yield from bench.speedup(f"the command, {label}", ours("processes:convert", path, bench.scratch), process)

    clicks, large = bench.workload("clicks"), bench.workload("clicks_2gb")
    streams = ours("read:stream", large), ours("read:stream", clicks)
    yield from bench.share("streaming 11 times the input", *streams, ceiling=13)
    for name, path in (("180 MB", clicks), ("2 GB", large)):
        code = f"import tfr_arrow\nfor batch in tfr_arrow.read_batches({path!r}): pass"
        yield from bench.peak_memory(f"peak memory of read_batches, {name}", code, 500)
    for name in ("clicks", "images"):
        path = bench.workload(name)
        jobs_to_compare = ours("read:read_table", path), ours("read:just_the_bytes", path)
        yield from bench.share(f"read_table against one thread just reading the bytes, {name}", *jobs_to_compare)
