"""`.list_tfrecord` manifests: a path a line, after an optional line with the total number of records."""

import posixpath
from typing import Any, NamedTuple

from tfr_arrow.errors import TFRecordError
from tfr_arrow.storage.files import DataFile
from tfr_arrow.storage.stores import Entry, Store, join, store_for


class Manifest(NamedTuple):
    files: list[DataFile]
    records: int | None


def is_manifest(path: str) -> bool:
    return ".list_tfrecord" in posixpath.basename(path)


def read_manifest(store: Store, entry: Entry, filesystem: Any) -> Manifest:
    manifest = DataFile.stored(store, entry)
    try:
        text = manifest.read(0, manifest.size).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TFRecordError("a manifest must be UTF-8 text", manifest.path, offset=error.start) from None
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    counts = [line for _, line in lines if line.isascii() and line.isdigit()]
    files = [
        _resolve(line, store, entry.path, filesystem, f"{manifest.path}, line {number}")
        for number, line in lines
        if line not in counts
    ]
    # Manifests that were joined have a count line for each part.
    has_total = bool(counts) and lines[0][1] == counts[0]
    return Manifest(files, sum(map(int, counts)) if has_total else None)


def _resolve(line: str, manifest_store: Store, manifest_path: str, filesystem: Any, where: str) -> DataFile:
    if "\0" in line:
        raise TFRecordError("a manifest must be UTF-8 text, and this line holds a NUL", where)
    store, path = store_for(line, filesystem)
    places = [(store, path)]
    if "://" not in line and not posixpath.isabs(path):
        places.append((manifest_store, posixpath.normpath(join(posixpath.dirname(manifest_path), path))))
    found = [(store, entry) for store, path in places if (entry := store.entry(path)) and not entry.is_folder]
    if not found:
        raise FileNotFoundError(f"{where}: no file {line!r}")
    if len(found) == 2 and found[0][1].version != found[1][1].version:
        raise TFRecordError(f"{line!r} is ambiguous: it exists in the working directory and beside the manifest", where)
    return DataFile.stored(*found[0])
