"""Files on a web server, which can be read but not listed.

The first part of a path holds the URL's login and query, escaped. So a signature's `?`, `/` and `=` are never taken for
a glob or a folder, and a file's neighbours, such as its index, are asked for with the same query.
"""

import io
from collections.abc import Iterable
from typing import Any, BinaryIO, NoReturn
from urllib.parse import quote, unquote, urlsplit

from tfr_arrow._storage.remote.base import HEAD_BYTES, Spelling, Version, status_error
from tfr_arrow._storage.remote.services import Reply, ServiceStore, total_size
from tfr_arrow._storage.remote.sessions import new_session, range_of, request
from tfr_arrow._storage.remote.uris import Uri
from tfr_arrow._storage.stores import Entry

# Only a request tells a file's size. In a long list that would double the requests, so there it fetches a small file
# whole, and the content is kept for the read.
FEW_FILES = 32
SMALL_FILE_BYTES = 256 << 10
MOST_KEPT_BYTES = 256 << 20


def web_path(uri: Uri) -> str:
    return f"{quote(f'{uri.scheme}://{uri.login}{uri.host}/{uri.query}', '')}/{uri.path}"


def _uri_of(path: str) -> Uri:
    site, _, below = path.partition("/")
    return Uri.parse(unquote(site))._replace(path=below)


class WebStore(ServiceStore):
    """`options["site"]` is the scheme and host of all its files."""

    kind = "http"

    def __init__(self, options: Any, spelling: Spelling) -> None:
        super().__init__(options, spelling)
        self._redirects: dict[str, str] = {}
        self._kept: dict[Entry, bytes] = {}
        self._kept_bytes = self._look_ups = 0

    def _connect(self) -> Any:
        return new_session(self.options["site"])

    def shown(self, path: str) -> str:
        uri = _uri_of(path)
        return uri.place + uri.path

    def _spelling_of(self, path: str) -> Spelling:
        return Spelling(secrets=_uri_of(path).secrets)

    def _request(self, path: str, headers: dict[str, str], also: tuple[int, ...] = ()) -> Any:
        """A GET, since a signature covers the method. Where a file was redirected to is remembered while that works."""
        if redirect := self._redirects.get(path):
            reply = request(self.client, "GET", redirect, (*also, 400, 401, 403, 404, 410), headers=headers)
            if reply.ok or reply.status_code in also:
                return reply
            reply.close()
        url, login = self._address(path)
        reply = request(self.client, "GET", url, also, headers=headers | login)
        if reply.history and urlsplit(reply.url).netloc != urlsplit(url).netloc:
            self._redirects[path] = reply.url
        return reply

    def _address(self, path: str) -> tuple[str, dict[str, str]]:
        """A file's URL, and the headers that only its own host may see."""
        uri = _uri_of(path)
        return f"{uri.scheme}://{uri.login}{uri.host}/{uri.path}{uri.query}", {}

    def entry(self, path: str) -> Entry | None:
        self._look_ups += 1
        keeps = self._look_ups > FEW_FILES and self._kept_bytes < MOST_KEPT_BYTES
        wanted = {"Range": f"bytes=0-{(SMALL_FILE_BYTES if keeps else HEAD_BYTES) - 1}"}
        with self.blaming(path), self._request(path, wanted, (404, 416)) as reply:
            if reply.status_code == 404:
                return None
            if reply.status_code not in (200, 206, 416):  # Such a reply has no body, and would pass for an empty file.
                raise status_error(reply.status_code, reply.reason)
            # An empty file has no first byte. A file whose server ignores ranges has no size, like a pipe.
            size = {416: 0, 206: total_size(reply.headers.get("Content-Range"))}.get(reply.status_code)
            etag = reply.headers.get("ETag")
            entry = Entry(path, False, size, Version(_tag(reply), (("ETag", etag),) if etag else ()))
            try:
                content = reply.raw.read() if size else b""
            except self.broken_reply:
                return entry
        if keeps and len(content) == size:
            self._kept[entry] = content
            self._kept_bytes += len(content)
        return entry

    def _get(self, entry: Entry, offset: int, size: int, tag: str | None) -> Reply:
        if content := self._kept.get(entry):
            return Reply(content[offset : offset + size], None, None)
        headers = {"Range": f"bytes={offset}-{offset + size - 1}"}
        if tag and tag.startswith('"'):  # A weak ETag or a time cannot be a condition, and is compared afterwards.
            headers["If-Match"] = tag
        reply = self._request(entry.path, headers)
        return Reply(range_of(reply, offset, size), total_size(reply.headers.get("Content-Range")), _tag(reply))

    def open(self, entry: Entry, *, may_grow: bool = False) -> BinaryIO:
        if entry.size is not None:
            return super().open(entry, may_grow=may_grow)
        with self.blaming(entry.path):
            return io.BufferedReader(_Download(self, entry.path, self._request(entry.path, {})))

    def _listed(self, folder: str, *, recursive: bool) -> Iterable[Entry]:
        return []

    def _refuse_to_write(self, path: str, *others: str) -> NoReturn:
        raise OSError(f"{self.shown(path)}: a web server can only be read; write to a disk or a bucket")

    create = move = remove = make_folder = _refuse_to_write  # type: ignore[assignment]


class _Download(io.RawIOBase):
    """The body of one reply, from start to end."""

    def __init__(self, store: WebStore, path: str, reply: Any) -> None:
        self._store, self._path, self._reply = store, path, reply

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._store.blaming(self._path):
            return self._reply.raw.readinto(buffer)

    def close(self) -> None:
        self._reply.close()
        super().close()


def _tag(reply: Any) -> str:
    return reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")
