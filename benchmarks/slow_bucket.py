"""A read-only stand-in for S3 on loopback, which waits before each answer.

moto spends so much processor time on a request that on a small machine it would be what is measured.
"""

import hashlib
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    objects: Mapping[str, bytes]
    etags: Mapping[str, str]
    delay: float


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_GET(self) -> None:
        time.sleep(self.server.delay)
        url = urlsplit(self.path)
        key = url.path[1:].partition("/")[2]
        if not key:
            self._reply(200, self._listing(parse_qs(url.query).get("prefix", [""])[0]))
        elif key not in self.server.objects:
            self._reply(404, b"")
        elif wanted := self.headers.get("Range"):
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            self._reply(206, memoryview(self.server.objects[key])[first : last + 1], key)
        else:
            self._reply(200, self.server.objects[key], key)

    do_HEAD = do_GET

    def _listing(self, prefix: str) -> bytes:
        items = [
            f"<Contents><Key>{key}</Key><Size>{len(content)}</Size>"
            "<LastModified>2020-01-01T00:00:00.000Z</LastModified></Contents>"
            for key, content in self.server.objects.items()
            if key.startswith(prefix)
        ]
        return f"<ListBucketResult><KeyCount>{len(items)}</KeyCount>{''.join(items)}</ListBucketResult>".encode()

    def _reply(self, status: int, content: bytes | memoryview, key: str = "") -> None:
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Last-Modified", "Wed, 01 Jan 2020 00:00:00 GMT")
        if key:
            self.send_header("ETag", self.server.etags[key])
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)


@contextmanager
def serving(objects: Mapping[str, bytes], delay: float) -> Iterator[int]:
    """Gives the port."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.objects, server.delay = objects, delay
        server.etags = {key: f'"{hashlib.md5(content).hexdigest()}"' for key, content in objects.items()}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
