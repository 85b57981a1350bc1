"""From a URI, or a path and a `filesystem`, to a store and a path in it.

Each store's module is imported when it is first needed, because the clients are slow to import.
"""

import os
import re
from collections.abc import Hashable
from typing import Any
from urllib.parse import parse_qsl, unquote

from pyarrow import fs

from tfr_arrow._storage.remote.arrow import ArrowStore
from tfr_arrow._storage.remote.base import RemoteStore, Spelling
from tfr_arrow._storage.remote.fsspec import FsspecStore, FsspecWebStore, protocols_of
from tfr_arrow._storage.remote.uris import WEB_SCHEMES, Uri, escaped
from tfr_arrow._storage.stores import URI, join
from tfr_arrow.errors import needing

# pyarrow's name for the file system of each scheme. fsspec serves the schemes that are not here.
KINDS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "abfs": "abfs", "abfss": "abfs"}
HADOOP_SCHEMES = "hdfs", "viewfs"
# The options of a URI are pyarrow's, and one of our own for a bucket whose reader pays. Some have no effect here.
URI_OPTIONS = {
    "s3": (
        "region scheme endpoint_override requester_pays connect_timeout request_timeout force_virtual_addressing "
        "tls_ca_file_path tls_ca_dir_path tls_verify_certificates allow_bucket_creation allow_bucket_deletion "
        "allow_delayed_open smart_defaults"
    ),
    "gcs": "scheme endpoint_override user_project location project_id retry_limit_seconds",
}
SWITCHES = "requester_pays", "force_virtual_addressing", "tls_verify_certificates"


def locate_remote(location: str, filesystem: Any, known: dict[Hashable, Any]) -> tuple[RemoteStore, str] | None:
    """None if `filesystem` is local disk. `known` keeps the stores that have been made."""
    if isinstance(filesystem, fs.PyFileSystem) and isinstance(filesystem.handler, fs.FSSpecHandler):
        filesystem = filesystem.handler.fs
    uri = Uri.parse(location) if URI.match(location) else None
    is_hub = type(filesystem).__name__ == "HfFileSystem" or (filesystem is None and uri and uri.scheme == "hf")
    if is_hub and not location.removeprefix("hf://").startswith("buckets/"):
        return _on_the_hub(location, filesystem, known)
    if uri is None:
        if isinstance(filesystem, fs.LocalFileSystem):
            return None
        if None not in known:
            known[None] = _store_over(filesystem, Spelling())
        return known[None], location
    if uri.scheme == "file":
        raise ValueError(f"a file URI has three slashes and an absolute path, unlike {uri.place + uri.path!r}")
    if uri.scheme in WEB_SCHEMES:
        if filesystem is not None:
            return FsspecWebStore(filesystem, Spelling(uri.place + uri.path, "", uri.secrets)), location
        from tfr_arrow._storage.remote.web import WebStore, web_path

        if uri.place not in known:
            known[uri.place] = WebStore({"site": uri.place}, Spelling())
        return known[uri.place], web_path(uri)
    key = uri.place, uri.login, uri.query
    if key not in known:
        known[key] = _connect(uri, filesystem)
        # A manifest names its neighbours without the options that it was itself reached with.
        known.setdefault((uri.place, "", ""), known[key])
    path = known[key].spelling.root + uri.path
    # In a file system with no buckets, the `name` of `scheme://name` may be a file, so it gets no final slash.
    is_bare = isinstance(known[key], FsspecStore) and not uri.path and not location.endswith("/")
    return known[key], path.rstrip("/") or path if is_bare else path


def _on_the_hub(location: str, filesystem: Any, known: dict[Hashable, Any]) -> tuple[RemoteStore, str]:
    with needing("tfr-arrow[hub]", "hf://"):
        from tfr_arrow._storage.remote.hub import HubStore, repository_of
    prefix, path = ("hf://", location.partition("://")[2]) if URI.match(location) else ("", location)
    key = prefix, repository_of(path)
    if key not in known:
        login = {name: getattr(filesystem, name, None) for name in ("endpoint", "token")}
        known[key] = HubStore({"repository": key[1], **login}, Spelling(prefix))
    return known[key], path


def _connect(uri: Uri, filesystem: Any) -> RemoteStore:
    if filesystem is None and uri.scheme in KINDS:
        options, root = _azure_options(uri) if KINDS[uri.scheme] == "abfs" else (_bucket_options(uri), uri.host)
        secrets = (*uri.secrets, *_secrets_among(options))
        return _cloud_store(KINDS[uri.scheme], options, Spelling(uri.place, join(root, ""), secrets))
    if filesystem is None and uri.scheme in HADOOP_SCHEMES:
        filesystem, root = _parsed_by_pyarrow(uri)
    elif isinstance(filesystem, fs.FileSystem):
        if _without_subtrees(filesystem)[0].type_name == "local":
            raise ValueError(f"{uri.place + uri.path!r} is not on the local file system that filesystem= names")
        root = "/" if uri.scheme in HADOOP_SCHEMES else uri.place.partition("://")[2].partition("@")[0]
    else:
        top = f"{uri.scheme}://{uri.login}{uri.host}/"
        filesystem = filesystem or _fsspec_for(uri, top + uri.query)
        _require_fsspec(filesystem)
        if uri.scheme not in protocols_of(filesystem) and protocols_of(filesystem) & {"file", "memory"}:
            raise ValueError(f"{uri.place + uri.path!r} is not on the file system that filesystem= names")
        root = filesystem._strip_protocol(top + "_").removesuffix("_")
    return _store_over(filesystem, Spelling(uri.place, join(root, ""), uri.secrets))


def _bucket_options(uri: Uri) -> dict[str, Any]:
    """The options of an S3 or Google URI. pyarrow's parser would go to the network for a region and credentials."""
    kind = KINDS[uri.scheme]
    options: dict[str, Any] = dict(parse_qsl(uri.query[1:].replace("+", "%2B"), keep_blank_values=True))
    if unknown := options.keys() - URI_OPTIONS[kind].split():
        known = ", ".join(URI_OPTIONS[kind].split())
        raise ValueError(f"{uri.place}{uri.path}: there is no option {min(unknown)!r}; the options are {known}")
    for name in options.keys() & SWITCHES:
        if options[name].lower() not in ("true", "false", "1", "0"):
            raise ValueError(f"{uri.place}{uri.path}: {name} must be true or false")
        options[name] = options[name].lower() in ("true", "1")
    user, _, password = map(unquote, uri.login[:-1].partition(":"))
    if user == "anonymous" and not password:
        return options | {"anonymous": True}
    if user and kind == "gcs":
        raise ValueError(f"{uri.place}{uri.path}: the only login that a gs:// URI can hold is anonymous@")
    return options | {"access_key": user, "secret_key": password}


def _azure_options(uri: Uri) -> tuple[dict[str, Any], str]:
    if "%" in uri.host:  # pyarrow would decode it, perhaps to bytes that are not text.
        raise ValueError(f"{uri.place}{uri.path}: the name of an account or a host cannot hold %")
    filesystem, root = _parsed_by_pyarrow(uri)
    options = _options_of(filesystem)
    options["credential_kind"] = dict(parse_qsl(uri.query[1:])).get("credential_kind", "default")
    options["account_key"] = unquote(uri.login[:-1].partition(":")[2])
    # pyarrow takes the whole query for the signature, with its own option in it.
    options["sas_token"] = "&".join(re.findall(r"[?&]((?!enable_tls=)[^&]+)", options["sas_token"]))
    return options, root


def _parsed_by_pyarrow(uri: Uri) -> tuple[fs.FileSystem, str]:
    login = ":".join(map(escaped, uri.login[:-1].split(":", 1))) + "@" * bool(uri.login)
    try:
        return fs.FileSystem.from_uri(f"{uri.scheme}://{login}{uri.host}/{uri.query}")
    except (ValueError, OSError) as error:
        kind = OSError if isinstance(error, OSError) else ValueError
        raise kind(f"{uri.place}{uri.path}: {Spelling(secrets=uri.secrets).scrubbed(str(error))}") from None


def _options_of(filesystem: fs.FileSystem) -> dict[str, Any]:
    """The arguments that one of pyarrow's cloud file systems was made with. Only its pickled form tells them."""
    options = dict(filesystem.__reduce__()[1][0])
    metadata = options.get("default_metadata") or {}
    return options | {"default_metadata": {os.fsdecode(name): os.fsdecode(value) for name, value in metadata.items()}}


def _secrets_among(options: dict[str, Any]) -> tuple[str, ...]:
    names = "secret_key", "session_token", "access_token", "account_key", "sas_token", "client_secret"
    return tuple(options[name] for name in names if len(options.get(name) or "") > 3)


def _without_subtrees(filesystem: fs.FileSystem) -> tuple[fs.FileSystem, str]:
    """The file system at the bottom, and the folder in it that paths start from."""
    base = ""
    while isinstance(filesystem, fs.SubTreeFileSystem):
        filesystem, base = filesystem.base_fs, filesystem.base_path + base
    return filesystem, base


def _store_over(filesystem: Any, spelling: Spelling) -> RemoteStore:
    if not isinstance(filesystem, fs.FileSystem):
        _require_fsspec(filesystem)
        return FsspecStore(filesystem, spelling)
    bottom, base = _without_subtrees(filesystem)
    if bottom.type_name not in KINDS.values():
        return ArrowStore(filesystem, spelling)
    # pyarrow's cloud clients cannot name a version or abandon an upload, and Google's misses folders. So only their
    # options are used.
    options = _options_of(bottom) | {"base": base}
    secrets = (*spelling.secrets, *_secrets_among(options))
    return _cloud_store(bottom.type_name, options, Spelling(spelling.prefix, spelling.root, secrets))


def _cloud_store(kind: str, options: dict[str, Any], spelling: Spelling) -> RemoteStore:
    if kind == "s3":
        from tfr_arrow._storage.remote.s3 import S3Store

        return S3Store(options, spelling)
    if kind == "gcs":
        from tfr_arrow._storage.remote.gcs import GcsStore

        return GcsStore(options, spelling)
    from tfr_arrow._storage.remote.azure import AzureStore

    return AzureStore(options, spelling)


def _fsspec_for(uri: Uri, url: str) -> Any:
    with needing("fsspec", f"{uri.scheme}://"):
        from fsspec.core import url_to_fs
    try:
        return url_to_fs(url)[0]
    except ImportError as error:  # fsspec's message names the driver's package.
        raise ImportError(f"{uri.scheme}:// needs fsspec's driver for that scheme: {error}") from None


def _require_fsspec(filesystem: Any) -> None:
    if not hasattr(filesystem, "cat_file"):
        raise TypeError(f"filesystem must be a pyarrow or fsspec file system, not {type(filesystem).__name__}")
