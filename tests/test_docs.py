"""Every Python example in the manual runs, and every link in it leads somewhere."""

import re
import shutil

import pytest

from tests.support import ROOT, run_command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SAMPLE = ROOT / "examples" / "sample.tfrecord"
OPTIONAL = "daft|datasets|grain|torch|torchdata|tensorflow|mindspore|ray"


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def anchors(page):
    """The names that GitHub gives to the page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose, re.M)}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: str(page.relative_to(ROOT))
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")  # Otherwise load_dataset reports each use to the Hub.
    monkeypatch.setenv("DO_NOT_TRACK", "1")  # And Daft reports being imported.
    if page.stem == "array_record":
        pytest.importorskip("array_record")
    # The README's examples run in a checkout, and the manual's beside a copy of the sample.
    folder = tmp_path / "examples" if page.name == "README.md" else tmp_path
    folder.mkdir(exist_ok=True)
    shutil.copy(SAMPLE, folder)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for code in examples(page):
        # A missing package is noticed only here, so that the page's earlier examples still run.
        for package in re.findall(rf"^(?:import|from) ({OPTIONAL})\b", code, re.M):
            pytest.importorskip(package, reason=f"the rest of the page's examples need {package}")
        exec(compile(code, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((path, anchor))
    assert broken == []


def test_the_sample_converts(tmp_path):
    assert "1,000 rows" in run_command("convert", SAMPLE, tmp_path / "sample.parquet").stdout
