"""The size of Parquet.

The file that `convert` writes, against the smaller of those that pyarrow and Polars write of the same table with their
default options. Our time includes decoding the TFRecord file. The readings are a timestamp and a float.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import tfr_arrow as tfr
from benchmarks.harness import Bench, Figure, duration, ours
from benchmarks.workloads import ensure

WORKLOADS = [
    *("rough_clicks", "clicks", "rough_tokens", "tokens", "tiny", "embeddings", "images", "sequences", "sparse"),
    *("unpacked", "wide_integers", "non_ascii", "short_strings", "long_keys", "ragged_sequences", "huge_records"),
    "readings",
]


def _readings(path: Path) -> None:
    draw, rows = np.random.default_rng(0), 400_000
    times = pa.array(1_700_000_000_000 + 1000 * np.arange(rows), pa.timestamp("ms"))
    tfr.write_tfrecord(pa.table({"time": times, "value": draw.integers(400, size=rows) / 10}), path)


def _default_sizes(source: Path) -> dict[str, int]:
    """They are kept beside the workload, since they take long to find and do not vary."""
    kept = source.with_name(f"{source.name}-pyarrow-{pa.__version__}-polars-{pl.__version__}.json")
    if not kept.exists():
        table, by_pyarrow, by_polars = tfr.read_table(source), pa.MockOutputStream(), pa.MockOutputStream()
        pq.write_table(table, by_pyarrow)
        pl.DataFrame(table).write_parquet(by_polars)
        kept.write_text(json.dumps({"pyarrow": by_pyarrow.size(), "Polars": by_polars.size()}))
    return json.loads(kept.read_text())


def run(bench: Bench) -> Iterator[Figure]:
    sources = {
        name: ensure(bench.folder, workload, {"readings": _readings})
        for workload in WORKLOADS
        if bench.wants(name := f"Parquet size, {workload}")
    }
    jobs = {name: ours("read:to_parquet", source, bench.scratch) for name, source in sources.items()}
    for name, (seconds, size) in bench.race(jobs, rounds=1, shared=True).items():
        defaults = _default_sizes(sources[name])
        others = ", ".join(f"{peer} {other / 1e6:.1f} MB" for peer, other in defaults.items())
        detail = f"ours {size / 1e6:.1f} MB in {duration(seconds)}, {others}"
        yield Figure(name, size / min(defaults.values()), "of the size", detail, ceiling=1.15)
