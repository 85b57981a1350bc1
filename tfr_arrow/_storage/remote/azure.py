"""Azure Blob Storage and Data Lake Storage. The options are those of pyarrow's `AzureFileSystem`."""

import contextlib
import secrets
import time
from collections.abc import Iterator, Mapping
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError
from azure.core.pipeline.transport import RequestsTransport
from azure.storage.blob import BlobPrefix, BlobServiceClient, LinearRetry
from requests import Session
from requests.adapters import HTTPAdapter

from tfr_arrow._storage.remote.base import (
    BACKOFF_SECONDS,
    REQUEST_ATTEMPTS,
    REQUESTS_IN_FLIGHT,
    Version,
    status_error,
)
from tfr_arrow._storage.remote.buckets import BucketStore
from tfr_arrow._storage.remote.services import Reply, total_size
from tfr_arrow._storage.stores import Entry

HOW_TO_LOG_IN = "to log in, run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"
# azure.identity's class for each `credential_kind` of a URI.
CREDENTIAL_KINDS = {
    "default": "DefaultAzureCredential",
    "cli": "AzureCliCredential",
    "workload_identity": "WorkloadIdentityCredential",
    "environment": "EnvironmentCredential",
}


class AzureStore(BucketStore):
    kind = "abfs"
    broken_reply = ()  # The client retries those itself.

    def _connect(self) -> BlobServiceClient:
        account, authority = self.options["account_name"], self.options["blob_storage_authority"]
        place = account + authority if authority.startswith(".") else f"{authority}/{account}"
        session = Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(pool_maxsize=2 * REQUESTS_IN_FLIGHT))
        pause = 4 * BACKOFF_SECONDS
        return BlobServiceClient(
            f"{self.options['blob_storage_scheme']}://{place}",
            _credential(self.options),
            transport=RequestsTransport(session=session, connection_data_block_size=1 << 20),
            # By default the client would wait for a minute between three attempts.
            retry_policy=LinearRetry(pause, REQUEST_ATTEMPTS - 1, random_jitter_range=pause),  # type: ignore[arg-type]
            max_single_get_size=1 << 40,
        )

    def _blob(self, bucket: str, key: str) -> Any:
        return self.client.get_blob_client(bucket, key)

    def _explained(self, error: Exception) -> Exception:
        if not isinstance(error, HttpResponseError):
            return error
        if error.status_code is None and isinstance(error, ClientAuthenticationError):
            return PermissionError(f"{str(error).splitlines()[0]} ({HOW_TO_LOG_IN})")
        if not error.status_code or error.status_code < 400:
            return error
        advice = f"; {HOW_TO_LOG_IN}" if error.status_code == 401 else ""
        return status_error(error.status_code, f"{error.reason}{advice}")

    def _head(self, bucket: str, key: str) -> Entry:
        return _described(key, self._blob(bucket, key).get_blob_properties())

    def _list(self, bucket: str, prefix: str, *, recursive: bool, page_size: int = 5000) -> Iterator[Entry]:
        container = self.client.get_container_client(bucket)
        listing = container.list_blobs if recursive else container.walk_blobs
        for item in listing(prefix or None, include=["metadata"], results_per_page=page_size):
            yield Entry(item.name, True, 0, None) if isinstance(item, BlobPrefix) else _described(item.name, item)

    def _get(self, entry: Entry, offset: int, size: int, tag: str | None) -> Reply:
        condition = {"etag": f'"{tag}"', "match_condition": MatchConditions.IfNotModified} if tag else {}
        download = self._blob(*self.split(entry.path)).download_blob(offset, size, decompress=False, **condition)
        told = download.properties
        return Reply(download.readall(), total_size(told.content_range), told.etag.strip('"'))

    def _copy(self, bucket: str, key: str, new_bucket: str, new_key: str) -> None:
        target = self._blob(new_bucket, new_key)
        status = target.start_copy_from_url(self._blob(bucket, key).url)["copy_status"]
        while status == "pending":
            time.sleep(BACKOFF_SECONDS)
            status = target.get_blob_properties().copy.status
        if status != "success":
            raise OSError(f"the copy to this name has {status}")

    def _delete(self, bucket: str, key: str) -> None:
        self._blob(bucket, key).delete_blob()

    def remove_if_empty(self, folder: str) -> None:
        """A hierarchical namespace has true folders, and refuses to delete one that is not empty."""
        with contextlib.suppress(OSError), self.blaming(folder):
            bucket, key = self.split(folder.rstrip("/"))
            if key and self._head(bucket, key).is_folder:
                self._delete(bucket, key)

    def put(self, bucket: str, key: str, content: bytes) -> None:
        self._blob(bucket, key).upload_blob(content, overwrite=True)

    def begin_upload(self, bucket: str, key: str) -> Any:
        return self._blob(bucket, key), secrets.token_hex(8)

    def send_part(self, upload: Any, number: int, offset: int, content: bytes, is_last: bool) -> str:
        blob, upload_id = upload
        blob.stage_block(block_id := f"{upload_id}{number:05d}", content)
        return block_id

    def complete_upload(self, upload: Any, receipts: list[Any]) -> None:
        upload[0].commit_block_list(receipts)

    def abort_upload(self, upload: Any) -> None:
        """Azure has no such request. It drops blocks that are not committed within a week."""


def _credential(options: Mapping[str, Any]) -> Any:
    kind = options.get("credential_kind", "default")
    if options["account_key"]:
        return {"account_name": options["account_name"], "account_key": options["account_key"]}
    if options["sas_token"] or kind == "anonymous":
        return options["sas_token"] or None
    from azure import identity  # It is slow to import.

    if options["client_secret"]:
        return identity.ClientSecretCredential(options["tenant_id"], options["client_id"], options["client_secret"])
    if options["client_id"]:
        return identity.ManagedIdentityCredential(client_id=options["client_id"])
    return getattr(identity, CREDENTIAL_KINDS[kind])()


def _described(key: str, blob: Any) -> Entry:
    # This is how a hierarchical namespace shows a folder.
    is_folder = any(name.lower() == "hdi_isfolder" and value == "true" for name, value in (blob.metadata or {}).items())
    return Entry(key, is_folder, blob.size, Version(blob.etag.strip('"'), int(blob.last_modified.timestamp()) * 10**9))
