"""Querying.

A group-by sums one column for each value of another. TensorFlow only parses the columns, and groups nothing. The 2 GB
are 16 links to one shard. Against Parquet, the same engine runs the same query on a copy that was made beforehand, as
the [catalog](reference/catalog.md) was.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tfr_arrow as tfr
from benchmarks import workloads
from benchmarks.harness import Bench, Contest, Figure, ours, peer
from benchmarks.payload_workloads import PILEUP_SHAPE, pileups

SHARDS, SHARD_BYTES = 16, 125_000_000


def run(bench: Bench) -> Iterator[Figure]:
    return bench.measure(contests(bench))


def contests(bench: Bench) -> Iterator[Contest]:
    path = bench.workload("rough_clicks")
    peers = {"TensorFlow": peer("tensorflow_read:parse", path, ["country", "label"])}
    for engine in ("Polars", "DuckDB"):
        yield Contest(f"{engine} group-by, rough_clicks", ours("query:group_by", engine, path, "country"), peers)

    path = bench.workload("short_strings")
    peers = {"TensorFlow": peer("tensorflow_read:parse", path)}
    for engine in ("Polars", "DuckDB"):
        yield Contest(f"{engine}, all of short_strings", ours("query:everything", engine, path, {}), peers)

    path = bench.made("pileups.tfrecord", pileups)
    job = ours("query:everything", "DuckDB", path, {"tensors": {"image": f"uint8{list(PILEUP_SHAPE)}"}})
    peers = {"TensorFlow": peer("tensorflow_tensors:of_one_shape", path, PILEUP_SHAPE)}
    yield Contest("DuckDB, all of 1,000 tensors of 150 KB", job, peers)

    shards, catalog = _with_catalog(bench, "clicks")
    copy = bench.made("catalog_clicks.parquet", partial(tfr.convert, shards, to="parquet"))
    for engine, used in (("Polars", False), ("Polars", catalog), ("DuckDB", catalog)):
        name = f"{engine} group-by, 2 GB of clicks, {'with a' if used else 'no'} catalog"
        peers = {f"{engine} on Parquet": ours("query:group_by_on_parquet", engine, copy, "C1")}
        yield Contest(name, ours("query:group_by", engine, shards, "C1", used), peers)

    shards, catalog = _with_catalog(bench, "images")
    job, without = (
        ours("library:call", "read_table", [shards], {"filter": '"image/class/label" < 10', "catalog": used})
        for used in (catalog, False)
    )
    yield Contest("Filter 1% of 2 GB of images, with a catalog", job, {"tfr_arrow, no catalog": without})


def _with_catalog(bench: Bench, name: str) -> tuple[str, str]:
    def write_shards(folder: Path) -> None:
        source = bench.workload(name)
        paths = [folder / f"train-{number:05d}-of-{SHARDS:05d}" for number in range(SHARDS)]
        folder.mkdir()
        workloads.write_part(source, SHARD_BYTES / os.path.getsize(source), 1, paths[0])
        for path in paths[1:]:
            os.link(paths[0], path)

    shards = bench.made(f"catalog_{name}", write_shards)
    tfr.write_catalog(shards, catalog := f"{shards}.catalog")
    return shards, catalog
