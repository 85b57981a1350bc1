"""Whatever happens to a catalog's files, a read gives the rows of the data files."""

import json
import random

import pytest
from crc32c import crc32c

import tfr_arrow as tfr
from tests.catalog.conftest import rows_of
from tests.fuzzing_json import edited

ROWS = [row for shard in range(4) for row in rows_of(shard)]


def assert_reads_are_right(source):
    assert tfr.count(source) == len(ROWS)
    assert tfr.read_table(source, filter="label = 3").to_pylist() == ROWS[3::7]
    assert tfr.read_table(source, columns=["id"], offset_name="at")["id"].to_pylist() == list(range(200))
    assert tfr.random_access(source)[::9] == ROWS[::9]


@pytest.mark.filterwarnings("ignore:ignoring a catalog")
def test_random_damage_to_any_file(plain, cache, tune):
    tune(MOST_OFFSETS_LOADED=0)
    tfr.write_catalog(plain)
    draw = random.Random(0)
    for path in sorted(cache.rglob("catalog-*")):
        intact = path.read_bytes()
        for _ in range(8):
            at = draw.randrange(len(intact))
            middle = draw.choice([b"", bytes(8), draw.randbytes(8), intact[at + 8 : at + 16]])
            path.write_bytes(intact[:at] + middle + intact[at + 8 :])
            assert_reads_are_right(plain)
        path.write_bytes(intact)


@pytest.mark.filterwarnings("ignore:ignoring a catalog")
def test_random_edits_of_the_index_with_a_new_checksum(plain, cache):
    tfr.write_catalog(plain)
    [path], draw = cache.rglob("*.json"), random.Random(0)
    index = json.loads(path.read_text())["part"]
    # A survey's flags and a template's names could be changed to others that only the data would contradict.
    texts = {name: index.pop(name) for name in ("survey_texts", "template")}
    for _ in range(60):
        body = json.dumps(edited(index, draw) | texts)
        path.write_text(f'{{"version": 1, "crc32c": {crc32c(body.encode())}, "part": {body}}}')
        assert_reads_are_right(plain)


@pytest.mark.parametrize(
    "change",
    [{"template": ""}, {"template": "AAAA"}, {"survey_texts": ["{}"]}, {"counts": [50, 50, 50, 51]}, {"features": []}],
    ids=str,
)
def test_an_index_that_contradicts_itself_is_ignored_and_made_again(plain, cache, change):
    tfr.write_catalog(plain)
    [path] = cache.rglob("*.json")
    body = json.dumps(json.loads(path.read_text())["part"] | change)
    path.write_text(f'{{"version": 1, "crc32c": {crc32c(body.encode())}, "part": {body}}}')
    with pytest.warns(UserWarning, match="is not as tfr_arrow writes it"):
        assert_reads_are_right(plain)
    assert len(tfr.write_catalog(plain).read) == 4


def test_offsets_that_stay_on_disk_are_checked_too(plain, cache, tune):
    tune(MOST_OFFSETS_LOADED=0, CHECKED_BYTES=64)
    tfr.write_catalog(plain)
    [path] = cache.rglob("*.offsets")
    path.write_bytes(path.read_bytes()[8:] + bytes(8))  # Each row now has the offsets of the next, which is intact.
    with pytest.warns(UserWarning, match="offsets is damaged"):
        assert tfr.random_access(plain)[5] == ROWS[5]
