"""Find the store that holds a path or URI."""

import os
import re
from collections.abc import Hashable
from typing import Any

from tfr_arrow._storage.stores import URI, Entry, LocalStore, Store


class Stores:
    """Finds the stores of paths and URIs. Locations in one bucket share a store, and so its connections."""

    def __init__(self, filesystem: Any = None) -> None:
        self.filesystem = filesystem
        self._local = LocalStore()
        self._remote: dict[Hashable, Any] = {}

    def locate(self, location: str | bytes | os.PathLike) -> tuple[Store, str]:
        """The store that holds a path or URI, and the path within it. A `file:` URI is always on local disk."""
        path = os.fsdecode(location)
        if file_uri := re.match(r"file://(localhost)?(?=/)", path, re.IGNORECASE):
            from urllib.request import url2pathname

            return self._local, url2pathname(path[file_uri.end() :]).replace(os.sep, "/")
        if self.filesystem is not None or URI.match(path):
            from tfr_arrow._storage.remote.locations import locate_remote  # pyarrow.fs is slow to import.

            if remote := locate_remote(path, self.filesystem, self._remote):
                return remote
        return self._local, os.path.expanduser(path).replace(os.sep, "/")


def store_for(location: str | os.PathLike[str], filesystem: Any = None) -> tuple[Store, str]:
    """The store that holds a path or URI, and the path within it."""
    return Stores(filesystem).locate(location)


def optional_entry(store: Store, path: str) -> Entry | None:
    """Look for a file that need not exist. Without the right to list, a bucket answers 403 for a missing one."""
    try:
        return store.entry(path)
    except PermissionError:
        if store.is_local:
            raise
        return None
