"""TensorBoard logs, protobuf messages, tensors in bytes and TFDS folders.

Logs: we read a million scalars in ten runs. TensorBoard's loader (with TensorFlow's record reader) and tbparse read
20,000 of the same kind, and rates are compared. Messages: a million orders of about 120 bytes, with a nested customer
and one to four items. ptars reads no TFRecord, so TensorFlow frames batches for it; a second figure gives it the
payloads in Arrow arrays for free, while we still read the file. Tensors: TensorFlow runs `parse_example` and
`decode_raw` in parallel. TFDS: `read_table` of the folder against `read_table` of its shards by glob.
"""

from collections.abc import Iterator

from benchmarks import payload_workloads, workloads
from benchmarks.harness import Bench, Figure, ours, peer
from benchmarks.payload_workloads import FEW_SCALARS, SCALARS, TENSOR_SHAPE


def folder_of(bench: Bench, name: str) -> str:
    return str(workloads.ensure(bench.folder, name, payload_workloads.FOLDERS))


def scalars(bench: Bench, encoding: str, event_type: str) -> Iterator[Figure]:
    if not bench.wants(name := f"a million TensorBoard scalars, {encoding} values"):
        return
    few = folder_of(bench, f"few_{encoding}_scalars")
    jobs = {
        "ours": ours("read:read_table", folder_of(bench, f"{encoding}_scalars")),
        "TensorBoard": peer("payload_peers:tensorboard_loader", few),
        "tbparse": peer("payload_peers:tbparse", few, event_type),
    }
    timings = bench.race(jobs, rounds=2)
    rates = {label: (SCALARS if label == "ours" else FEW_SCALARS) / timing.seconds for label, timing in timings.items()}
    detail = ", ".join(f"{label} {rate:,.0f} a second" for label, rate in rates.items())
    yield Figure(name, rates.pop("ours") / max(rates.values()), "x", detail, floor=30)


def run(bench: Bench) -> Iterator[Figure]:
    yield from scalars(bench, "simple", "scalars")
    yield from scalars(bench, "tensor", "tensors")

    path = f"{folder_of(bench, 'orders')}/orders.tfrecord"
    for name, function, floor in [
        ("from the file", "ptars_from_file", 10),
        ("ptars from memory", "ptars_from_memory", 2),
    ]:
        peers = {"ptars": peer(f"payload_peers:{function}", path)}
        yield from bench.speedup(
            f"small nested messages, {name}", ours("read:through", "read_table", path, "orders"), peers, floor
        )

    path = f"{folder_of(bench, 'pileups')}/pileups.tfrecord"
    peers = {"TensorFlow": peer("payload_peers:tensorflow_pileups", path, TENSOR_SHAPE)}
    yield from bench.speedup("raw uint8 tensors", ours("read:through", "read_table", path, "pileups"), peers)

    for name in ("camera_episodes", "state_episodes"):
        folder = folder_of(bench, name)
        nested, flat = ours("read:read_table", folder), ours("read:read_table", f"{folder}/*.tfrecord-*")
        yield from bench.share(f"TFDS folder restored against its flat shards, {name}", nested, flat, 1.5)
