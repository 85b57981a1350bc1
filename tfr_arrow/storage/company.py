"""Tell the data files in a folder from their company: label maps, checksums, pictures and so on.

Content decides, but looking into every file would cost a request each. So names are used for one thing only: to take a
file for data without a look. That is safe, because such a file is an error when it is read if it turns out not to be
data. No file is passed over without a look.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from tfr_arrow.storage.files import DataFile
from tfr_arrow.storage.stores import Store

DATA_EXTENSION = re.compile(r"tf_?rec(ord)?s?|records?|tfr|mindrecord|parquet|arrows?|feather")
COMPANY_EXTENSION = re.compile(
    r"jsonl?|txt|md|rst|[ct]sv|pbtxt|ya?ml|toml|xml|html?|ini|cfg|conf(ig)?|log|py|sh|ipynb|pdf|spec|list_tfrecord|"
    r"idx|index|tfindex|db|crc|md|sha(sum)?|jpe?g|png|gif|bmp|webp|tiff?|svg"
)
# These three, like the two above, are for names whose digits have all been made 0.
COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|z|zz|zlib|zst|zstd|bz0|snappy|deflate)$")
SHARD_NUMBERS = re.compile(r"([-_.]0+(-of-0+)?)+$|0+$")
NUMBER_OR_DIGEST = re.compile(r"\b[a-f]*0[0a-f]*\b|0+")
ZEROED = str.maketrans("123456789", "0" * 9)
# No name holds a slash, so these cannot be mistaken for other kinds.
_DATA, _COMPANY = "/data", "/company/"


def data_among(store: Store, files: Sequence[DataFile], is_data: Callable[[DataFile], bool]) -> list[bool]:
    """Whether each file is to be read. `is_data` judges one by its content."""

    def look(index: int) -> bool:
        # A log or a note beside the data may be written to at any time.
        return files[index].size > 0 and is_data(replace(files[index], may_grow=True))

    kinds = [_kind(file.path.rpartition("/")[2].translate(ZEROED)) for file in files]
    members = defaultdict(list)
    for index, kind in enumerate(kinds):
        members[kind].append(index)
    data_kinds = {_DATA}
    # One file that is data speaks for all that are named like it, and the first of them usually is.
    for part in (slice(1), slice(1, None)):
        asked = [index for kind, alike in members.items() if kind not in data_kinds for index in alike[part]]
        data_kinds |= {kinds[index] for index, verdict in zip(asked, store.each(look, asked), strict=True) if verdict}
    # With no data in sight, reading the files of unknown kinds will say what is wrong with them.
    if not data_kinds & members.keys():
        return [not kind.startswith(_COMPANY) for kind in kinds]
    return [
        kind in data_kinds or (_is_broken_link(file) and not kind.startswith(_COMPANY))
        for file, kind in zip(files, kinds, strict=True)
    ]


@lru_cache(256)
def _kind(zeroed_name: str) -> str:
    """What files that are named alike have in common: an extension, or else the same pattern of words and numbers.

    An extension that is usual for company says too little, and so does a single word: there the words must match too.
    """
    name = COMPRESSION_SUFFIX.sub("", zeroed_name.lower())
    stem, _, extension = SHARD_NUMBERS.sub("", name).rpartition(".")
    if stem and DATA_EXTENSION.fullmatch(extension):
        return _DATA
    pattern = NUMBER_OR_DIGEST.sub("0", name)
    if (stem and COMPANY_EXTENSION.fullmatch(extension)) or re.match(r"licen[cs]e|copying|notice|readme", name):
        return _COMPANY + pattern
    if "tfevents" in name or (not stem and re.match(r"part-|.*-0-of-0", pattern)):
        return _DATA
    if stem:
        return f".{extension}"
    return name if name.isalpha() else re.sub("[a-z]+", "a", pattern)


def _is_broken_link(file: DataFile) -> bool:
    return isinstance(file.origin, tuple) and file.is_local and file.origin[1].version is None
