"""Write docs/benchmarks.md from the figures. Each suite's docstring is the heading and the text of its section."""

import platform
import re
import subprocess
import sys
import textwrap
import tomllib
from collections.abc import Sequence
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import FEWEST_ROUNDS, ROOT, Figure
from tfr_arrow._threads.cores import usable_cores

# The checkout is what gets measured, and an installed copy may have another version.
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
INTRODUCTION = """# Benchmarks

Each row sets one of our jobs against another way to do it, which we call the peer. **Speed** is the peer's time divided
by ours, so 2x means that we take half as long. It is in bold where we are slower, and those rows are:

{losses}

## Method

{machine}

We and the peer take turns on all cores, in warm processes, with the files in the page cache. After a round that warms
up, each time is the median of {rounds} rounds, or of {fewest} for long jobs. Of several peers, the fastest
is shown. A † marks a slow peer that did a part of the work, with its time scaled to the whole. Unless a section says
otherwise, we use default options, check every CRC, and open the source and infer its schema within the time. The peers
are given the schema, and their pipelines are built beforehand. TensorFlow parses batches in parallel, with its
parallelism fixed at twice the cores.

The machine is a shared virtual one, where a single time can be off by a factor of two, so read a speed near 1x as a
tie. Jobs that fill much new memory vary the most: a bare write of the images' bytes takes from 0.1 to 1.3 s there.
The data is synthetic, and we wrote both it and the peers' code: read `benchmarks/` before you trust a ratio.

```sh
pip install -e ".[test,oracles,ray,spark]"
python -m benchmarks --report  # Makes about 12 GB of data, installs the peers, measures, and writes this page.
python -m benchmarks training  # Measures one section.
```

| Data | Records |
|---|---|
| clicks | 250,000 of 730 B: 40 scalars in one order, some missing. clicks.gz is the same in one gzip file |
| rough_clicks | 185,000 of 900 B: 33 scalars in random order, some missing; negative and hashed ids, non-ASCII text |
| tiny; sparse | 1,500,000 of 3 scalars; 50,000 that each have 30 of 5,000 features |
| tokens; rough_tokens | 60,000 of 3 padded lists of 512 integers; 80,000 of one list of 16 to 999 ids |
| embeddings; images | 80,000 of 768 floats; 4,000 of 110 KB, which nobody decodes |
| non_ascii; short_strings | 100,000 texts of 80 words; 60,000 lists of 50 to 300 words |
| sequences; ragged_sequences | SequenceExamples: 40,000 of 10 to 90 steps; 60,000 whose steps are lists of any length |
"""
PACKAGES = ["pyarrow", "numba", "polars", "duckdb", "ray", "pyspark", "mindspore", "grain"]
PEER_PACKAGES = ["tensorflow", "tfx-bsl", "nvidia-dali-cuda120", "tfrecord-lite", "tensorboard", "ptars"]
HEADER = ["Job", "tfr_arrow", "Peer", "Peer's time", "Speed"]


def is_loss(figure: Figure) -> bool:
    return figure.ratio is not None and round(figure.ratio, 2) < 1


def cells(figure: Figure) -> list[str]:
    speed = ""
    if (ratio := figure.ratio) is not None:
        speed = f"{ratio:,.{0 if ratio >= 10 else 1 if ratio >= 2 else 2}f}x"
    return [figure.name, figure.ours, figure.peer, figure.theirs, f"**{speed}**" if is_loss(figure) else speed]


def row(texts: Sequence[str]) -> str:
    return f"| {' | '.join(texts)} |"


def write_page(figures: dict[str, list[Figure]], rounds: int, peer_python: str) -> None:
    losses, sections = [], []
    for name, rows in figures.items():
        title, _, text = (suites.load(name).__doc__ or "").partition(".\n")
        sections.append(f"## {title}\n\n{text.strip()}\n\n{_table(rows)}\n")
        if lost := [figure.name for figure in rows if is_loss(figure)]:
            link = f"[{title}](#{title.lower().replace(' ', '-')})"
            losses.append(_wrapped(f"- {link}: {'; '.join(dict.fromkeys(lost))}.", "  "))
    introduction = INTRODUCTION.format(
        losses="\n".join(losses), machine=_machine(peer_python), rounds=rounds, fewest=min(rounds, FEWEST_ROUNDS)
    )
    (ROOT / "docs" / "benchmarks.md").write_text("\n".join([introduction, *sections]), encoding="utf-8")


def _table(figures: list[Figure]) -> str:
    width = len(HEADER) if any(figure.peer for figure in figures) else 2
    return "\n".join(row(texts[:width]) for texts in [HEADER, ["---"] * width, *map(cells, figures)])


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 120, subsequent_indent=indent, break_on_hyphens=False)


def _versions(python: str, packages: list[str]) -> str:
    code = f"from importlib.metadata import version; print(', '.join(p + ' ' + version(p) for p in {packages}))"
    return subprocess.run([python, "-c", code], check=True, capture_output=True, text=True).stdout.strip()


def _machine(peer_python: str) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return _wrapped(
        f"This is tfr_arrow {VERSION} on {usable_cores()} cores of "
        f"{model[1] if model else platform.machine()}, with Linux, Python {platform.python_version()}, "
        f"{_versions(sys.executable, PACKAGES)}, {_versions(peer_python, PEER_PACKAGES)}."
    )
