"""Without an optional package, each thing that needs it says what to install, and everything else works."""

import tomllib

from tests.support import ROOT, run_python

OPTIONAL = [
    *("array_record", "datasets", "duckdb", "fsspec", "huggingface_hub", "jinja2", "markupsafe", "pandas", "PIL"),
    *("pygal", "pyspark", "ray", "torch"),
]
# The tests' environment has these packages, so a fresh process is kept from finding them.
WITHOUT = f"""
import sys
from importlib.machinery import PathFinder

find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *place: None if name in {OPTIONAL} else find_spec(name, *place)

import tfr_arrow as tfr
from tfr_arrow._cli.main import main

sample = {str(ROOT / "examples" / "sample.tfrecord")!r}


def command(*arguments):
    sys.argv[1:] = arguments
    main()

"""
USES = {
    "command('sql', 'select 1', sample)": "tfr-arrow[sql]",
    "tfr.write_array_record({'a': [1]}, 'out')": "tfr-arrow[array-record]",
    "command('convert', sample, 'out', '--to', 'array_record')": "tfr-arrow[array-record]",
    "tfr.count('hf://datasets/owner/name/data')": "tfr-arrow[hub]",
    "command('convert', sample, 'hf://datasets/owner/name/a.parquet')": "tfr-arrow[hub]",
    "tfr.convert(sample, 'out/', to='huggingface')": "tfr-arrow[huggingface]",
    "tfr.inspect(sample).to_html()": "tfr-arrow[report]",
    "command('inspect', sample, '--html', 'out')": "tfr-arrow[report]",
    "tfr.ray.read_tfrecord(sample)": "tfr-arrow[ray]",
    "tfr.ray.write_tfrecord(None, 'out/')": "tfr-arrow[ray]",
    "command('convert', sample, 'out/', '--engine', 'ray')": "tfr-arrow[ray]",
    "tfr.rewrite(sample, 'out/', drop=['id'], engine='ray')": "tfr-arrow[ray]",
    "tfr.write_catalog(sample, 'out', engine='ray')": "tfr-arrow[ray]",
    "tfr.spark.register(None)": "tfr-arrow[spark]",
    "tfr.convert(sample, 'out/', engine='spark')": "tfr-arrow[spark]",
    "command('rewrite', sample, 'out/', '--drop', 'id', '--engine', 'spark')": "tfr-arrow[spark]",
    "command('catalog', sample, '--dest', 'out', '--engine', 'spark')": "tfr-arrow[spark]",
    "tfr.read_pandas(sample)": "pandas",
    "tfr.torch.Batches(sample, 1)": "torch",
    "tfr.count('memory://data')": "fsspec",
}
TRY_EACH = """
for use in {uses}:
    try:
        exec(use)
        print("no error")
    except (ImportError, SystemExit) as error:
        print(error)
"""


def test_each_use_gives_the_install_line_and_writes_nothing(tmp_path):
    printed = run_python("-c", WITHOUT + TRY_EACH.format(uses=list(USES)), cwd=tmp_path).stdout.splitlines()
    endings = {use: line.rpartition(": ")[2] for use, line in zip(USES, printed, strict=True)}
    assert endings == {use: f'pip install "{requirement}"' for use, requirement in USES.items()}
    assert list(tmp_path.iterdir()) == []


def test_every_extra_for_users_is_tried():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    tried = {requirement for requirement in USES.values() if requirement.startswith("tfr-arrow")}
    assert tried == {f"tfr-arrow[{extra}]" for extra in extras.keys() - {"test", "oracles", "lint"}}


def test_the_usual_jobs_need_no_optional_package(tmp_path):
    jobs = """
[getattr(tfr, name) for name in tfr.__all__]
tfr.convert(sample, "a.parquet")
tfr.convert("a.parquet", "b.tfrecord")
assert "label" in str(tfr.inspect("b.tfrecord"))
assert len(next(tfr.training_batches(sample, 7, columns=["id"]))["id"]) == 7
print(len(tfr.read_tfrecord("b.tfrecord")), len(tfr.scan_tfrecord(sample).collect()), tfr.dataset(sample).count_rows())
"""
    assert run_python("-c", WITHOUT + jobs, cwd=tmp_path).stdout.split() == ["1000"] * 3
