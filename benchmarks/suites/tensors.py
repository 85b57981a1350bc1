"""Tensors whose shape varies, and one tensor a step.

We run `read_table` with `tensors=`. TensorFlow parses each record and then runs `decode_raw` or `parse_tensor`, in
parallel, either a record at a time or in batches, and the faster way counts. Each file has about 200 MB.
"""

from collections.abc import Iterator

from benchmarks import tensor_workloads, workloads
from benchmarks.harness import Bench, Contest, Figure, ours, peer

# Each figure's workload and type, and for TensorFlow the encoding, the last length and the records in a batch.
FIGURES = {
    "raw spectrograms": ("raw_spectrograms", "float32[-1,80]", "raw", 80, 16),
    "spectrograms as TensorProtos": ("proto_spectrograms", "float32[-1,80]", "proto", 80, 16),
    "raw particles": ("raw_particles", "float32[-1,3]", "raw", 3, 1024),
    "particles as TensorProtos": ("proto_particles", "float32[-1,3]", "proto", 3, 1024),
    "grids as TensorProtos": ("proto_grids", "float32[-1,-1,3]", "proto", 3, 64),
    "a tensor a step, as in YouTube-8M": ("video_steps", "uint8[-1,1024]", "steps", 1024, 16),
    "a tensor a step, as in AudioSet": ("sound_steps", "uint8[-1,128]", "steps", 128, 1024),
}


def contests(bench: Bench) -> Iterator[Contest]:
    for label, (workload, type_name, encoding, width, batch_size) in FIGURES.items():
        if bench.wants(name := f"{label}, {type_name}"):
            path = f"{workloads.ensure(bench.folder, workload, tensor_workloads.FOLDERS)}/data.tfrecord"
            peers = {
                "TensorFlow by record": peer("tensorflow_tensors:each_record", path, encoding, width),
                "TensorFlow in batches": peer("tensorflow_tensors:in_batches", path, encoding, width, batch_size),
            }
            yield Contest(name, ours("tensors:read", path, type_name), peers, 2)


def run(bench: Bench) -> Iterator[Figure]:
    yield from bench.median_speedups(contests(bench))
