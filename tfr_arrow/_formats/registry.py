"""Find the format of a file, a source or a destination. To add a format, add its line here."""

import importlib
import re
from dataclasses import replace
from functools import cache

from tfr_arrow._core.formats import Format
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Listing

# They are asked in this order, and each is imported only when its turn comes.
FORMATS = {
    "tfrecord": "tfrecord.format:TFRecord",
    "array_record": "array_record.format:ArrayRecord",
    "mindrecord": "mindrecord.format:MindRecord",
    "parquet": "columnar.format:Parquet",
    "ipc": "columnar.format:Ipc",
    "csv": "text.format:Csv",
    "jsonl": "text.format:JsonLines",
    "huggingface": "huggingface.format:HuggingFace",
}
# Compressed TFRecord has no signature, and its reader explains best what is wrong with a stray file.
FALLBACK, FOR_FOLDERS = "tfrecord", "parquet"
HEAD_BYTES, LOOK_BYTES = 64, 64 << 10


@cache
def format_named(name: str) -> Format:
    module, _, attribute = FORMATS[name].partition(":")
    return getattr(importlib.import_module(f"{__package__}.{module}"), attribute)()


def format_of_file(file: DataFile) -> Format | None:
    """The format that recognises a file, whole or damaged, or None if it is not data."""
    head = file.read(0, LOOK_BYTES)
    return next((each for each in map(format_named, FORMATS) if each.resembles(file, head)), None)


def format_of_source(listing: Listing, options: ReadOptions) -> Format:
    """The format of the first file that is not empty."""
    found = format_named(FALLBACK)
    # The file may be a log that is still being written.
    if first := next((replace(file, may_grow=True) for file in listing.files if file.size), None):
        head = first.read(0, HEAD_BYTES)
        found = next((each for each in map(format_named, FORMATS) if each.opens(first, head, options)), found)
    options.refuse_all_but(found.read_keywords, f"reading {found.title}")
    return found


def format_to_write(to: str | None, path: str, for_folders: str = FOR_FOLDERS) -> Format:
    """The format that `to` names or, without it, the one that the path's name implies."""
    if to is None:
        # The last match wins, since TFRecord's extension also matches in the middle of a name.
        implied = [name for name in FORMATS if re.search(format_named(name).extension, path, re.IGNORECASE)]
        to = implied[-1] if implied else for_folders if path.endswith("/") else ""
    if to.lower() not in FORMATS:
        raise ValueError(f"cannot tell what to write to {path!r}: pass to= (--to), one of {', '.join(FORMATS)}")
    return format_named(to.lower())
