"""The reference for functions and commands says what the code says."""

import re

import pytest

from docs.make_reference import MARK, pages


@pytest.mark.parametrize("name", ["functions.md", "commands.md"])
def test_the_page_is_up_to_date(name):
    [(path, text)] = [(path, text) for path, text in pages().items() if path.name == name]
    assert path.read_text(encoding="utf-8") == text, f"{name} is stale; rewrite it with: python -m docs.make_reference"


def test_every_function_and_command_is_in_its_pages_table_of_tasks():
    for path, text in pages().items():
        by_hand, _, generated = text.partition(MARK)
        names = re.findall(r"^#+ ([a-z_.]+)$", generated, re.MULTILINE)
        assert len(names) > 10
        assert [name for name in names if f"[`{name}`](#" not in by_hand] == [], f"add these to the top of {path.name}"


def test_every_option_and_flag_is_explained():
    for text in pages().values():
        assert re.findall(r"^\| `.*\|  \|$", text, re.MULTILINE) == []
