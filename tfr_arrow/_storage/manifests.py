"""`.list_tfrecord` manifests: a path a line, after an optional line with the total number of records."""

import codecs
import os
import posixpath
import re
from typing import NamedTuple

from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.locating import Stores
from tfr_arrow._storage.patterns import READ_THE_REST
from tfr_arrow._storage.stores import URI, Entry, Store, join
from tfr_arrow.errors import TFRecordError, printable

COUNT = re.compile(r"[0-9]{1,20}")


class Line(NamedTuple):
    """`where` is for messages. `places` has where the file may be: beside the manifest first, then as written."""

    where: str
    places: list[tuple[Store, str]]


def is_manifest(path: str) -> bool:
    return ".list_tfrecord" in path.rpartition("/")[2].lower()


def read_manifest(
    stores: Stores, store: Store, entry: Entry
) -> tuple[list[DataFile], list[FileNotFoundError], int | None]:
    """The files, an error for each line that names no file, and the number of records if it is given."""
    manifest = DataFile.stored(store, entry)
    texts = [(number, text) for number, text in enumerate(_texts(manifest), 1) if text]
    counts = [int(text) for _, text in texts if COUNT.fullmatch(text)]
    lines = [
        Line(f"{manifest.path}, line {number}", _places(text, stores, store, posixpath.dirname(entry.path)))
        for number, text in texts
        if not COUNT.fullmatch(text)
    ]
    if not lines:
        raise FileNotFoundError(f"the manifest {manifest.path!r} names no files")
    found = lines[0].places[0][0].each(_file_of, lines)
    missing = [item for item in found if isinstance(item, FileNotFoundError)]
    # Manifests that were joined have a count line for each part.
    records = sum(counts) if COUNT.fullmatch(texts[0][1]) and not missing else None
    return [item for item in found if isinstance(item, DataFile)], missing, records


def _texts(manifest: DataFile) -> list[str]:
    content = manifest.read(0, manifest.size)
    try:
        content.decode()
        flaw = content.find(0)
    except UnicodeDecodeError as error:
        flaw = error.start
    if flaw >= 0:
        number = len(content[: flaw + 1].splitlines())
        raise TFRecordError("a manifest must be UTF-8 text; save it as that", f"{manifest.path}, line {number}")
    return [os.fsdecode(line.removeprefix(codecs.BOM_UTF8)).strip() for line in content.splitlines()]


def _places(text: str, stores: Stores, own_store: Store, own_folder: str) -> list[tuple[Store, str]]:
    store, path = stores.locate(text)
    if URI.match(text) or posixpath.isabs(path):
        return [(store, path)]
    beside = join(own_folder, path)
    # A local path keeps its `..`, which the system resolves after following links. A bucket would not resolve it.
    return [(own_store, beside if own_store.is_local else posixpath.normpath(beside)), (store, path)]


def _file_of(line: Line) -> DataFile | FileNotFoundError:
    found: list[tuple[Store, Entry]] = []
    for store, path in line.places:
        # A bucket has no working directory: there the line's first part would be taken for another bucket's name.
        if (store.is_local or not found) and (entry := store.entry(path)) and not entry.is_folder:
            found.append((store, entry))
    store, path = line.places[-1]
    if not found:
        tried = ", from the working directory or beside the manifest" if len(line.places) > 1 else ""
        return FileNotFoundError(printable(f"{line.where}: no file {store.shown(path)!r}{tried}; {READ_THE_REST}"))
    if len(found) == 2 and found[0][1].version != found[1][1].version:
        reason = f"{path!r} is ambiguous: it exists in the working directory and beside the manifest"
        raise TFRecordError(reason, line.where)
    store, entry = found[-1]
    if entry.size is None and store.is_local:
        raise TFRecordError(f"{path!r} is a pipe or a device; name it on its own to read it", line.where)
    return DataFile.stored(store, entry)
