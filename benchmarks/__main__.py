"""Run the benchmarks, and keep the figures for docs/benchmarks.md."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import traceback
import venv
from pathlib import Path

from benchmarks import report, suites
from benchmarks.harness import ROOT, ROUNDS, Bench, Figure


def peer_environment(folder: Path) -> str:
    """The peers pin their dependencies, so they get an environment of their own."""
    python = folder / "peers" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    if not python.exists():
        venv.create(folder / "peers", with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", ROOT / "benchmarks" / "peers.txt"], check=True)
    return str(python)


def run_suite(name: str, bench: Bench, saved: Path) -> None:
    """Only a whole suite is saved. Its older figures go first, so that a failure cannot leave them on the page."""
    if not bench.only:
        saved.unlink(missing_ok=True)
    figures, start = [], time.monotonic()
    for figure in suites.load(name).run(bench):
        print(report.row(report.cells(figure)), flush=True)
        figures.append(figure)
    if not bench.only:
        saved.write_text(json.dumps(figures, indent=1))
    print(f"The suite {name} took {time.monotonic() - start:.0f} s.\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=suites.NAMES, help=f"of {', '.join(suites.NAMES)}; by default all")
    parser.add_argument("--only", default="", help="measure only the figures whose names hold this text, and keep none")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="timed rounds, after the one that warms up")
    parser.add_argument("--data", type=Path, default=ROOT / "benchmarks" / "data", help="where workloads are kept")
    parser.add_argument("--peer-python", help="a Python that has benchmarks/peers.txt; by default one is set up")
    parser.add_argument("--report", action="store_true", help="write docs/benchmarks.md from the figures that are kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(suites.NAMES):
        parser.error(f"no suite is named {', '.join(unknown)}")
    folder = arguments.data.absolute()
    # A page never mixes the figures of different versions, or of different numbers of rounds.
    kept = folder / "figures" / f"{report.VERSION}-{arguments.rounds}-rounds"
    kept.mkdir(parents=True, exist_ok=True)
    saved = {name: kept / f"{name}.json" for name in suites.NAMES}
    peer_python, failed = arguments.peer_python or peer_environment(folder), []
    for name in arguments.suites:
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=folder, ignore_cleanup_errors=True) as scratch:
            try:
                run_suite(
                    name, Bench(folder, Path(scratch), peer_python, arguments.only, arguments.rounds), saved[name]
                )
            except Exception:
                traceback.print_exc()
                failed.append(name)
    if failed:
        sys.exit(
            f"These suites failed: {' '.join(failed)}. The figures of the others are kept, so run just these again."
        )
    if arguments.report:
        if missing := [name for name, path in saved.items() if not path.exists()]:
            sys.exit(f"The page also needs these suites: {' '.join(missing)}.")
        figures = {name: [Figure(*row) for row in json.loads(path.read_text())] for name, path in saved.items()}
        report.write_page(figures, arguments.rounds, peer_python)


if __name__ == "__main__":
    main()
