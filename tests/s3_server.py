"""moto's S3 server on loopback, behind a relay that counts requests and can break them off."""

import http.client
import logging
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

KEY, SECRET = "AKIDFORTESTS", "top/secret+key"
# Without these the clients look for a cloud's metadata address, and for a user's own settings.
LOOPBACK_ONLY = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


class Relay(BaseHTTPRequestHandler):
    """The server's `meddle(method, path, headers)` sees each request first, and may return "break" or a status.

    A status may come with headers, as a pair.
    """

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        self.server.requests.append((self.command, self.path))
        verdict = self.server.meddle(self.command, self.path, self.headers)
        if verdict == "break" and self.command != "GET":
            self.rfile.read1(1000) if int(self.headers.get("Content-Length", 0)) else None
            self.close_connection = True
            return
        body = self.body()
        if isinstance(verdict, int | tuple):
            status, headers = verdict if isinstance(verdict, tuple) else (verdict, {})
            return self.reply(status, [("Content-Length", "0"), *headers.items()], b"")
        status, headers, content = self.answer(body)
        self.close_connection = verdict == "break"
        self.server.sent.append(len(content))
        self.reply(status, headers, content[: len(content) // 2] if verdict else content)

    def answer(self, body):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        headers = {name: value for name, value in self.headers.items() if name.lower() not in self.HOP_HEADERS}
        upstream.request(self.command, self.path, body, headers)
        response = upstream.getresponse()
        content = response.read()
        upstream.close()
        length = [] if response.getheader("Content-Length") else [("Content-Length", str(len(content)))]
        return response.status, response.getheaders() + length, content

    HOP_HEADERS = ("connection", "expect", "transfer-encoding")
    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in self.HOP_HEADERS:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *details):
        pass


class RelayServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, handler, upstream_port=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.upstream_port = upstream_port
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def reset(self):
        self.requests, self.sent, self.meddle = [], [], lambda *request: None

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up on broken replies."""


class Bucket:
    """A new bucket. `put`, `get` and `objects` use boto3, and go round the relay."""

    def __init__(self, relay, client):
        from pyarrow import fs

        self.relay, self.client = relay, client
        self.name = f"bucket-{uuid.uuid4().hex[:8]}"
        client.create_bucket(Bucket=self.name)
        endpoint = f"127.0.0.1:{relay.server_port}"
        self.options = f"?region=us-east-1&scheme=http&endpoint_override={endpoint}"
        self.filesystem = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=f"http://{endpoint}",
        )
        relay.reset()
        self.requests = relay.requests

    def uri(self, key="", login=""):
        return f"s3://{login}{self.name}/{key}{self.options}"

    def meddle(self, function):
        self.relay.meddle = function

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def objects(self):
        """The objects, less the empty ones that stand for folders."""
        objects = self.client.list_objects_v2(Bucket=self.name).get("Contents", [])
        return [item["Key"] for item in objects if not item["Key"].endswith("/")]


@contextmanager
def serving_s3():
    """Gives a function that makes a `Bucket`."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in LOOPBACK_ONLY.items():
            patch.setenv(name, value)
        servers = pytest.importorskip("moto.server", reason="the S3 tests need moto[server]")
        import boto3

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        moto = servers.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        moto.start()
        relay = RelayServer(Relay, moto.get_host_and_port()[1])
        client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{relay.upstream_port}")
        try:
            with relay:
                yield lambda: Bucket(relay, client)
        finally:
            moto.stop()
