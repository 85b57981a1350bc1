"""Other formats and payloads.

Small MindRecord rows have ten indexed scalars and 128 integers, and large ones 100 KB of bytes. ArrayRecord files have
one record to a group, as TFDS writes them, and protobuf parses for Google's reader. ptars cannot read TFRecord, so it
is handed the messages in memory, while we read the file. Each file of tensors has about 200 MB.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tfr_arrow as tfr
from benchmarks import payload_workloads
from benchmarks.contenders.mindrecord_rows import INDEXED, table_of
from benchmarks.harness import Bench, Contest, Figure, Job, local_peer, ours, peer
from benchmarks.tables import converted

# For each kind of row: how many there are, MindSpore's share of them, and its rows in a batch and in a call to write.
MINDRECORD = {"small": (100_000, 0.1, 1000, 10_000), "large": (2000, 1, 0, 200)}
# Each figure's workload and type, and for TensorFlow how the tensors are stored.
TENSORS = {
    "Read TensorProtos of varying length": (payload_workloads.spectrograms, "float32[-1,80]", "proto"),
    "Read a tensor a step, as in YouTube-8M": (payload_workloads.video_steps, "uint8[-1,1024]", "steps"),
}


def run(bench: Bench) -> Iterator[Figure]:
    return bench.measure(contests(bench))


def contests(bench: Bench) -> Iterator[Contest]:
    yield from _mindrecord(bench)
    yield from _array_record(bench)

    log, few = (bench.made(f"log_of_{n}", partial(payload_workloads.log, 10, n)) for n in (1_000_000, 200_000))
    peers = {"TensorBoard's loader": peer("payload_peers:tensorboard_loader", few, share=0.2)}
    yield Contest("Read a million TensorBoard scalars", _read(log), peers)

    path = bench.made("orders.tfrecord", payload_workloads.orders)
    peers = {"ptars": peer("payload_peers:ptars_from_memory", path)}
    yield Contest("Read a million nested protobuf messages", ours("library:read_orders", path), peers)

    for name, (write, type_name, encoding) in TENSORS.items():
        path = bench.made(f"{write.__name__}.tfrecord", write)
        peers = {
            "TensorFlow, by record": peer("tensorflow_tensors:by_record", path, encoding),
            "TensorFlow, in batches": peer("tensorflow_tensors:in_batches", path, encoding),
        }
        yield Contest(name, _read(path, tensors={"x": type_name}), peers)


def _read(path: str, **options: object) -> Job:
    return ours("library:call", "read_table", [path], options)


def _mindrecord(bench: Bench) -> Iterator[Contest]:
    out = bench.scratch / "out.mindrecord"
    for kind, (rows, share, batch_size, rows_a_call) in MINDRECORD.items():
        whole, part = (
            bench.made(f"{kind}_{count}_mindrecord", partial(_write_mindrecord, kind, count)) + "/rows.mindrecord"
            for count in (rows, round(rows * share))
        )
        peers = {
            "MindSpore's FileReader": local_peer("mindspore_io:file_reader", part, share=share),
            "MindSpore's MindDataset": local_peer("mindspore_io:dataset", part, batch_size, share=share),
        }
        yield Contest(f"Read {rows:,} {kind} MindRecord rows", _read(whole), peers)
        writer = local_peer("mindspore_io:write", kind, round(rows * share), out, rows_a_call, share=share)
        job = ours("mindrecord_rows:write", kind, rows, out)
        yield Contest(f"Write {rows:,} {kind} MindRecord rows", job, {"MindSpore's FileWriter": writer})


def _write_mindrecord(kind: str, rows: int, folder: Path) -> None:
    """The file gets a folder, since its index is a second file that holds its name."""
    folder.mkdir()
    tfr.write_mindrecord(table_of(kind, rows), folder / "rows.mindrecord", index_fields=INDEXED[kind])


def _array_record(bench: Bench) -> Iterator[Contest]:
    for name, share in (("clicks", 0.04), ("images", 1)):
        theirs = local_peer("array_record_peers:read", converted(bench, name, "array_record", share), share=share)
        job = _read(converted(bench, name, "array_record"))
        yield Contest(f"Read {name} from ArrayRecord", job, {"Google's reader": theirs})
    theirs = local_peer("array_record_peers:take", converted(bench, "clicks", "array_record"), 256)
    job = ours("library:take", bench.workload("clicks"), 256)
    yield Contest("Take 256 random clicks from an open TFRecord file", job, {"ArrayRecordDataSource": theirs})
