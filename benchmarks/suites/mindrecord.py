"""MindRecord, against MindSpore.

Small rows are 100,000 of ten scalars and 128 integers, with all ten scalars indexed; large rows are 2,000 of a label
and 100 KB of bytes. Page and header sizes are the defaults. MindSpore's readers have a worker for each core, and
`MindDataset` gives NumPy arrays without copying them, in batches of 1,000 small rows or one large row at a time.
Readers keep their output. Each writer starts from its own form in memory, an Arrow table or a list of dicts, and
writes the index too. MindSpore runs in our own environment, from the `oracles` extra.
"""

from collections.abc import Iterator

from benchmarks.contenders import mindrecord_rows
from benchmarks.harness import Bench, Figure, ours

# Each workload's rows, MindSpore's rows in a batch and in a call of its writer, and the floors to read and to write.
WORKLOADS = {"small": (100_000, 1000, 10_000, 50, 40), "large": (2000, 0, 200, 2, 2)}


def workload(bench: Bench, kind: str, rows: int) -> str:
    path = bench.folder / f"{kind}_{rows}.mindrecord"
    if not path.exists():
        mindrecord_rows.write(kind, rows, path)()
    return str(path)


def run(bench: Bench) -> Iterator[Figure]:
    for kind, (rows, batch_size, rows_a_call, read_floor, write_floor) in WORKLOADS.items():
        path, dest = workload(bench, kind, rows), bench.scratch / "out.mindrecord"
        readers = {
            "FileReader": ours("mindspore_io:file_reader", path),
            "MindDataset": ours("mindspore_io:dataset", path, batch_size),
        }
        yield from bench.speedup(f"read MindRecord, {kind} rows", ours("read:read_table", path), readers, read_floor)
        writers = {"FileWriter": ours("mindspore_io:write", kind, rows, dest, rows_a_call)}
        our_writer = ours("mindrecord_rows:write", kind, rows, dest)
        yield from bench.speedup(f"write MindRecord, {kind} rows", our_writer, writers, write_floor)
    sources, dest = [workload(bench, "large", WORKLOADS["large"][0])] * 5, str(bench.scratch / "copy.mindrecord")
    code = f"import tfr_arrow as tfr; tfr.write_mindrecord(tfr.read_batches({sources!r}), {dest!r}, overwrite=True)"
    yield from bench.peak_memory("peak memory of copying 1 GB of MindRecord", code, 500)
