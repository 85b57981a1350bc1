"""ArrayRecord, against Google's reader and protobuf.

The files hold the records of the TFRecord workloads, one to a group and compressed with zstd, as TFDS writes them.
Google's reader has its default options, and protobuf turns each record into a dict of lists. Both keep their output.
"""

from collections.abc import Iterator

import tfr_arrow as tfr
from benchmarks.harness import Bench, Figure, ours


def run(bench: Bench) -> Iterator[Figure]:
    for kind in ("clicks", "tiny", "images"):
        name, path = f"read ArrayRecord, {kind}", bench.folder / f"{kind}.array_record"
        if bench.wants(name) and not path.exists():
            tfr.convert(bench.workload(kind), path)
        peers = {"array-record and protobuf": ours("array_record_io:read", str(path))}
        yield from bench.speedup(name, ours("read:read_table", str(path)), peers)
