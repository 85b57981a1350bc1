"""Messages inside bytes, hyperparameters, and TFDS tensors of any length.

Orders: 300,000 Examples, each with a nested message of about 120 bytes in a feature. Range images: 24 frames with five
zlib matrices each, in Waymo's sizes. TensorFlow runs `decode_compressed` and `decode_proto` in parallel, and protobuf
parses in a Python loop. Hyperparameters: ten a run, against TensorBoard's lowest loader. TFDS: 100,000 records with a
`Sequence(Tensor(shape=(None,)), length=8)`, against `parse_example` in parallel.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, ours, peer
from benchmarks.suites.payloads import folder_of


def run(bench: Bench) -> Iterator[Figure]:
    def against_both(name: str, job: str, path: str, *arguments: object) -> list[Figure]:
        labels = "TensorFlow", "protobuf"
        peers = {label: peer(f"embedded_peers:{label.lower()}_{job}", path, *arguments) for label in labels}
        return bench.speedup(name, ours(f"embedded:{job}", path), peers)

    for packing in ("plain", "zlib"):
        path = f"{folder_of(bench, f'{packing}_orders_in_examples')}/orders.tfrecord"
        yield from against_both(f"small {packing} messages in a bytes feature", "orders", path, packing == "zlib")
    path = f"{folder_of(bench, 'range_images')}/frames.tfrecord"
    yield from against_both("zlib range images in a bytes field", "range_images", path)

    for name, runs in [("long_runs", "100 runs of 1,000 scalars"), ("short_runs", "1,000 runs of 3 scalars")]:
        folder = folder_of(bench, name)
        peers = {"TensorBoard": peer("embedded_peers:tensorboard_hparams", folder)}
        yield from bench.speedup(f"hyperparameters of {runs}", ours("embedded:hparams", folder), peers)

    folder = folder_of(bench, "point_tracks")
    peers = {"TensorFlow": peer("embedded_peers:tensorflow_tracks", f"{folder}/tracks-train.tfrecord-00000-of-00001")}
    yield from bench.speedup("TFDS sequences of tensors of any length", ours("read:read_table", folder), peers)
