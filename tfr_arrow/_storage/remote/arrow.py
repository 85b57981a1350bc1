"""A store over a pyarrow file system that is not one of the clouds': HDFS, a folder of local disk, or a user's own."""

import posixpath
from collections.abc import Iterable
from typing import Any

from pyarrow import fs

from tfr_arrow._storage.remote.file_systems import FileSystemStore
from tfr_arrow._storage.stores import Entry, join


class ArrowStore(FileSystemStore):
    def entry(self, path: str) -> Entry | None:
        with self.blaming(path):
            info = self.filesystem.get_file_info(path.rstrip("/") or path)
        if info.type == fs.FileType.NotFound or (path.endswith("/") and info.is_file):
            return None
        return self._described(path, info)

    def make_folder(self, folder: str) -> None:
        if folder:
            with self.blaming(folder):
                self.filesystem.create_dir(folder)

    def move(self, path: str, new_path: str) -> None:
        with self.blaming(new_path):
            self.filesystem.move(path, new_path)

    def remove(self, path: str) -> None:
        if self.entry(path):
            with self.blaming(path):
                self.filesystem.delete_file(path)

    def remove_if_empty(self, folder: str) -> None:
        # pyarrow removes a folder with all that is in it by then, which is safe only where nobody else keeps data.
        if posixpath.basename(folder).startswith(".tfr_arrow") and self.entry(folder) and not self.entries(folder):
            with self.blaming(folder):
                self.filesystem.delete_dir(folder)

    def _listed(self, folder: str, *, recursive: bool) -> Iterable[Entry]:
        base = folder.rstrip("/") or folder
        try:
            infos = self.filesystem.get_file_info(fs.FileSelector(base, allow_not_found=True, recursive=recursive))
        except NotADirectoryError:
            return []
        start = len(base.strip("/"))
        return [self._described(join(folder, info.path.lstrip("/")[start:].lstrip("/")), info) for info in infos]

    def _described(self, path: str, info: fs.FileInfo) -> Entry:
        return Entry(path, info.type == fs.FileType.Directory, info.size or 0, info.mtime_ns)

    def _range(self, path: str, offset: int, size: int) -> bytes:
        with self.filesystem.open_input_file(path) as file:
            return file.read_at(size, offset)

    def _output(self, path: str) -> Any:
        return self.filesystem.open_output_stream(path, compression=None)
