"""Run the benchmarks, and keep the figures for docs/benchmarks.md."""

import argparse
import dataclasses
import importlib
import json
import pkgutil
import subprocess
import sys
import venv
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import ROOT, Bench

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def peer_environment(folder: Path) -> str:
    """The peers pin their dependencies, so they get an environment of their own."""
    python = folder / "peers" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    if not python.exists():
        venv.create(folder / "peers", with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", ROOT / "benchmarks" / "peers.txt"], check=True)
    return str(python)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES, help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--only", default="", help="measure only the figures whose names hold this text")
    parser.add_argument("--data", type=Path, default=ROOT / "benchmarks" / "data", help="where workloads are kept")
    parser.add_argument("--peer-python", help="a Python that has benchmarks/peers.txt; by default one is set up")
    parser.add_argument("--report", action="store_true", help="write docs/benchmarks.md from the latest figures")
    arguments = parser.parse_args()
    folder = arguments.data.absolute()
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    bench = Bench(folder, arguments.peer_python or peer_environment(folder), arguments.only)
    for suite in arguments.suites:
        saved = folder / "figures" / f"{suite}.json"
        kept = json.loads(saved.read_text()) if bench.only and saved.exists() else []
        figures = {(item["name"], item["column"]): item for item in kept}
        for figure in importlib.import_module(f"benchmarks.suites.{suite}").run(bench):
            verdict = "" if figure.met else f"  MISSES {figure.floor or figure.ceiling}"
            label = ", ".join(filter(None, [figure.name, figure.column]))
            print(f"{label}: {figure.value:.3g} {figure.unit} ({figure.detail}){verdict}", flush=True)
            figures[figure.name, figure.column] = dataclasses.asdict(figure)
            saved.write_text(json.dumps(list(figures.values()), indent=1))
    if arguments.report:
        from benchmarks.report import write_report

        write_report(folder / "figures", SUITES, bench.peer_python)


if __name__ == "__main__":
    main()
