"""A store over an fsspec file system. pyarrow's adapter would lose its versions, and read through its block cache."""

import contextlib
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, BinaryIO

from tfr_arrow._storage.remote.base import status_error
from tfr_arrow._storage.remote.file_systems import FileSystemStore
from tfr_arrow._storage.stores import Entry, join

# What file systems call the things that change with a file's content, the most telling first.
VERSION_KEYS = ("generation", "ETag", "etag", "blob_id", "mtime", "LastModified", "last_modified", "updated", "created")
BUCKET_PROTOCOLS = {"s3", "gs", "gcs", "az", "abfs", "oss"}


def protocols_of(filesystem: Any) -> set[str]:
    return {filesystem.protocol} if isinstance(filesystem.protocol, str) else set(filesystem.protocol)


class FsspecStore(FileSystemStore):
    def entry(self, path: str) -> Entry | None:
        with self.blaming(path):
            self.filesystem.invalidate_cache(path)
            try:
                return _described(path, self.filesystem.info(path))
            except (FileNotFoundError, NotADirectoryError) as error:
                # Over HTTP, fsspec calls every failure a missing file.
                if (status := getattr(error.__cause__, "status", 404)) != 404:
                    raise status_error(status, "") from None
                return None

    def open(self, entry: Entry, *, may_grow: bool = False) -> BinaryIO:
        if entry.size is not None:
            return super().open(entry, may_grow=may_grow)
        with self.blaming(entry.path):
            return self.filesystem.open(entry.path, "rb")

    def make_folder(self, folder: str) -> None:
        if folder and self._has_folders:
            with self.blaming(folder):
                self.filesystem.makedirs(folder, exist_ok=True)

    def move(self, path: str, new_path: str) -> None:
        # `mv` and `rm` take their paths for globs.
        with self.blaming(new_path):
            if "file" in protocols_of(self.filesystem) or not any(sign in path + new_path for sign in "*?["):
                self.filesystem.mv(path, new_path)
            else:
                self.filesystem.cp_file(path, new_path)
                self.filesystem.rm_file(path)

    def remove(self, path: str) -> None:
        with self.blaming(path), contextlib.suppress(FileNotFoundError):
            self.filesystem.rm_file(path)

    def remove_if_empty(self, folder: str) -> None:
        if self._has_folders and not self.entries(folder):
            with contextlib.suppress(OSError):
                self.filesystem.rmdir(folder)

    @property
    def _has_folders(self) -> bool:
        """Where folders are only prefixes, these calls would make and remove buckets."""
        return not protocols_of(self.filesystem) & BUCKET_PROTOCOLS

    def _listed(self, folder: str, *, recursive: bool) -> Iterable[Entry]:
        self.filesystem.invalidate_cache(folder)
        try:
            infos = (
                self.filesystem.find(folder, detail=True).values()
                if recursive and not self._has_folders
                else self.filesystem.ls(folder, detail=True)
            )
        except (FileNotFoundError, NotADirectoryError):
            return
        start = len(self.filesystem._strip_protocol(folder).strip("/"))
        for info in infos:
            if below := info["name"].strip("/")[start:].lstrip("/"):
                path = join(folder, below)
                entry = (self.entry(path) if info.get("islink") else None) or _described(path, info)
                yield entry._replace(is_folder=True) if info["name"].endswith("/") else entry
                # `find` would pass over a folder that it cannot read.
                if recursive and entry.is_folder and self._has_folders:
                    yield from self._listed(path, recursive=True)

    def _same_version(self, planned: Any, now: Any) -> bool:
        """A listing and a look-up may tell different things, so the best that both tell is compared."""
        later = dict(now)
        return next((value == later[key] for key, value in planned if key in later), True)

    def _range(self, path: str, offset: int, size: int) -> bytes:
        return self.filesystem.cat_file(path, start=offset, end=offset + size)

    def _output(self, path: str) -> Any:
        return self.filesystem.open(path, "wb")


class FsspecWebStore(FsspecStore):
    """One file through a user's `HTTPFileSystem`. Its path is a whole URL, which is shown as `spelling.prefix`."""

    def shown(self, path: str) -> str:
        return self.spelling.prefix

    def _listed(self, folder: str, *, recursive: bool) -> Iterable[Entry]:
        return []


def _described(path: str, info: Mapping[str, Any]) -> Entry:
    told = [(key, info[key]) for key in VERSION_KEYS if info.get(key) is not None]
    # One call may give a time as a number, and another as a datetime.
    version = tuple((key, value.timestamp() if isinstance(value, datetime) else value) for key, value in told)
    return Entry(path, info["type"] == "directory", info.get("size"), version)
