"""Tell the data files in a folder from sidecar files, such as label maps, checksums and pictures.

Content decides, but reading every file would cost a request each. So a file may be taken for data by its name alone,
which is safe because reading it fails if it is not. No file is passed over by its name alone.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.stores import Store

# These patterns match names in lower case, with every digit replaced by 0.
COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|z|zz|zlib|zst|zstd|bz0|snappy|deflate)$")
DATA_EXTENSION = re.compile(
    r"\.(tf_?rec(ord)?s?|records?|tfr|(mind|array_?)record|parquet|arrows?|feather)([-_.0]|-of-)*$"
)
SIDECAR_EXTENSION = re.compile(
    r"jsonl?|ndjson|txt|md|rst|[ct]sv|pbtxt|ya?ml|toml|xml|html?|ini|cfg|conf(ig)?|log|py|sh|ipynb|pdf|spec|list_tfrecord|"
    r"idx|index|tfindex|db|crc|md|sha(sum)?|jpe?g|png|gif|bmp|webp|tiff?|svg"
)
TEXT_TABLE_EXTENSION = re.compile(r"\.([ct]sv|jsonl|ndjson)(-0-of-0)?$")
SHARD_NUMBERS = re.compile(r"([-_.]0+(-of-0+)?)+$|0+$")
NUMBER_OR_DIGEST = re.compile(r"\b[a-f]*0[0a-f]*\b|0+")
ZEROED = str.maketrans("123456789", "0" * 9)
# Two keys that `_kind` gives. Its other keys come from file names, which hold no slash, so none can equal these.
_DATA, _SIDECAR = "/data", "/sidecar/"


def data_among(store: Store, files: Sequence[DataFile], format_of: Callable[[DataFile], Any]) -> list[bool]:
    """Whether each file is to be read. `format_of` judges one by its content, and gives None if it is not data."""

    def look(index: int) -> Any:
        # A log or a note beside the data may be written to at any time.
        return format_of(replace(files[index], may_grow=True)) if files[index].size else None

    kinds = [_kind(file.path.rpartition("/")[2].translate(ZEROED)) for file in files]
    members = defaultdict(list)
    for index, kind in enumerate(kinds):
        members[kind].append(index)
    data_kinds = {_DATA}
    # If one file of a kind is data, all are. The first usually is, so it is read before the rest.
    for part in (slice(1), slice(1, None)):
        asked = [index for kind, alike in members.items() if kind not in data_kinds for index in alike[part]]
        data_kinds |= {kinds[index] for index, verdict in zip(asked, store.each(look, asked), strict=True) if verdict}
    if not data_kinds & members.keys():
        # No file is in a binary format, so CSV and JSON Lines count as data. If there are none of those either, keep
        # the files that are not known sidecars, since reading them gives an error that says what is wrong.
        tables = [TEXT_TABLE_EXTENSION.search(kind) is not None for kind in kinds]
        return tables if any(tables) else [not kind.startswith(_SIDECAR) for kind in kinds]
    verdicts = [kind in data_kinds for kind in kinds]
    empty = [at for at, kind in enumerate(kinds) if not (verdicts[at] or files[at].size or kind.startswith(_SIDECAR))]
    # An empty file is a TFRecord file with no records, but beside another format it is a marker such as DONE.
    first = next((index for index, file in enumerate(files) if verdicts[index] and file.size), None)
    may_be_empty = bool(empty) and (first is None or getattr(look(first), "allows_empty_files", False))
    for index in empty:
        verdicts[index] = may_be_empty or _is_broken_link(files[index])
    return verdicts


@lru_cache(256)
def _kind(zeroed_name: str) -> str:
    """A key that files with similar names share: their extension, or their pattern of words and numbers.

    Single words, and names with a sidecar's extension, share a key only if their words match too.
    """
    name = COMPRESSION_SUFFIX.sub("", zeroed_name.lower())
    if DATA_EXTENSION.search(name):
        return _DATA
    stem, _, extension = SHARD_NUMBERS.sub("", name).rpartition(".")
    pattern = NUMBER_OR_DIGEST.sub("0", name)
    if (stem and SIDECAR_EXTENSION.fullmatch(extension)) or re.match(r"licen[cs]e|copying|notice|readme", name):
        return _SIDECAR + pattern
    if "tfevents" in name or (not stem and re.match(r"part\b|.*-0-of-0", pattern)):
        return _DATA
    if stem:
        return f".{extension}"
    return name if name.isalpha() else re.sub("[a-z]+", "a", pattern)


def _is_broken_link(file: DataFile) -> bool:
    return isinstance(file.origin, tuple) and file.is_local and file.origin[1].version is None
