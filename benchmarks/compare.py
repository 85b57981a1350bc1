"""Time this checkout against another one, side by side: python -m benchmarks.compare OTHER_CHECKOUT"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROOT, Bench, Job, duration, ours
from benchmarks.suites import reading, writing
from benchmarks.tables import table_file


def jobs(bench: Bench) -> Iterator[tuple[str, Job]]:
    for name, (_, converts) in reading.FLOORS.items():
        yield f"read_table, {name}", ours("read:read_table", bench.workload(name))
        if converts:
            yield f"convert to Parquet, {name}", ours("read:to_parquet", bench.workload(name), bench.scratch)
    clicks = bench.workload("clicks")
    yield "scan_tfrecord, 2 click columns", ours("read:scan_polars", clicks, ["label", "C3"])
    for name in ("read_table", "scan_tfrecord"):
        yield f"{name}, 5,000 files", ours("read:through", name, bench.workload("small_files"))
    arrangements = {"": {}, ", shuffled": {"shuffle": 1}, ", partitioned": {"partition_by": "label"}}
    for name in writing.FLOORS:
        for label, options in [*arrangements.items()][: 3 if name == "clicks" else 2]:
            yield (
                f"write_tfrecord{label}, {name}",
                ours("write:write_tfrecord", table_file(bench, name), bench.scratch, options),
            )
    table = table_file(bench, "clicks")
    yield (
        "write_tfrecord with gzip, clicks",
        ours("write:write_tfrecord", table, bench.scratch, {"compression": "gzip"}),
    )
    for label, options in {**arrangements, ", 4 shards": {"shards": 4}}.items():
        for source, to in ((clicks, "parquet"), (clicks, "tfrecord"), (table, "tfrecord")):
            name = f"convert{label}, {'clicks' if source == clicks else 'clicks as IPC'} to {to}"
            yield name, ours("write:convert", source, f"{bench.scratch}/out.{to}", options)
    tokens = table_file(bench, "tokens")
    yield (
        "write_mindrecord, tokens",
        ours("write:write_from", "Arrow", tokens, 1, f"{bench.scratch}/out.mindrecord", {}),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", default="", help="time only the jobs whose names hold this text")
    parser.add_argument("--data", type=Path, default=ROOT / "benchmarks" / "data", help="where workloads are kept")
    arguments = parser.parse_args()
    bench, ratios = Bench(arguments.data.absolute(), sys.executable, arguments.only), []
    bench.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        # Only the package comes from the other checkout. The jobs are this one's.
        Path(folder, "tfr_arrow").symlink_to(arguments.other.absolute() / "tfr_arrow")
        for name, job in jobs(bench):
            if bench.wants(name):
                own, other = bench.race({"this": job, "other": job._replace(package=folder)}).values()
                ratios.append(own.seconds / other.seconds)
                print(
                    f"{name}: {ratios[-1]:.2f} ({duration(own.seconds)} against {duration(other.seconds)})", flush=True
                )
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f} of the other checkout's time")


if __name__ == "__main__":
    main()
