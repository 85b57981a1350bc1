"""A repository on the Hugging Face Hub, read at one commit.

The Hub allows only a few hundred calls of its API in five minutes. A commit never changes, so each listing is made
once, and ranges are plain downloads that need no check. A write goes through the Hub's own fsspec file system.
"""

import posixpath
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO
from urllib.parse import quote

from huggingface_hub import HfFileSystem, constants, parse_hf_uri
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from tfr_arrow._storage.remote.base import RemoteStore, Spelling, Version
from tfr_arrow._storage.remote.fsspec import FsspecStore
from tfr_arrow._storage.remote.services import Reply, file_size, next_page
from tfr_arrow._storage.remote.sessions import new_session, request
from tfr_arrow._storage.remote.web import WebStore
from tfr_arrow._storage.stores import Entry, join

HOW_TO_LOG_IN = "if the repository is private or gated, run `hf auth login` or set HF_TOKEN"
# After this many listings of folders, the whole repository is listed instead.
MOST_FOLDERS_LISTED = 8


def repository_of(path: str) -> str:
    """The start of a path that names the repository and its revision."""
    path = path.rstrip("/")
    return path.removesuffix(parse_hf_uri(f"hf://{path}").path_in_repo).rstrip("/")


class HubStore(WebStore):
    """`options` has the `repository`, the `endpoint`, the `token` and, once it is known, the `commit`."""

    kind = "hf"

    def __init__(self, options: Any, spelling: Spelling) -> None:
        super().__init__(options, spelling)
        self._repository = parse_hf_uri(f"hf://{options['repository']}")
        self._endpoint = options["endpoint"] or constants.ENDPOINT
        self._headers = build_hf_headers(token=options["token"])
        self._folders: dict[str, dict[str, Entry]] = {}
        self._whole_trees: set[str] = set()
        self._listings = 0
        self._listing = threading.Lock()
        self._writer: FsspecStore | None = None

    shown = RemoteStore.shown
    _spelling_of = RemoteStore._spelling_of

    def _connect(self) -> Any:
        return new_session(self._endpoint)

    def _explained(self, error: Exception) -> Exception:
        return PermissionError(f"{error}; {HOW_TO_LOG_IN}") if isinstance(error, PermissionError) else error

    def _in_repository(self, path: str) -> str:
        return path[len(self.options["repository"]) :].strip("/")

    def _address(self, path: str) -> tuple[str, dict[str, str]]:
        kind = "" if self._repository.type == "model" else f"{self._repository.type}s/"
        files = f"{self._endpoint}/{kind}{self._repository.id}/resolve/{self.options['commit']}"
        return f"{files}/{quote(self._in_repository(path))}", self._headers

    def _get(self, entry: Entry, offset: int, size: int, tag: str | None) -> Reply:
        return super()._get(entry, offset, size, None)._replace(tag=None)

    def _fetch(self, entry: Entry, offset: int, size: int, may_grow: bool) -> bytes:
        if isinstance(entry.version, Version):
            return super()._fetch(entry, offset, size, may_grow)
        return self._for_writing().read(entry, offset, size, may_grow=may_grow)

    def entry(self, path: str) -> Entry | None:
        if self._writer:
            return self._writer.entry(path)
        folder, name = posixpath.split(self._in_repository(path))
        with self.blaming(path):
            found = self._children(folder).get(name) if name else Entry(path, True, 0, None)
        return found._replace(path=path) if found and (found.is_folder or not path.endswith("/")) else None

    def _listed(self, folder: str, *, recursive: bool) -> Iterable[Entry]:
        if self._writer:
            yield from self._writer._listed(folder, recursive=recursive)
            return
        for name, entry in self._children(self._in_repository(folder), recursive=recursive).items():
            yield entry._replace(path=join(folder, name))
            if recursive and entry.is_folder:
                yield from self._listed(join(folder, name), recursive=True)

    def _children(self, folder: str, *, recursive: bool = False) -> dict[str, Entry]:
        """What a folder holds, by name. With `recursive`, the folders below it are fetched in the same call."""
        with self._listing:
            parent, name = posixpath.split(folder)
            is_absent = folder and parent in self._folders and name not in self._folders[parent]
            in_whole_tree = any(f"{folder}/".startswith(join(top, "")) for top in self._whole_trees)
            if not (is_absent or in_whole_tree or (folder in self._folders and not recursive)):
                self._listings += 1
                self._list(*((folder, recursive) if self._listings <= MOST_FOLDERS_LISTED else ("", True)))
            return self._folders.get(folder, {})

    def _list(self, folder: str, recursive: bool) -> None:
        # huggingface_hub's own calls would not be retried.
        api = f"{self._endpoint}/api/{self._repository.type}s/{self._repository.id}"
        if "commit" not in self.options:
            url = f"{api}/revision/{quote(self._repository.revision or 'main', '')}?expand=sha"
            self.options["commit"] = request(self.client, "GET", url, headers=self._headers).json()["sha"]
        folders: dict[str, dict[str, Entry]] = defaultdict(dict, {folder: {}})
        url = f"{api}/tree/{self.options['commit']}/{quote(folder, '')}".rstrip("/") + "?recursive=true" * recursive
        # A folder that does not exist holds nothing, but a later page that is not found is an error.
        allowed: tuple[int, ...] = (404,)
        while url:
            with request(self.client, "GET", url, allowed, headers=self._headers) as page:
                for item in page.json() if page.ok else ():
                    parent, name = posixpath.split(item["path"])
                    folders[parent][name] = _described(item)
            url, allowed = next_page(page.links.get("next", {}).get("url"), url), ()
        self._folders.update(folders)
        if recursive:
            self._whole_trees.add(folder)

    def _for_writing(self) -> FsspecStore:
        """From the first write on, the store follows the branch, so that it sees its own files."""
        if not self._writer:
            filesystem = HfFileSystem(endpoint=self.options["endpoint"], token=self.options["token"])
            self._writer = FsspecStore(filesystem, self.spelling)
        return self._writer

    def make_folder(self, folder: str) -> None:  # type: ignore[override]
        self._for_writing()

    def create(self, path: str) -> BinaryIO:  # type: ignore[override]
        return self._for_writing().create(path)

    def move(self, path: str, new_path: str) -> None:  # type: ignore[override]
        self._for_writing().move(path, new_path)

    def remove(self, path: str) -> None:  # type: ignore[override]
        self._for_writing().remove(path)


def _described(item: Mapping[str, Any]) -> Entry:
    if item["type"] == "directory":
        return Entry(item["path"], True, 0, None)
    blob_id = str(item["oid"])
    return Entry(item["path"], False, file_size(item["size"]), Version(blob_id, (("blob_id", blob_id),)))
