"""Time this checkout against another one, side by side: python -m benchmarks.compare OTHER_CHECKOUT"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import report, suites
from benchmarks.harness import ROOT, Bench, Process

SUITES = ["reading", "querying", "converting", "writing", "training", "formats", "small_jobs"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("suites", nargs="*", default=SUITES, help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--only", default="", help="time only the jobs whose names hold this text")
    parser.add_argument("--data", type=Path, default=ROOT / "benchmarks" / "data", help="where workloads are kept")
    arguments = parser.parse_args()
    folder, ratios = arguments.data.absolute(), []
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        # Only the package comes from the other checkout. The jobs are this one's.
        Path(temporary, "tfr_arrow").symlink_to(arguments.other.absolute() / "tfr_arrow")
        bench, other = (
            Bench(folder, Path(temporary, "scratch"), sys.executable, arguments.only),
            Process("other", temporary),
        )
        for figure in bench.measure(
            contest._replace(peers={"the other checkout": contest.job._replace(process=other)})
            for name in arguments.suites
            for contest in suites.load(name).contests(bench)
        ):
            print(report.row(report.cells(figure)), flush=True)
            ratios.append(figure.ratio or 1)
    print(f"This checkout is {statistics.geometric_mean(ratios):.2f} times as fast, by the geometric mean.")


if __name__ == "__main__":
    main()
