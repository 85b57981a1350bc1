"""Each kind of source through each interface, small and large.

A cell has our speed over the peer's, and our time, which includes opening the source and inferring its schema. All
columns are read and kept. The peers are used as in the other sections: TensorFlow, which only parses to tensors, and
for messages ptars, for logs TensorBoard's loader and for MindRecord `MindDataset`. "1 KB" is at least one record.
Each of the 5,000 files has ten records, or fewer if they pass 20 KB. The 2 GB are links to two files, which the peer
reads once, with its time scaled to the whole; so is MindSpore's for 250 of the 5,000 files. The command is `convert`
to Arrow IPC, as a whole process, so there the peer's start-up counts too.

The last grid has the other features, on clicks. Counting and verifying are against TensorFlow counting records,
`infer_schema` and `inspect` against tfx-bsl only decoding, and a copy against TensorFlow's reader feeding its writer.
"""

from collections.abc import Iterator

from benchmarks.contenders.read import INTERFACES
from benchmarks.harness import COMMAND, Bench, Figure, ours, peer
from benchmarks.payload_workloads import TENSOR_SHAPE
from benchmarks.sizes import SIZES, SMALL, sized
from benchmarks.suites.training import BATCH_SIZE, CLICK_DEFAULTS

# For each kind: its workload, and the peer's job given its input.
KINDS = {
    "Examples": ("clicks", lambda path: peer("tensorflow_read:parse", path)),
    "gzip": ("clicks.gz", lambda path: peer("tensorflow_read:parse", path)),
    "SequenceExamples": ("sequences", lambda path: peer("tensorflow_read:parse", path)),
    "raw": ("clicks", lambda path: peer("tensorflow_read:raw", path)),
    "messages": ("orders", lambda path: peer("payload_peers:ptars_from_file", path)),
    "logs": ("simple_scalars", lambda path: peer("payload_peers:tensorboard_loader", path)),
    "tensors": ("pileups", lambda path: peer("payload_peers:tensorflow_pileups", path, TENSOR_SHAPE)),
    "TFDS": ("state_episodes", lambda path: peer("tensorflow_read:parse", path)),
    "MindRecord": ("mindrecord", lambda path: ours("mindspore_io:dataset", path, 1000)),
}


def kinds(bench: Bench) -> Iterator[Figure]:
    for label, (workload, peer_job) in KINDS.items():
        kind, start_up = "raw" if label == "raw" else workload, None
        for size in SIZES:
            if not bench.wants(name := f"{label}, {size}"):
                continue
            start_up = start_up or bench.start_up(peer_job(sized(bench.folder, workload, SMALL).part))
            path, part, scale = sized(bench.folder, workload, size)
            jobs = {interface: ours("read:through", interface, path, kind) for interface in INTERFACES}
            jobs[COMMAND] = ours("read:command_to_ipc", path, bench.scratch, kind)
            yield from bench.row(name, {column: (job, peer_job(part)) for column, job in jobs.items()}, scale, start_up)


def features(bench: Bench) -> Iterator[Figure]:
    for size in SIZES:
        if not bench.wants(name := f"features, {size}"):
            continue
        path, part, scale = sized(bench.folder, "clicks", size)
        counting, decoding = peer("tensorflow_read:count", part), peer("tensorflow_read:tfx_read", part)
        cells = {
            **{function: (ours("read:call", function, path), counting) for function in ("count", "verify")},
            **{function: (ours("read:call", function, path), decoding) for function in ("infer_schema", "inspect")},
            "to Parquet": (
                ours("read:to_parquet", path, bench.scratch),
                peer("tensorflow_read:tfx_to_parquet", part, bench.scratch),
            ),
            "copy": (
                ours("read:call", "convert", path, bench.scratch / "out.tfrecord"),
                peer("tensorflow_read:copy", part, bench.scratch),
            ),
            "training": (
                ours("training:shuffled_batches", path, BATCH_SIZE, 10_000, None if size == SMALL else CLICK_DEFAULTS),
                peer("tensorflow_training:shuffled_batches", part, BATCH_SIZE, 10_000),
            ),
        }
        yield from bench.row(name, cells, scale)


def run(bench: Bench) -> Iterator[Figure]:
    yield from kinds(bench)
    yield from features(bench)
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
