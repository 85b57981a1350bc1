"""Every Python example in the manual runs, and every link in it leads somewhere."""

import re
import shutil

import pytest

from tests.support import ROOT, run_command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SAMPLE = ROOT / "examples" / "sample.tfrecord"


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: str(page.relative_to(ROOT))
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")  # Otherwise load_dataset reports each use to the Hub.
    monkeypatch.setenv("DO_NOT_TRACK", "1")  # And Daft reports being imported.
    optional = "daft|datasets|grain|torch|tensorflow|mindspore|ray"
    packages = re.findall(rf"^(?:import|from) ({optional})\b", "".join(examples(page)), re.M)
    for package in packages + ["array_record"] * (page.stem == "array_record"):
        pytest.importorskip(package, reason=f"the page's examples need {package}")
    shutil.copy(SAMPLE, tmp_path)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for code in examples(page):
        exec(compile(code, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_sample_converts(tmp_path):
    assert "1,000 rows" in run_command("convert", SAMPLE, tmp_path / "sample.parquet").stdout
