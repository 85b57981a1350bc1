"""From a URI, or a path and a `filesystem`, to a store and a path in it.

The path in a URI is taken as it is written, as the clouds' own tools take it: it may hold spaces, `%`, `#` and globs.
"""

import re
from collections.abc import Hashable
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from pyarrow import fs

from tfr_arrow._storage.remote.arrow import ArrowStore, kind_of
from tfr_arrow._storage.remote.base import Naming, RemoteStore
from tfr_arrow._storage.remote.fsspec import FsspecStore, WebStore, protocols_of
from tfr_arrow._storage.remote.s3 import S3Store
from tfr_arrow._storage.stores import URI, join

# The schemes that pyarrow serves, and its names for them. fsspec serves the others.
ARROW_SCHEMES = {name: name for name in ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")} | {"s3a": "s3"}
WEB_SCHEMES = {"http", "https"}
SECRET_OPTION = re.compile(r"sig|secret|token|key|pass|credential", re.IGNORECASE)


class Uri(NamedTuple):
    """`login` ends with its `@`, and `query` begins with its `?`."""

    scheme: str
    login: str
    host: str
    path: str
    query: str

    @classmethod
    def parse(cls, text: str) -> "Uri":
        scheme, _, rest = text.partition("://")
        scheme = scheme.lower()
        # A `?` is a glob's unless `name=` follows it.
        query = re.search(r"\?.*" if scheme in WEB_SCHEMES else r"\?[\w.-]+=[^?]*$", rest, re.DOTALL)
        rest = rest[: query.start()] if query else rest
        # A secret key may hold `/`. A bucket's name holds no `:`, where a host's may.
        login = re.match(r"[^/]*@|[^/:]*:[^@]*@" if scheme.startswith("s3") else r"[^/]*@", rest)
        host, _, path = rest[login.end() if login else 0 :].partition("/")
        return cls(scheme, login[0] if login else "", host, path, query[0] if query else "")

    @property
    def place(self) -> str:
        """What comes before the path, without credentials. Azure puts the container where a user's name would be."""
        container = self.login[:-1].partition(":")[0] + "@" if self.login and self.scheme.startswith("abfs") else ""
        return f"{self.scheme}://{container}{self.host}/"

    @property
    def secrets(self) -> tuple[str, ...]:
        options = [option.partition("=") for option in self.query[1:].split("&")]
        values = [value for name, _, value in options if SECRET_OPTION.search(name)]
        user, _, password = self.login[:-1].partition(":")
        written = [self.query[1:], password, "" if self.scheme.startswith("abfs") else user, *values]
        forms = {form for text in written for form in (text, unquote(text), _escaped(text)) if len(form) > 3}
        return tuple(sorted(forms, key=len, reverse=True))


def locate_remote(location: str, filesystem: Any, known: dict[Hashable, Any]) -> tuple[RemoteStore, str] | None:
    """None if `filesystem` is local disk. `known` keeps the stores that have been made."""
    if isinstance(filesystem, fs.PyFileSystem) and isinstance(filesystem.handler, fs.FSSpecHandler):
        filesystem = filesystem.handler.fs
    if not URI.match(location):
        if isinstance(filesystem, fs.LocalFileSystem):
            return None
        if None not in known:
            known[None] = _store_over(filesystem, Naming())
        return known[None], location
    uri = Uri.parse(location)
    if uri.scheme == "file":
        raise ValueError(f"a file URI has three slashes and an absolute path, unlike {uri.place + uri.path!r}")
    if uri.scheme in WEB_SCHEMES:
        naming = Naming(uri.place + uri.path, "", uri.secrets)
        return WebStore(filesystem or _fsspec_for(uri, location), naming), location
    key = uri.place, uri.login, uri.query
    if key not in known:
        known[key] = _connect(uri, filesystem)
        # A manifest names its neighbours without the options that it was itself reached with.
        known.setdefault((uri.place, "", ""), known[key])
    path = known[key].naming.root + uri.path
    # Where there are no buckets, what looks like one may be a file.
    is_bare = isinstance(known[key], FsspecStore) and not uri.path and not location.endswith("/")
    return known[key], path.rstrip("/") or path if is_bare else path


def _connect(uri: Uri, filesystem: Any) -> RemoteStore:
    if filesystem is None and uri.scheme in ARROW_SCHEMES:
        login = ":".join(map(_escaped, uri.login[:-1].split(":", 1))) + "@" * bool(uri.login)
        try:
            filesystem, root = fs.FileSystem.from_uri(f"{ARROW_SCHEMES[uri.scheme]}://{login}{uri.host}/{uri.query}")
        except (ValueError, OSError) as error:
            kind = OSError if isinstance(error, OSError) else ValueError
            raise kind(f"{uri.place}{uri.path}: {Naming(secrets=uri.secrets).scrubbed(str(error))}") from None
    elif isinstance(filesystem, fs.FileSystem):
        if kind_of(filesystem) == "local":
            raise ValueError(f"{uri.place + uri.path!r} is not on the local file system that filesystem= names")
        root = "/" if uri.scheme in ("hdfs", "viewfs") else uri.place.partition("://")[2].partition("@")[0]
    else:
        top = f"{uri.scheme}://{uri.login}{uri.host}/"
        filesystem = filesystem or _fsspec_for(uri, top + uri.query)
        _require_fsspec(filesystem)
        if uri.scheme not in protocols_of(filesystem) and protocols_of(filesystem) & {"file", "memory"}:
            raise ValueError(f"{uri.place + uri.path!r} is not on the file system that filesystem= names")
        root = filesystem._strip_protocol(top + "_").removesuffix("_")
    return _store_over(filesystem, Naming(uri.place, join(root, ""), uri.secrets))


def _fsspec_for(uri: Uri, url: str) -> Any:
    try:
        from fsspec.core import url_to_fs

        return url_to_fs(url)[0]
    except ImportError as error:
        raise ImportError(f"{uri.scheme}:// needs fsspec and its driver for that scheme: {error}") from None


def _store_over(filesystem: Any, naming: Naming) -> RemoteStore:
    if isinstance(filesystem, fs.FileSystem):
        return (S3Store if kind_of(filesystem) == "s3" else ArrowStore)(filesystem, naming)
    _require_fsspec(filesystem)
    return FsspecStore(filesystem, naming)


def _require_fsspec(filesystem: Any) -> None:
    if not hasattr(filesystem, "cat_file"):
        raise TypeError(f"filesystem must be a pyarrow or fsspec file system, not {type(filesystem).__name__}")


def _escaped(text: str) -> str:
    return quote(unquote(text), safe="")
