"""`inspect --html` against plain `inspect`, both as whole processes, and the size of the page.

The page may take 1.5 times as long as the table, plus a second, and must be under 5 MB. `photos` has 1,000 JPEGs of
1280 x 960 with boxes, `large_pictures` 40 PNGs of 2048 x 1024, and `sweep` is a log of 20 runs with 100 tags each.
"""

import io
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import payload_workloads, workloads
from benchmarks.harness import Bench, Figure, duration, ours
from benchmarks.workloads import bytes_list, features, float_list, framed, nested, varint

SOURCES = [
    "one_kilobyte",
    "clicks",
    "tokens",
    "sparse",
    "small_files",
    "photos",
    "large_pictures",
    "simple_scalars",
    "sweep",
]


def run(bench: Bench) -> Iterator[Figure]:
    page = bench.scratch / "report.html"
    writers = {**payload_workloads.FOLDERS, "photos": _photos, "large_pictures": _large_pictures, "sweep": _sweep}
    for source in filter(bench.wants, SOURCES):
        path = workloads.ensure(bench.folder, source, writers)
        jobs = {"plain": ours("inspecting:command", path), "page": ours("inspecting:command", path, "--html", page)}
        plain, with_page = bench.race(jobs, shared=True).values()
        detail = f"{duration(with_page.seconds)} against {duration(plain.seconds)}"
        allowed = 1.5 * plain.seconds + 1
        yield Figure(f"time with --html, {source}", with_page.seconds / allowed, "of the limit", detail, ceiling=1)
        yield Figure(f"size of the page, {source}", with_page.bytes_written / 1e6, "MB", ceiling=5)


def _pictures(size: tuple[int, int], file_format: str) -> list[bytes]:
    """Soft patches of colour with some grain, which compress about as well as photographs."""
    from PIL import Image

    draw, files = np.random.default_rng(0), []
    for _ in range(8):
        patches = Image.fromarray(draw.integers(0, 240, (24, 32, 3), np.uint8)).resize(size)
        Image.fromarray(patches + draw.integers(0, 12, (*size[::-1], 3), np.uint8)).save(
            file := io.BytesIO(), file_format
        )
        files.append(file.getvalue())
    return files


def _photos(path: Path) -> None:
    pictures = _pictures((1280, 960), "JPEG")
    sides = {"ymin": [0.1, 0.5], "xmin": [0.2, 0.4], "ymax": [0.4, 0.9], "xmax": [0.6, 0.8]}
    objects = {f"image/object/bbox/{side}": float_list(values) for side, values in sides.items()}
    objects["image/object/class/text"] = bytes_list([b"cat", b"dog"])
    rows = ({"image/encoded": bytes_list([pictures[row % 8]]), **objects} for row in range(1000))
    path.write_bytes(b"".join(framed(features(row)) for row in rows))


def _large_pictures(path: Path) -> None:
    pictures = _pictures((2048, 1024), "PNG")
    path.write_bytes(b"".join(framed(features({"image": bytes_list([picture])})) for picture in pictures * 5))


def _sweep(folder: Path) -> None:
    draw = np.random.default_rng(0)
    for number in range(20):
        events = [nested(3, b"brain.Event:2")]
        for step in range(500):
            values = enumerate(draw.random(100).tolist())
            tagged = (
                nested(1, nested(1, b"layer_%d" % tag), b"\x15" + struct.pack("<f", value)) for tag, value in values
            )
            events.append(b"\x10" + varint(step) + nested(5, *tagged))
        (folder / f"run_{number}").mkdir(parents=True)
        (folder / f"run_{number}" / "events.out.tfevents.1.host").write_bytes(b"".join(map(framed, events)))
