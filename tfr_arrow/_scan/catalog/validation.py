"""Check that a part's index is laid out as docs/reference/catalog.md says, and that its fields agree with each other.

The index's checksum finds accidents. This finds the mistakes of a program that edited it and made a new checksum.
"""

import json
from base64 import b64decode
from collections.abc import Iterable
from itertools import chain, pairwise
from types import NoneType
from typing import Any

from tfr_arrow._core.options import READ_COMPRESSIONS
from tfr_arrow._kernels.example.tape import ANNEX, CONTEXT, FLAG_COUNT
from tfr_arrow._payloads.example.survey import ANNEX_EXTRAS, ANNEX_SCHEMA

OFFSETS, COLUMNS = ".offsets", ".parquet"
# The fields that have an item for each data file, and those items' types.
PER_FILE: dict[str, set[type]] = {
    "keys": {str},
    "stamps": {str, NoneType},
    "counts": {int},
    "checksums": {int},
    "compressions": {str},
    "surveys": {int},
    "first_surveys": {int, NoneType},
}


def check_index(index: Any, columns: int) -> None:
    """Raises `ValueError`, `TypeError` or `LookupError` for a fault. `columns` is the number in the template."""
    for name, types in PER_FILE.items():
        _require(_is_list_of(index[name], *types) and len(index[name]) == len(index["keys"]), name)
    for name, kind in {"recipe": str, "compression": str, "max_record_bytes": int, "row_bytes": dict}.items():
        _require(type(index[name]) is kind, name)
    _require(_are(index["row_bytes"].values(), int, float), "row_bytes")
    _require(_is_list_of(index["lost"], str), "lost")
    _require(set(index["compressions"]) <= set(READ_COMPRESSIONS) - {"auto"}, "compressions")
    counts, sizes = index["counts"], index["sizes"]
    _require(type(sizes) is dict and sizes.keys() == ({OFFSETS, COLUMNS} if columns else {OFFSETS}), "sizes")
    _require(min(counts) >= 0 and sizes[OFFSETS] == 8 * (sum(counts) + len(counts)), "counts")
    _check_groups(index, columns)
    _check_surveys(index)


def _check_groups(index: Any, columns: int) -> None:
    groups = index["groups"]
    _require(_is_list_of(groups, dict), "groups")
    rows = [group["rows"] for group in groups]
    _require(_are(rows, int) and min(rows, default=0) >= 0 and sum(rows) == sum(index["counts"]), "groups")
    _require(all(len(group["columns"]) == columns for group in groups), "groups")
    if columns and groups:
        spans = [*(span for group in groups for span in group["columns"]), index["footer"]]
        _require(_are(chain.from_iterable(spans), int), "groups")
        edges = [edge for offset, size, _ in spans for edge in (offset, offset + size)]
        _require(all(a <= b for a, b in pairwise([0, *edges])) and edges[-1] == index["sizes"][COLUMNS], "groups")


def _check_surveys(index: Any) -> None:
    texts, features = index["survey_texts"], index["features"]
    _require(_is_list_of(texts, str), "survey_texts")
    _require({*index["surveys"], *index["first_surveys"]} <= {*range(len(texts)), None}, "surveys")
    _require(features is None or (_is_list_of(features, str) and all(texts)), "features")
    listed = set(features or ())
    for survey in map(json.loads, filter(None, texts)):
        sections, names, flags = zip(*survey["features"], strict=True)
        keys = list(zip(sections, names, strict=True))
        _require(_are(sections + flags, int) and _are(names, str), "survey_texts")
        _require(keys[:2] == [ANNEX_SCHEMA, ANNEX_EXTRAS] and len(set(keys)) == len(keys), "survey_texts")
        _require(all(CONTEXT <= section < ANNEX for section in set(sections[2:])), "survey_texts")
        _require(min(flags) >= 0 and max(flags) < 1 << FLAG_COUNT, "survey_texts")
        _require(type(survey["has_records"]) is bool and _is_list_of(survey["broken"], str), "survey_texts")
        b64decode(survey["annex"], validate=True)
        _require(features is None or listed.issuperset(names[2:]), "features")


def _is_list_of(value: Any, *types: type) -> bool:
    return type(value) is list and _are(value, *types)


def _are(values: Iterable[Any], *types: type) -> bool:
    return set(map(type, values)) <= set(types)


def _require(is_right: bool, field: str) -> None:
    if not is_right:
        raise ValueError(f"its field {field!r} is wrong")
