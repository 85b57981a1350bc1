"""Rows by number, against ArrayRecordDataSource and protobuf.

The sources are 2 GB in 16 shards, and are opened beforehand. The ArrayRecord files hold the same records, one to a
group and compressed with zstd, as TFDS writes them. Protobuf turns each into a dict of lists. The source of 100 million
rows has a catalog, and its loader worker is a new process that is sent the pickled sequence, as Grain's are.
"""

import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import tfr_arrow as tfr
from benchmarks import workloads
from benchmarks.harness import ENVIRONMENT, Bench, Figure, ours

SHARDS = [f"part-{number:05d}-of-00016" for number in range(16)]
SHARD_BYTES, MANY_ROWS = 125_000_000, 100_000_000
WORKER = """
import pickle, random, sys, tfr_arrow as tfr

def use(rows):
    for _ in range(100):
        indices = random.choices(range(len(rows)), k=256)
        rows.__getitems__(indices), rows.take(indices)
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

before = use(tfr.random_access(sys.argv[1]))
print(use(pickle.load(sys.stdin.buffer)) - before)
"""


def run(bench: Bench) -> Iterator[Figure]:
    for kind, take_floor in (("clicks", 10), ("images", 2)):
        for job, name, floor in (("one_row", "one random row", 1), ("take", "take of 256 random rows", take_floor)):
            if bench.wants(name := f"{name}, {kind}"):
                ours_at = _made(bench, f"{kind}_rows", partial(_write_shards, bench, kind))
                theirs_at = _made(bench, f"{kind}_rows.array_record", partial(_write_array_records, ours_at))
                peer = ours(f"random_rows:array_record_{job}", [str(theirs_at / shard) for shard in SHARDS], 256)
                yield from bench.speedup(
                    name, ours(f"random_rows:{job}", str(ours_at), 256), {"ArrayRecordDataSource": peer}, floor
                )
    if bench.wants(name := "100 million rows by number"):
        source, catalog = _made(bench, "many_rows", _write_many), bench.folder / "many_rows.catalog"
        tfr.write_catalog(source, catalog, columns=[])
        [timing] = bench.race({"ours": ours("random_rows:opening", str(source), str(catalog))}).values()
        yield Figure(f"{name}: opening", timing.seconds, "s", ceiling=1)
        rows = tfr.random_access(source, catalog=catalog)
        assert len(rows) == MANY_ROWS
        command = [sys.executable, "-c", WORKER, bench.workload("one_kilobyte")]
        done = subprocess.run(command, input=pickle.dumps(rows), env=ENVIRONMENT, check=True, stdout=subprocess.PIPE)
        yield Figure(f"{name}: more memory in a loader worker", int(done.stdout) * 1024 / 1e6, "MB", ceiling=100)


def _made(bench: Bench, name: str, write: Callable[[Path], None]) -> Path:
    return workloads.ensure(bench.folder, name, {name: write})


def _write_shards(bench: Bench, kind: str, folder: Path) -> None:
    source = bench.workload(kind)
    offsets = tfr.read_table(source, payload="raw", columns=["offset"])["offset"].to_numpy()
    with open(source, "rb") as file:
        content = file.read(offsets[offsets.searchsorted(SHARD_BYTES)])
    folder.mkdir()
    for shard in SHARDS:
        (folder / shard).write_bytes(content)


def _write_array_records(source: Path, folder: Path) -> None:
    tfr.convert(source / SHARDS[0], folder / SHARDS[0], to="array_record")
    for shard in SHARDS[1:]:
        shutil.copy(folder / SHARDS[0], folder / shard)


def _write_many(folder: Path) -> None:
    """The shards are links to one file, since only the number of rows matters here."""
    records = [workloads.framed(workloads.features({"id": workloads.int_list([number])})) for number in range(1000)]
    folder.mkdir()
    (folder / SHARDS[0]).write_bytes(b"".join(records) * (MANY_ROWS // len(SHARDS) // len(records)))
    for shard in SHARDS[1:]:
        os.link(folder / SHARDS[0], folder / shard)
