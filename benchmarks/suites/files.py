"""`pack` and `extract` of 20,000 pictures, of 5 to 45 KB, in 100 folders.

The loop is the usual one, over protobuf and TensorFlow's reader and writer. Making files is most of the work of
extracting, so each job should be twice as fast as the loop, or take at most 1.3 times as long as `shutil.copytree`
takes to copy the files' content. The floor is the easier of the two.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tfr_arrow as tfr
from benchmarks.harness import Bench, Figure, duration, ours, peer

PICTURES, FOLDERS = 20_000, 100


def run(bench: Bench) -> Iterator[Figure]:
    folder, packed = bench.folder / "pictures", bench.folder / "pictures.tfrecord"
    for job, source in (("pack", folder), ("extract", packed)):
        if not bench.wants(name := f"{job}, {PICTURES:,} pictures"):
            continue
        if not packed.exists():
            _make_pictures(folder)
            tfr.pack(folder, packed)
        jobs = {
            "ours": ours(f"files:{job}", source, bench.scratch),
            "the loop": peer(f"tensorflow_files:{job}", source, bench.scratch),
            "copying": ours("files:copy", folder, bench.scratch),
        }
        seconds = {label: timing.seconds for label, timing in bench.race(jobs, rounds=2).items()}
        detail = ", ".join(f"{label} {duration(each)}" for label, each in seconds.items())
        floor = min(2, round(seconds["the loop"] / (1.3 * seconds["copying"]), 2))
        yield Figure(name, seconds["the loop"] / seconds["ours"], "x", detail, floor=floor)


def _make_pictures(folder: Path) -> None:
    """Noise behind a JPEG's first bytes, since no contender decodes them."""
    draw = np.random.default_rng(0)
    for number in range(PICTURES):
        path = folder / f"class{number % FOLDERS}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\xff\xd8\xff\xe0" + draw.bytes(int(draw.integers(5_000, 45_000))))
