"""A server on loopback for each kind of store, behind the relay of `s3_server`, with the interface of its `Bucket`.

Google's is gcp-storage-emulator and Azure's is Azurite. The web server and the Hub are written here, from their
documentation. No client is ever left to search for credentials, so none looks for a cloud's metadata address.
"""

import base64
import hashlib
import json
import re
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest
import requests
from pyarrow import fs

from tests.s3_server import Relay, RelayServer, serving_s3

AZURE_KEY = base64.b64encode(b"a key for the tests").decode()
SIGNATURE = "hush/hush"


class Place:
    def __init__(self, relay):
        relay.reset()
        self.relay, self.requests = relay, relay.requests
        self.name = f"bucket-{uuid.uuid4().hex[:8]}"
        self.host = f"127.0.0.1:{relay.server_port}"

    def meddle(self, function):
        self.relay.meddle = function


@contextmanager
def running(command, **options):
    """Run a server, whose command takes a port last. Gives the port once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, str(port)], **quiet, **options) as process:
        try:
            while True:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                assert process.poll() is None, f"{command[0]} did not start"
                time.sleep(0.05)
            yield port
        finally:
            process.kill()


class GoogleRelay(Relay):
    """Adds what Google documents and the emulator leaves out: `ifGenerationMatch`, and pages of a listing."""

    def answer(self, body):
        url = urlsplit(self.path)
        query = {name: value for name, [value] in parse_qs(url.query).items()}
        if wanted := query.get("ifGenerationMatch"):
            now = requests.get(f"http://127.0.0.1:{self.server.upstream_port}{url.path}")
            if now.ok and str(now.json()["generation"]) != wanted:
                return 412, [("Content-Length", "0")], b""
        if self.command != "GET" or not url.path.endswith("/o"):
            return super().answer(body)
        self.path = re.sub(r"&(maxResults|pageToken)=\w+", "", self.path)
        status, _, content = super().answer(body)
        listing, start = json.loads(content or "{}"), int(query.get("pageToken", 0))
        items, stop = listing.get("items", []), start + min(int(query.get("maxResults", 25)), 25)
        page = {"items": items[start:stop], "prefixes": [] if start else listing.get("prefixes", [])}
        return as_json(page | ({"nextPageToken": str(stop)} if stop < len(items) else {}), status)


def as_json(value, status=200, headers=()):
    content = json.dumps(value).encode()
    return status, [("Content-Length", str(len(content))), ("Content-Type", "application/json"), *headers], content


class GoogleBucket(Place):
    def __init__(self, relay):
        super().__init__(relay)
        self.site = f"http://127.0.0.1:{relay.upstream_port}"
        requests.post(f"{self.site}/storage/v1/b", json={"name": self.name}).raise_for_status()
        self.filesystem = fs.GcsFileSystem(anonymous=True, scheme="http", endpoint_override=self.host)

    def uri(self, key="", login="anonymous@"):
        return f"gs://{login}{self.name}/{key}?scheme=http&endpoint_override={self.host}"

    def put(self, key, content):
        upload = requests.post(
            f"{self.site}/upload/storage/v1/b/{self.name}/o?uploadType=resumable", json={"name": key}
        )
        requests.put(upload.headers["Location"], content).raise_for_status()

    def get(self, key):
        return requests.get(f"{self.site}/download/storage/v1/b/{self.name}/o/{quote(key, '')}?alt=media").content

    def delete(self, key):
        requests.delete(f"{self.site}/storage/v1/b/{self.name}/o/{quote(key, '')}").raise_for_status()

    def objects(self):
        listing = requests.get(f"{self.site}/storage/v1/b/{self.name}/o").json()
        return sorted(item["name"] for item in listing.get("items", ()))


@contextmanager
def serving_gcs():
    pytest.importorskip("gcp_storage_emulator", reason="Google's tests need gcp-storage-emulator")
    code = "import sys, gcp_storage_emulator.server as s; s.create_server('127.0.0.1', int(sys.argv[1]), True).run()"
    with running([sys.executable, "-c", code]) as port, RelayServer(GoogleRelay, port) as relay:
        yield lambda: GoogleBucket(relay)


class AzureContainer(Place):
    def __init__(self, relay):
        from azure.storage.blob import BlobServiceClient

        super().__init__(relay)
        login = {"account_name": "tests", "account_key": AZURE_KEY}
        service = BlobServiceClient(f"http://127.0.0.1:{relay.upstream_port}/tests", login)
        self.client = service.create_container(self.name)
        blob = {"blob_storage_authority": self.host, "blob_storage_scheme": "http"}
        self.filesystem = fs.AzureFileSystem(
            **login, **blob, dfs_storage_authority=self.host, dfs_storage_scheme="http"
        )

    def uri(self, key=""):
        return f"abfs://tests:{quote(AZURE_KEY, '')}@{self.host}/{self.name}/{key}?enable_tls=false"

    def put(self, key, content):
        self.client.upload_blob(key, content, overwrite=True)

    def get(self, key):
        return self.client.download_blob(key).readall()

    def delete(self, key):
        self.client.delete_blob(key)

    def objects(self):
        return list(self.client.list_blob_names())


@contextmanager
def serving_azure():
    if not shutil.which("azurite-blob"):
        pytest.skip("Azure's tests need Azurite, from npm")
    options = "--disableTelemetry --inMemoryPersistence --skipApiVersionCheck --silent --blobHost 127.0.0.1 --blobPort"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AZURITE_ACCOUNTS", f"tests:{AZURE_KEY}")
        with running([shutil.which("azurite-blob"), *options.split()]) as port, RelayServer(Relay, port) as relay:
            yield lambda: AzureContainer(relay)


class WebServer(Relay):
    """Serves `server.files` to GET requests that have the signature."""

    def answer(self, body):
        url = urlsplit(self.path)
        if self.command != "GET" or parse_qs(url.query).get("sig") != [SIGNATURE]:
            return as_json({}, 403)
        return self.file(self.server.files.get(unquote(url.path[1:])))

    def file(self, content):
        if content is None:
            return as_json({}, 404)
        etag = f'"{hashlib.sha1(content).hexdigest()}"'
        if self.headers.get("If-Match", etag) != etag:
            return as_json({}, 412)
        if "Range" not in self.headers:
            return 200, [("Content-Length", str(len(content))), ("ETag", etag)], content
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if not (part := content[first : last + 1]):
            return as_json({}, 416)
        span = f"bytes {first}-{first + len(part) - 1}/{len(content)}"
        return 206, [("Content-Length", str(len(part))), ("Content-Range", span), ("ETag", etag)], part


class Site(Place):
    def __init__(self, relay):
        super().__init__(relay)
        self.files = relay.files = {}

    def uri(self, key=""):
        return f"http://{self.host}/{quote(key)}?expires=1&sig={SIGNATURE}"

    def put(self, key, content):
        self.files[key] = content

    def delete(self, key):
        del self.files[key]


@contextmanager
def serving_http():
    with RelayServer(WebServer) as relay:
        yield lambda: Site(relay)


class HubServer(WebServer):
    """One dataset, whose `server.commits` are dicts of files. A download is redirected to another host's name."""

    def answer(self, body):
        url, commits = urlsplit(self.path), self.server.commits
        path = unquote(url.path)
        if path.startswith("/content/"):
            commit, name = path.removeprefix("/content/").split("/", 1)
            return as_json({}, 400) if self.headers["Authorization"] else self.file(commits[int(commit)].get(name))
        action, revision, name = re.fullmatch(r"(?:/api)?/datasets/we/[\w-]+/?(\w*)/?([^/]*)/?(.*)", path).groups()
        commit = len(commits) - 1 if revision in ("", "main") else int(revision)
        if action == "resolve":
            target = f"http://localhost:{self.server.server_port}/content/{commit}/{quote(name)}?sig={SIGNATURE}"
            return as_json({}, 302, [("Location", target)])
        if action != "tree":
            return as_json({"id": "we/data", "sha": f"{commit:040d}"})
        items = {}
        for key, content in commits[commit].items():
            items[key] = {"type": "file", "path": key, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            while key := key.rpartition("/")[0]:
                items[key] = {"type": "directory", "path": key, "oid": "0"}
        is_recursive = "recursive=true" in url.query.lower()
        below = [key for key in items if key.startswith(f"{name}/" if name else "")]
        found = [items[key] for key in below if is_recursive or key.rpartition("/")[0] == name]
        return as_json(found) if found or not name else as_json({}, 404, [("X-Error-Code", "EntryNotFound")])


class Repository(Place):
    def __init__(self, relay):
        super().__init__(relay)
        self.commits = relay.commits = [{}]

    def uri(self, key=""):
        return f"hf://datasets/we/{self.name}/{key}"

    def put(self, key, content):
        self.commits.append(self.commits[-1] | {key: content})

    def api_calls(self):
        return sum(path.startswith("/api/") for _, path in self.requests)


@contextmanager
def serving_hub():
    constants = pytest.importorskip("huggingface_hub.constants", reason="the Hub's tests need huggingface_hub")
    with RelayServer(HubServer) as relay, pytest.MonkeyPatch.context() as patch:
        endpoint = f"http://127.0.0.1:{relay.server_port}"
        # The library has read its environment already, and a new process will read it again.
        patch.setattr(constants, "ENDPOINT", endpoint)
        patch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        for name, value in {"HF_ENDPOINT": endpoint, "HF_TOKEN": "hf_tests", "HF_HUB_DISABLE_TELEMETRY": "1"}.items():
            patch.setenv(name, value)
        yield lambda: Repository(relay)


SERVERS = {"s3": serving_s3, "gcs": serving_gcs, "azure": serving_azure, "http": serving_http, "hub": serving_hub}
