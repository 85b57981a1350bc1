"""Write docs/benchmarks.md from the saved figures."""

import importlib
import json
import platform
import re
import subprocess
import sys
from itertools import groupby
from pathlib import Path

from benchmarks.harness import ROOT, Figure
from tfr_arrow._threads.cores import usable_cores

FIRST_SUITES = ["reading", "writing", "training", "interfaces", "writers", "shapes", "startup"]
INTRODUCTION = """# Benchmarks

```sh
pip install -e ".[test,oracles,ray,spark]"
python -m benchmarks --report
```

That command writes the workloads (about 15 GB), sets up the peers in an environment of their own, measures all of this
page, in over an hour, and rewrites it. Name suites, or pass `--only TEXT`, to measure a part.

Each contender runs in a warm process of its own, on all cores, with the files in the page cache. They take turns.
A line that gives the range of its rounds is the median of their ratios, and in the others each one's best wall time
counts. Writers always write a new file. We wrote both the workloads and the peers' code, so read `benchmarks/` before
trusting a ratio. The machine is a shared virtual one, where single times swing by as much as a factor of two, so a
figure near its goal falls on either side of it from run to run.

The sections on interfaces, shapes, querying and payloads ran TensorFlow with `AUTOTUNE`, which can take up to twice as
long here as the fixed parallelism of the others. Their ratios to it may be that much too high.

In the grids, a cell under 2x is in bold. Where we miss a goal by more than the swing:

- **One-kilobyte jobs** take us 1 to 7 ms. TensorBoard's loader, and a bare write in place, take under one. We list the
  source, settle a schema and write under a hidden name, and Polars and DuckDB each add their own cost for a query.
- **5,000 small files** cost about 25 µs each to read. A third is system calls, and the rest is Python, which one thread
  runs at a time. That leaves most cells near 2x, and any further cost takes them under.
- **5,000 new files** take as long as the file system needs to create and rename them. The peer does not rename.
- **Clicks** take a third of their time to find each value's key, a fifth to check and place the values, and a quarter
  to read the file and check its CRCs. A query of two columns must still look at every key.
- **Images and embeddings** take a fifth of their time to read the file. Clearing new pages, the CRC and our one copy
  take a sixth each.
- **Lazy readers and training** first sample 64 MiB for the schema, which the peers are given. That is 15 to 30% of an
  epoch of these files. Training also copies each record once to shuffle it, or each image once into its batch.
- **Polars and DuckDB** convert text and lists as they take them in or hand them over, where the peer stops at tensors.
  For `count(*)`, DuckDB asks for the first column, just as a query of that column does.
- **Buckets** on loopback cost processor time, so on two cores fetching and decoding add up, where a network would
  overlap them.
- **DuckDB with a catalog** takes Arrow batches from us, and so cannot use its own Parquet reader.
- **ArrayRecord images** are bound by Google's reader, which one thread runs for each file.

| Workload | Records |
|---|---|
| rough_clicks | 185,000 of 900 B: 33 scalars in random order, some missing; negative and hashed ids, non-ASCII text |
| clicks | 250,000 of 730 B: 40 scalars in one order, some missing |
| tiny | 1,500,000 of 70 B: 3 scalars |
| rough_tokens | 80,000 of 1.2 KB: a list of 16 to 999 ids under 50,000 |
| tokens | 60,000 of 2 KB: 3 lists of 512 integers, mostly padding |
| embeddings | 80,000 of 3 KB: 768 floats |
| images | 4,000 of 110 KB |
| sequences | 40,000 SequenceExamples of 10 to 90 steps |
| sparse | 50,000, each with 30 of 5,000 features |
"""


def versions(python: str, packages: list[str]) -> str:
    code = f"from importlib.metadata import version; print(', '.join(p + ' ' + version(p) for p in {packages}))"
    return subprocess.run([python, "-c", code], check=True, capture_output=True, text=True).stdout.strip()


def machine(peer_python: str) -> str:
    cpus = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    ours = ["pyarrow", "numba", "polars", "duckdb", "datafusion", "ray", "mindspore"]
    return (
        f"Measured on {usable_cores()} cores of {model[1] if model else platform.machine()}, {platform.system()}, "
        f"Python {platform.python_version()}, with {versions(sys.executable, ours)}; "
        f"peers: {versions(peer_python, ['tensorflow', 'tfx-bsl', 'tensorboard', 'ptars'])}.\n"
    )


def amount(value: float, unit: str) -> str:
    number = (
        f"{value:,.0f}"
        if value >= 100
        else f"{value:.1f}"
        if value >= 10
        else f"{value:.2g}"
        if value < 1
        else f"{value:.2f}"
    )
    return number + ("" if unit == "x" else " ") + unit


def table(figures: list[Figure]) -> str:
    lines = ["| | Result | Goal | Times |", "|---|---|---|---|"]
    for figure in figures:
        goal = (
            f"≥ {figure.floor:g}"
            if figure.floor is not None
            else ""
            if figure.ceiling is None
            else f"≤ {figure.ceiling:g}"
        )
        verdict = "" if figure.met else ", **missed**"
        lines.append(f"| {figure.name} | {amount(figure.value, figure.unit)} | {goal}{verdict} | {figure.detail} |")
    return "\n".join(lines) + "\n"


def grids(figures: list[Figure]) -> list[str]:
    """A table for each run of rows that have the same columns."""
    rows: dict[str, dict[str, str]] = {}
    for figure in figures:
        ratio = amount(figure.value, figure.unit)
        rows.setdefault(figure.name, {})[figure.column] = f"{ratio if figure.met else f'**{ratio}**'} ({figure.detail})"
    tables = []
    for columns, run in groupby(rows.items(), lambda row: list(row[1])):
        lines = [["", *columns], ["---"] * (len(columns) + 1), *([name, *cells.values()] for name, cells in run)]
        tables.append("".join(f"| {' | '.join(line)} |\n" for line in lines))
    return tables


def section(heading: str, method: str, figures: list[Figure]) -> str:
    parts = [f"{heading}\n", method.strip() + "\n", *grids([figure for figure in figures if figure.column])]
    if lines := [figure for figure in figures if not figure.column]:
        parts.append(table(lines))
    return "\n".join(parts)


def write_report(folder: Path, names: list[str], peer_python: str) -> None:
    """A suite that has no saved figures keeps the section that it has."""
    page = ROOT / "docs" / "benchmarks.md"
    kept = {text.partition("\n")[0]: text.strip() + "\n" for text in re.split(r"(?m)^(?=## )", page.read_text("utf-8"))}
    suites = {path.stem: [Figure(**item) for item in json.loads(path.read_text())] for path in folder.glob("*.json")}
    parts = [INTRODUCTION, machine(peer_python)]
    for name in dict.fromkeys([*FIRST_SUITES, *names]):
        title, _, method = (importlib.import_module(f"benchmarks.suites.{name}").__doc__ or name).partition("\n")
        heading = f"## {title.rstrip('.')}"
        parts.append(section(heading, method, suites[name]) if name in suites else kept.get(heading, ""))
    page.write_text("\n".join(filter(None, parts)), encoding="utf-8")
