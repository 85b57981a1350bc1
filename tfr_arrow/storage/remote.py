"""A store over a pyarrow file system."""

from typing import Any, BinaryIO

from pyarrow import fs

from tfr_arrow.storage.stores import Entry, Store, changed


class RemoteStore:
    is_local = False

    def __init__(self, filesystem: fs.FileSystem, prefix: str) -> None:
        self.filesystem = filesystem
        self.prefix = prefix

    def shown(self, path: str) -> str:
        return self.prefix + path

    def entry(self, path: str) -> Entry | None:
        info = self.filesystem.get_file_info(path)
        return None if info.type == fs.FileType.NotFound else _described(info)

    def entries(self, folder: str) -> list[Entry]:
        return [_described(info) for info in self.filesystem.get_file_info(fs.FileSelector(folder, True))]

    def open(self, entry: Entry, *, may_grow: bool = False) -> BinaryIO:
        file = self.filesystem.open_input_file(entry.path)
        if file.size() != entry.size and not may_grow:
            raise changed(self.shown(entry.path))
        return file

    def create(self, path: str) -> BinaryIO:
        return self.filesystem.open_output_stream(path, compression=None)

    def make_folder(self, folder: str) -> None:
        self.filesystem.create_dir(folder)

    def sync(self, path: str) -> None:
        """An object is durable once it is closed."""

    def move(self, path: str, new_path: str) -> None:
        self.filesystem.move(path, new_path)

    def remove(self, path: str) -> None:
        if self.entry(path):
            self.filesystem.delete_file(path)

    def remove_if_empty(self, folder: str) -> None:
        if self.entry(folder) and not self.entries(folder):
            self.filesystem.delete_dir(folder)


def _described(info: fs.FileInfo) -> Entry:
    return Entry(info.path, info.type == fs.FileType.Directory, info.size, info.mtime_ns)


def remote_store_for(location: str, filesystem: Any) -> tuple[Store, str]:
    if filesystem is None:
        filesystem, path = fs.FileSystem.from_uri(location)
        return RemoteStore(filesystem, location.partition("://")[0] + "://"), path + "/" * location.endswith("/")
    if not isinstance(filesystem, fs.FileSystem):
        filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    return RemoteStore(filesystem, ""), location
