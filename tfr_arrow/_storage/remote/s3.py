"""Amazon S3 and the servers that imitate it, through botocore. The options are those of pyarrow's `S3FileSystem`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import quote

import botocore.session
from botocore import UNSIGNED, credentials, exceptions
from botocore.config import Config
from botocore.loaders import create_loader

from tfr_arrow._storage.remote.base import (
    REQUEST_ATTEMPTS,
    REQUESTS_IN_FLIGHT,
    TIMEOUT_SECONDS,
    Version,
    status_error,
)
from tfr_arrow._storage.remote.buckets import BucketStore
from tfr_arrow._storage.remote.services import Reply, file_size, next_page, total_size
from tfr_arrow._storage.stores import Entry

LARGEST_COPY_BYTES = 5 * 10**9
COPY_PART_BYTES = 1 << 30
HEADERS_OF_OBJECTS = ("ACL", "Cache-Control", "Content-Type", "Content-Language", "Expires")
HOW_TO_LOG_IN = "no AWS credentials were used: run `aws configure`, or set AWS_PROFILE or AWS_ACCESS_KEY_ID"
# Reading the description of S3's interface takes most of the time that making a client does.
_shared_loader = cache(create_loader)


class S3Store(BucketStore):
    kind = "s3"
    broken_reply = exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError

    def _connect(self) -> Any:
        option = self.options.get
        session = botocore.session.Session()
        session.register_component("data_loader", _shared_loader())
        if option("access_key"):
            session.set_credentials(option("access_key"), option("secret_key"), option("session_token") or None)
        elif option("role_arn"):
            session = _in_role(session, self.options)
        is_anonymous = bool(option("anonymous")) or session.get_credentials() is None
        endpoint = option("endpoint_override") or None
        if endpoint and "://" not in endpoint:
            endpoint = f"{option('scheme', 'https')}://{endpoint}"
        config = Config(
            signature_version=UNSIGNED if is_anonymous else None,
            max_pool_connections=2 * REQUESTS_IN_FLIGHT,
            retries={"mode": "standard", "total_max_attempts": REQUEST_ATTEMPTS},
            connect_timeout=_seconds(option("connect_timeout")),
            read_timeout=_seconds(option("request_timeout")),
            proxies=_proxies(option("proxy_options")),
            s3={"addressing_style": "virtual"} if option("force_virtual_addressing") else None,
            parameter_validation=False,
            # Many other servers refuse the checksums that Amazon's clients send by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        verify = False if option("tls_verify_certificates") is False else option("tls_ca_file_path") or None
        return session.create_client("s3", option("region") or None, None, True, verify, endpoint, config=config)

    def _call(self, operation: str, **arguments: Any) -> Any:
        payer = {"RequestPayer": "requester"} if self.options.get("requester_pays") else {}
        return getattr(self.client, operation)(**arguments, **payer)

    def _explained(self, error: Exception) -> Exception:
        if not isinstance(error, exceptions.ClientError):
            return error
        status, told = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response.get("Error", {})
        advice = f"; {HOW_TO_LOG_IN}" if status == 403 and self.client.meta.config.signature_version is UNSIGNED else ""
        return status_error(status, f"{told.get('Message') or told.get('Code', '')}{advice}")

    def _head(self, bucket: str, key: str) -> Entry:
        reply = self._call("head_object", Bucket=bucket, Key=key)
        return Entry(key, False, file_size(reply["ContentLength"]), _version(reply))

    def _list(self, bucket: str, prefix: str, *, recursive: bool, page_size: int = 1000) -> Iterator[Entry]:
        arguments = {"Bucket": bucket, "Prefix": prefix, "MaxKeys": page_size} | (
            {} if recursive else {"Delimiter": "/"}
        )
        while True:
            page = self._call("list_objects_v2", **arguments)
            for item in page.get("Contents", ()):
                yield Entry(item["Key"], False, file_size(item["Size"]), _version(item))
            yield from (Entry(item["Prefix"], True, 0, None) for item in page.get("CommonPrefixes", ()))
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = next_page(
                page["NextContinuationToken"], arguments.get("ContinuationToken")
            )

    def _get(self, entry: Entry, offset: int, size: int, tag: str | None) -> Reply:
        bucket, key = self.split(entry.path)
        condition = {"IfMatch": f'"{tag}"'} if tag else {}
        reply = self._call(
            "get_object", Bucket=bucket, Key=key, Range=f"bytes={offset}-{offset + size - 1}", **condition
        )
        return Reply(reply["Body"].read(), total_size(reply.get("ContentRange")), reply.get("ETag", "").strip('"'))

    def _copy(self, bucket: str, key: str, new_bucket: str, new_key: str) -> None:
        source, size = {"Bucket": bucket, "Key": key}, self._head(bucket, key).size or 0
        if size <= LARGEST_COPY_BYTES:
            self._call("copy_object", Bucket=new_bucket, Key=new_key, CopySource=source, **self._headers)
            return

        def copy_part(start: int) -> Any:
            number, last = start // COPY_PART_BYTES + 1, min(start + COPY_PART_BYTES, size) - 1
            part = {"PartNumber": number, "CopySource": source, "CopySourceRange": f"bytes={start}-{last}"}
            return {
                "PartNumber": number,
                "ETag": self._call("upload_part_copy", **upload, **part)["CopyPartResult"]["ETag"],
            }

        upload = self.begin_upload(new_bucket, new_key)
        try:
            self.complete_upload(upload, self.each(copy_part, range(0, size, COPY_PART_BYTES)))
        except BaseException:
            with suppress(exceptions.BotoCoreError, exceptions.ClientError):
                self.abort_upload(upload)
            raise

    def _delete(self, bucket: str, key: str) -> None:
        self._call("delete_object", Bucket=bucket, Key=key)

    def put(self, bucket: str, key: str, content: bytes) -> None:
        self._call("put_object", Bucket=bucket, Key=key, Body=content, **self._headers)

    def begin_upload(self, bucket: str, key: str) -> Any:
        reply = self._call("create_multipart_upload", Bucket=bucket, Key=key, **self._headers)
        return {"Bucket": bucket, "Key": key, "UploadId": reply["UploadId"]}

    def send_part(self, upload: Any, number: int, offset: int, content: bytes, is_last: bool) -> Any:
        return {
            "PartNumber": number,
            "ETag": self._call("upload_part", **upload, PartNumber=number, Body=content)["ETag"],
        }

    def complete_upload(self, upload: Any, receipts: list[Any]) -> None:
        self._call("complete_multipart_upload", **upload, MultipartUpload={"Parts": receipts})

    def abort_upload(self, upload: Any) -> None:
        self._call("abort_multipart_upload", **upload)

    @property
    def _headers(self) -> dict[str, str]:
        metadata = self.options.get("default_metadata") or {}
        return {name.replace("-", ""): metadata[name] for name in HEADERS_OF_OBJECTS if name in metadata}


def _version(described: Mapping[str, Any]) -> Version:
    modified = described.get("LastModified")
    # Resume journals store this float as text, so the order of these operations, which rounds it, must not change.
    seconds = round(modified.timestamp() * 1000) * 10**6 / 1e9 if modified else 0
    return Version(described.get("ETag", "").strip('"'), seconds)


def _seconds(timeout: str | float | None) -> float:
    """pyarrow writes -1 for a timeout that was not set."""
    return float(timeout) if timeout and float(timeout) > 0 else TIMEOUT_SECONDS


def _proxies(proxy: Mapping[str, Any] | None) -> dict[str, str] | None:
    if not proxy or not proxy["host"]:
        return None
    login = f"{quote(proxy['username'], '')}:{quote(proxy['password'], '')}@" if proxy["username"] else ""
    return dict.fromkeys(("http", "https"), f"{proxy['scheme']}://{login}{proxy['host']}:{proxy['port']}")


def _in_role(session: Any, options: Mapping[str, Any]) -> Any:
    """A session whose credentials are those of a role, which the given session assumes."""
    wanted = {"RoleSessionName": options["session_name"], "ExternalId": options["external_id"]}
    extra = {name: value for name, value in wanted.items() if value}
    fetcher = credentials.AssumeRoleCredentialFetcher(
        session.create_client, session.get_credentials(), options["role_arn"], extra
    )

    class Role(credentials.CredentialProvider):
        def load(self) -> Any:
            return credentials.DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")

    in_role = botocore.session.Session()
    in_role.register_component("credential_provider", credentials.CredentialResolver([Role()]))
    return in_role
