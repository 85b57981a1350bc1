"""The catalog, against the same engine on a Parquet copy.

Each source is about 2 GB of records in 16 shards, which are hard links to one file, and every time includes opening it.
A query's limit is twice its time on Parquet, plus 5 ms. The bucket is a small server on loopback.
"""

import gzip
import os
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import tfr_arrow as tfr
from benchmarks import workloads
from benchmarks.harness import Bench, Figure, duration, ours
from benchmarks.slow_bucket import serving

SHARDS, SHARD_BYTES = 16, 125_000_000
# The column to group by, and the one to average, filter and sort by.
QUERIED = {"clicks": ("C1", "I0"), "gzip clicks": ("C1", "I0"), "images": ("image/class/label", "image/class/label")}
ONE_IN_A_HUNDRED = '"image/class/label" < 10'


def run(bench: Bench) -> Iterator[Figure]:
    for name, (key, value) in QUERIED.items():
        for engine in ("Polars", "DuckDB"):
            queries = {f"{query} on {name}, {engine}": query for query in ("group-by", "filtered count", "top 10")}
            if not (queries := {title: query for title, query in queries.items() if bench.wants(title)}):
                continue
            shards, catalog, copy = _prepared(bench, name)
            jobs = {}
            for title, query in queries.items():
                what = query, "image/filename" if key == value and query == "top 10" else key, value
                jobs[title] = ours("catalog:query", engine, shards, catalog, *what)
                jobs[f"{title}, Parquet"] = ours("catalog:query", engine, copy, None, *what)
            timings = bench.race(jobs, rounds=2, shared=True)
            for title in queries:
                own, other = timings[title].seconds, timings[f"{title}, Parquet"].seconds
                detail = f"{duration(own)} against {duration(other)}"
                yield Figure(title, own / (2 * other + 0.005), "of the limit", detail, ceiling=1)
    yield from _in_a_bucket(bench)
    yield from _filtered_images(bench)
    yield from _making(bench)
    clicks = bench.workload("clicks")
    jobs = {"looking": ours("catalog:labels", clicks, "auto"), "not looking": ours("catalog:labels", clicks, False)}
    yield from bench.share("a source with no catalog, against catalog=False", *jobs.values(), 1.05, shared=True)


def _prepared(bench: Bench, name: str) -> tuple[str, str, str]:
    """The shards, their catalog and a Parquet copy of the catalog's columns."""

    def write_shards(folder: Path) -> None:
        folder.mkdir()
        with open(bench.workload(name.removeprefix("gzip ")), "rb") as file:
            content, end = file.read(SHARD_BYTES + (1 << 20)), 0
        while end < SHARD_BYTES:
            end += 16 + int.from_bytes(content[end : end + 8], "little")
        paths = [folder / f"train-{number:05d}-of-{SHARDS:05d}" for number in range(SHARDS)]
        paths[0].write_bytes(gzip.compress(content[:end], 1) if name.startswith("gzip") else content[:end])
        for path in paths[1:]:
            os.link(paths[0], path)

    stem = f"catalog_{name.replace(' ', '_')}"
    shards = workloads.ensure(bench.folder, stem, {stem: write_shards})
    catalog, copy = bench.folder / f"{stem}.catalog", bench.folder / f"{stem}.parquet"
    columns = tfr.write_catalog(shards, catalog).columns
    if not copy.exists():
        tfr.convert(shards, copy, columns=columns, catalog=catalog)
    return str(shards), str(catalog), str(copy)


class _Counting(dict[str, bytes]):
    """The bucket's objects, with a count of how often they are listed, and how often one is asked for."""

    listings = lookups = 0

    def items(self):
        self.listings += 1
        return super().items()

    def __contains__(self, key):
        self.lookups += 1
        return super().__contains__(key)


def _in_a_bucket(bench: Bench) -> Iterator[Figure]:
    if not bench.wants(name := "a group-by on 1,024 shards in a bucket"):
        return
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
    shard = b"".join(map(workloads.framed, islice(workloads.clicks(), 20)))
    objects = _Counting({f"train/train-{number:05d}-of-01024": shard for number in range(1024)})
    catalog = bench.folder / "catalog_bucket.catalog"
    with serving(objects, 0) as port:
        source = f"s3://some:body@bucket/train/?region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{port}"
        tfr.write_catalog(source, catalog)
        objects.listings = objects.lookups = 0
        tfr.scan_tfrecord(source, catalog=catalog).group_by("C1").len().collect()
    shutil.rmtree(catalog)
    yield Figure(f"{name}: listings", objects.listings, "requests", ceiling=1)
    yield Figure(f"{name}: data files opened", objects.lookups, "requests", ceiling=0)


def _bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def _filtered_images(bench: Bench) -> Iterator[Figure]:
    if not bench.wants(name := "images where a filter keeps 1%"):
        return
    shards, catalog, _ = _prepared(bench, "images")
    jobs = {each: ours("catalog:filtered", shards, each, ONE_IN_A_HUNDRED) for each in (catalog, False)}
    own, other = (timing.seconds for timing in bench.race(jobs, rounds=2, shared=True).values())
    yield Figure(
        f"{name}, against no catalog", other / own, "x", f"{duration(own)} against {duration(other)}", floor=20
    )
    for _ in range(2):  # The first time also reads Python's modules.
        before = _bytes_read()
        tfr.read_table(shards, filter=ONE_IN_A_HUNDRED, catalog=catalog)
    yield Figure(f"{name}: bytes read", 100 * (_bytes_read() - before) / (SHARDS * SHARD_BYTES), "%", ceiling=3)


def _making(bench: Bench) -> Iterator[Figure]:
    for name in ("clicks", "images"):
        if not bench.wants(title := f"making the catalog of {name}"):
            continue
        shards, catalog, _ = _prepared(bench, name)
        made = tfr.write_catalog(shards, catalog)
        dest, copy = str(bench.scratch / "catalog"), str(bench.scratch / "copy.parquet")
        jobs = {
            "make": ours("catalog:make", shards, dest),
            "convert": ours("catalog:convert", shards, copy, made.columns),
        }
        own, other = (timing.seconds for timing in bench.race(jobs, rounds=2, shared=True).values())
        detail = f"{duration(own)} against {duration(other)}"
        yield Figure(f"{title}, against convert", own / other, "of the time", detail, ceiling=1.3)
        if name == "images":
            yield Figure(f"{title}: its size", 100 * made.bytes / (SHARDS * SHARD_BYTES), "% of the data", ceiling=1)
        shutil.rmtree(bench.scratch, ignore_errors=True)
        code = f"import tfr_arrow; tfr_arrow.write_catalog({shards!r}, {dest!r})"
        yield from bench.peak_memory(f"{title}: peak memory", code, 500)
