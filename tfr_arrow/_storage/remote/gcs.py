"""Google Cloud Storage, through its JSON API. The options are those of pyarrow's `GcsFileSystem`.

google-auth finds the credentials. Google's own client for storage would bring bounds on the version of protobuf.
"""

import base64
import json
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

import crc32c

from tfr_arrow._storage.remote.base import REQUEST_ATTEMPTS, Version
from tfr_arrow._storage.remote.buckets import BucketStore
from tfr_arrow._storage.remote.services import Reply, file_size, next_page, total_size
from tfr_arrow._storage.remote.sessions import new_session, range_of, request
from tfr_arrow._storage.stores import Entry

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
HOW_TO_LOG_IN = (
    "no Google credentials were used: run `gcloud auth application-default login`, "
    "or set GOOGLE_APPLICATION_CREDENTIALS to the path of a key file"
)
LISTED_FIELDS = "items(name,size,generation,updated),prefixes,nextPageToken"
# Where the keys of pyarrow's `default_metadata` go. Any other key is the user's own metadata.
UPLOAD_PARAMETERS = ("kmsKeyName", "predefinedAcl")
OBJECT_FIELDS = {
    "Cache-Control": "cacheControl",
    "Content-Disposition": "contentDisposition",
    "Content-Encoding": "contentEncoding",
    "Content-Language": "contentLanguage",
    "Content-Type": "contentType",
    "customTime": "customTime",
    "storageClass": "storageClass",
}


class GoogleClient:
    """Requests are anonymous until one is refused, unless there is a file of credentials.

    The only other place to look is a metadata server, and that takes many seconds on a machine that has none.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        endpoint = options.get("endpoint_override")
        if endpoint and "://" not in endpoint:
            endpoint = f"{options.get('scheme') or ('http' if options.get('anonymous') else 'https')}://{endpoint}"
        emulator = os.environ.get("CLOUD_STORAGE_EMULATOR_ENDPOINT")
        self.site = (emulator or endpoint or "https://storage.googleapis.com").rstrip("/")
        self.session = new_session(self.site)
        self._credentials: Any = None
        self._has_searched = bool(options.get("anonymous") or emulator)
        self._lock = threading.Lock()
        if any(map(options.get, ("access_token", "target_service_account", "user_project"))) or _has_credentials_file():
            self._log_in()

    def request(self, method: str, url: str, headers: Mapping[str, str] | None = None, **arguments: Any) -> Any:
        headers, used = dict(headers or {}), self._credentials
        if used:
            self._authorize(headers)
        if project := self.options.get("user_project"):
            arguments["params"] = {**arguments.get("params", {}), "userProject": project}
        try:
            return request(self.session, method, url, headers=headers, **arguments)
        except PermissionError as error:
            if used:
                raise
            self._log_in()
            if not self._credentials:
                raise PermissionError(f"{error}; {HOW_TO_LOG_IN}") from None
        return self.request(method, url, headers, **arguments)

    def _authorize(self, headers: dict[str, str]) -> None:
        from google.auth.exceptions import RefreshError
        from google.auth.transport.requests import Request

        with self._lock:
            try:
                if not self._credentials.valid:
                    self._credentials.refresh(Request())
            except RefreshError as error:
                raise PermissionError(f"{error}; run `gcloud auth application-default login`") from None
            self._credentials.apply(headers)

    def _log_in(self) -> None:
        with self._lock:
            if not self._has_searched:
                self._credentials = _find_credentials(self.options)
                self._has_searched = True


def _has_credentials_file() -> bool:
    """Whether there is a file in one of the places that Application Default Credentials are documented to be."""
    settings = os.environ.get("APPDATA", "") if os.name == "nt" else os.path.expanduser("~/.config")
    folder = os.environ.get("CLOUDSDK_CONFIG") or os.path.join(settings, "gcloud")
    is_named = bool(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"))
    return is_named or os.path.exists(os.path.join(folder, "application_default_credentials.json"))


def _find_credentials(options: Mapping[str, Any]) -> Any:
    import google.auth  # Reading a public bucket should not pay for these imports.
    from google.auth import exceptions, impersonated_credentials
    from google.oauth2.credentials import Credentials

    try:
        found = Credentials(token) if (token := options.get("access_token")) else google.auth.default(SCOPES)[0]
    except exceptions.DefaultCredentialsError:
        if _has_credentials_file():
            raise
        return None
    account = options.get("target_service_account")
    return impersonated_credentials.Credentials(found, account, SCOPES) if account else found


@dataclass
class ResumableUpload:
    url: str
    checksum: Any = field(default_factory=crc32c.CRC32CHash)
    sent_bytes: int = 0


class GcsStore(BucketStore):
    kind = "gcs"
    parts_in_flight = 1  # A resumable upload takes its parts in order.

    def _connect(self) -> GoogleClient:
        return GoogleClient(self.options)

    def _url(self, bucket: str, key: str | None = None, service: str = "") -> str:
        objects = f"{self.client.site}{service}/storage/v1/b/{quote(bucket, '')}/o"
        return objects if key is None else f"{objects}/{quote(key, '')}"

    def _json(self, method: str, url: str, **arguments: Any) -> Any:
        return json.loads(self.client.request(method, url, **arguments).content)

    def _head(self, bucket: str, key: str) -> Entry:
        return _described(self._json("GET", self._url(bucket, key)))

    def _list(self, bucket: str, prefix: str, *, recursive: bool, page_size: int = 1000) -> Iterator[Entry]:
        query = {
            "prefix": prefix,
            "maxResults": page_size,
            "fields": LISTED_FIELDS,
            "delimiter": None if recursive else "/",
        }
        while True:
            page = self._json("GET", self._url(bucket), params=query)
            yield from map(_described, page.get("items", ()))
            yield from (Entry(folder, True, 0, None) for folder in page.get("prefixes", ()))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = next_page(page["nextPageToken"], query.get("pageToken"))

    def _get(self, entry: Entry, offset: int, size: int, tag: str | None) -> Reply:
        # Unless gzip is accepted, Google inflates an object that is marked as gzip, and ignores the range.
        headers = {"Range": f"bytes={offset}-{offset + size - 1}", "Accept-Encoding": "gzip"}
        query = {"alt": "media", "ifGenerationMatch": tag}
        reply = self.client.request("GET", self._url(*self.split(entry.path)), headers, params=query)
        told = reply.headers.get
        return Reply(range_of(reply, offset, size), total_size(told("Content-Range")), told("X-Goog-Generation"))

    def _copy(self, bucket: str, key: str, new_bucket: str, new_key: str) -> None:
        url = f"{self._url(bucket, key)}/rewriteTo/b/{quote(new_bucket, '')}/o/{quote(new_key, '')}"
        query = {f"destination{name[0].upper()}{name[1:]}": value for name, value in self._parameters.items()}
        while not (progress := self._json("POST", url, params=query, json={}))["done"]:
            query["rewriteToken"] = progress["rewriteToken"]

    def _delete(self, bucket: str, key: str) -> None:
        _ = self.client.request("DELETE", self._url(bucket, key)).content  # Reading it frees the connection.

    def put(self, bucket: str, key: str, content: bytes) -> None:
        self.send_part(self.begin_upload(bucket, key), 1, 0, content, True)

    def begin_upload(self, bucket: str, key: str) -> ResumableUpload:
        metadata = self.options.get("default_metadata") or {}
        if "encryptionKeyBase64" in metadata:
            raise OSError("an object cannot be written with a key of your own; use kmsKeyName in default_metadata")
        described = {"name": key} | {OBJECT_FIELDS[name]: metadata[name] for name in metadata.keys() & OBJECT_FIELDS}
        if own := {name: metadata[name] for name in metadata.keys() - {*OBJECT_FIELDS, *UPLOAD_PARAMETERS}}:
            described["metadata"] = own
        query = {"uploadType": "resumable", "name": key, **self._parameters}
        reply = self.client.request("POST", self._url(bucket, service="/upload"), params=query, json=described)
        _ = reply.content  # Reading it frees the connection.
        return ResumableUpload(reply.headers["Location"])

    def send_part(self, upload: ResumableUpload, number: int, offset: int, content: bytes, is_last: bool) -> None:
        if offset != upload.sent_bytes:
            raise OSError("an earlier part of the upload failed")
        end = offset + len(content)
        upload.checksum.update(content)
        # Google refuses the object if what it has received has another checksum.
        headers = {"X-Goog-Hash": f"crc32c={base64.b64encode(upload.checksum.digest()).decode()}"} if is_last else {}
        for _attempt in range(REQUEST_ATTEMPTS):
            start = upload.sent_bytes
            span = f"{start}-{end - 1}" if start < end else "*"
            headers["Content-Range"] = f"bytes {span}/{end if is_last else '*'}"
            reply = self.client.request("PUT", upload.url, headers, data=content[start - offset :])
            _ = reply.content
            # Status 308 says how much has been kept, which may be less than was sent.
            kept = int(reply.headers["Range"].rpartition("-")[2]) + 1 if "Range" in reply.headers else 0
            upload.sent_bytes = max(kept, offset) if reply.status_code == 308 else end
            if reply.status_code != 308 or (upload.sent_bytes == end and not is_last):
                return
        raise OSError("the server did not keep what was uploaded")

    def complete_upload(self, upload: ResumableUpload, receipts: list[Any]) -> None:
        """The last part has completed it."""

    def abort_upload(self, upload: ResumableUpload) -> None:
        self.client.request("DELETE", upload.url, also=[499]).close()

    @property
    def _parameters(self) -> dict[str, str]:
        metadata = self.options.get("default_metadata") or {}
        return {name: metadata[name] for name in UPLOAD_PARAMETERS if name in metadata}


def _described(item: Mapping[str, Any]) -> Entry:
    nanoseconds = round(datetime.fromisoformat(item["updated"]).timestamp() * 1e6) * 1000 if "updated" in item else 0
    return Entry(item["name"], False, file_size(item["size"]), Version(str(item.get("generation", "")), nanoseconds))
