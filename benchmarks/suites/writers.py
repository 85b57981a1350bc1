"""Writing from each interface, small and large.

A cell has our speed over the peer's, and our time. Each of our inputs is in memory, in its engine's own form. The peer
always starts from the form that suits it best, as under "Writing a table" and "MindRecord", and writes in place.
For TFRecord the rows are clicks: two of them, 50,000 in 5,000 shards, or 2 GB. MindRecord has its small rows, and at
most 1,000 shards. Peers write a part of the larger inputs, with their time scaled to the whole. The command is
`convert` from Arrow IPC, as a whole process, so there the peer's start-up counts too.
"""

from collections.abc import Iterator

from benchmarks.contenders.mindrecord_rows import INDEXED
from benchmarks.contenders.write import INPUTS
from benchmarks.harness import COMMAND, Bench, Figure, Job, ours, peer
from benchmarks.tables import table_file

# For each size: our rows, how many times we write them, and our shards; then the peer's rows and shards.
SIZES = {
    "TFRecord": {
        "1 KB": (2, 1, None, 2, 1),
        "5,000 files": (50_000, 1, 5000, 50_000, 5000),
        "2 GB": (250_000, 11, None, 50_000, 1),
    },
    "MindRecord": {
        "1 KB": (2, 1, None, 2, 1),
        "1,000 files": (10_000, 1, 1000, 1000, 100),
        "2 GB": (100_000, 34, None, 10_000, 1),
    },
}
# For each output: its format, its workload and its name.
OUTPUTS = {
    "plain": ("TFRecord", "clicks", "out.tfrecord"),
    "gzip": ("TFRecord", "clicks", "out.tfrecord.gz"),
    "MindRecord": ("MindRecord", "mindrecord", "out.mindrecord"),
}


def peer_job(bench: Bench, output: str, rows: int, shards: int) -> Job:
    if output == "MindRecord":
        return ours("mindspore_io:write", "small", rows, bench.scratch / "out.mindrecord", rows, shards)
    options = {"shards": shards, "compression": "gzip" * (output == "gzip")}
    return peer("tensorflow_write:tfx_write", table_file(bench, "clicks", rows), bench.scratch, options)


def run(bench: Bench) -> Iterator[Figure]:
    for output, (container, workload, file_name) in OUTPUTS.items():
        dest, start_up = bench.scratch / file_name, None
        for size, (rows, times, shards, peer_rows, peer_shards) in SIZES[container].items():
            if not bench.wants(name := f"{output}, {size}"):
                continue
            start_up = start_up or bench.start_up(peer_job(bench, output, 2, 1))
            table, options, flags = table_file(bench, workload, rows), {}, []
            if shards:
                options, flags = {"shards": shards}, ["--shards", str(shards)]
            if output == "MindRecord":
                options["index_fields"] = INDEXED["small"]
                flags += ["--index-fields", ",".join(INDEXED["small"])]
            jobs = {source: ours("write:write_from", source, table, times, dest, options) for source in INPUTS}
            jobs[COMMAND] = ours("read:command", "convert", *[table] * times, dest, *flags)
            other = peer_job(bench, output, peer_rows, peer_shards)
            cells = {column: (job, other) for column, job in jobs.items()}
            yield from bench.row(name, cells, rows * times / peer_rows, start_up)
