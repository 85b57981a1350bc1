"""One record at a time, and file care.

TensorFlow's classes are called directly, without their Python wrappers, in the same loop as ours; both check both CRCs.
Records are random hexadecimal text, and files are uncompressed unless said. With gzip, each side has its default level.
Skipping is timed on files in which every tenth record's header and first bytes are overwritten with noise, so that
nothing is left to tell where that record ends.
"""

import random
from collections.abc import Iterable, Iterator

from benchmarks.contenders.record_jobs import payloads
from benchmarks.harness import Bench, Figure, ours, peer
from benchmarks.workloads import framed

# Each record size, with its name, how many make a file, and the floor for iterating and writing.
SIZES = {100: ("100 B", 500_000, 2), 100_000: ("100 KB", 1_000, 1)}
RANDOM_READS = 500


def run(bench: Bench) -> Iterator[Figure]:
    def against_tensorflow(name: str, job: str, *arguments: object, floor: float) -> list[Figure]:
        peers = {"TensorFlow": peer(f"tensorflow_records:{job}", *arguments)}
        return bench.speedup(name, ours(f"records:{job}", *arguments), peers, floor)

    for size, (label, count, floor) in SIZES.items():
        path = _file(bench, f"records_of_{size}", map(framed, payloads(size, count)))
        yield from against_tensorflow(f"RecordIterator, {label}", "iterate", path, floor=floor)
        yield from against_tensorflow(f"RecordWriter, {label}", "write", bench.scratch, size, count, "", floor=floor)
        yield from against_tensorflow(
            f"RandomRecordReader, {label}", "read_at_random", path, size, RANDOM_READS, floor=50
        )
    yield from against_tensorflow("RecordWriter, 100 B, gzip", "write", bench.scratch, 100, 200_000, "GZIP", floor=2)

    for name in ("clicks", "images"):
        path = bench.workload(name)
        for job in ("records:verify", "read:count"):
            figure = f"{job.partition(':')[2]} against just reading the bytes, {name}"
            yield from bench.share(figure, ours(job, path), ours("read:just_the_bytes", path), 3)
    path = bench.workload("clicks.gz")
    name = "verify against just inflating, clicks.gz"
    yield from bench.share(name, ours("records:verify", path), ours("records:just_inflate", path))
    small, large = (ours("records:verify", _file(bench, f"damaged_{n}", _damaged(n))) for n in (10_000, 100_000))
    yield from bench.share("skipping ten times as much damage", large, small, 15)


def _damaged(count: int) -> Iterator[bytes]:
    draw = random.Random(0)
    for number, record in enumerate(map(framed, payloads(100, count))):
        yield record if number % 10 else draw.randbytes(20) + record[20:]


def _file(bench: Bench, name: str, records: Iterable[bytes]) -> str:
    path = bench.folder / name
    if not path.exists():
        draft = path.with_name(f".{name}.draft")
        draft.write_bytes(b"".join(records))
        draft.rename(path)
    return str(path)
