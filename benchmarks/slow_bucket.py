"""A read-only stand-in for S3, Google Cloud Storage and Azure, which waits before each answer.

The emulators spend so much processor time on a request that on a small machine they would be what is measured.
"""

import json
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

TIME, DATE = "2020-01-01T00:00:00.000Z", "Wed, 01 Jan 2020 00:00:00 GMT"
# What comes before a key in each service's paths.
S3, GOOGLE, AZURE = "/bucket", "/storage/v1/b/bucket/o", "/account/bucket"


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    objects: Mapping[str, bytes]
    delay: float


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_GET(self) -> None:
        time.sleep(self.server.delay)
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        service = next(filter(url.path.startswith, (S3, GOOGLE, AZURE)))
        key = unquote(url.path[len(service) + 1 :])
        if not key:
            self._reply(200, self._listing(service, query.get("prefix", "")).encode())
        elif key not in self.server.objects:
            self._reply(404, b"")
        elif service == GOOGLE and "alt" not in query:
            self._reply(200, json.dumps(_google_item(key, len(self.server.objects[key]))).encode())
        elif wanted := self.headers["x-ms-range"] or self.headers["Range"]:
            content = memoryview(self.server.objects[key])
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            part = content[first : last + 1]
            self._reply(206, part, f"bytes {first}-{first + len(part) - 1}/{len(content)}")
        else:
            self._reply(200, self.server.objects[key])

    do_HEAD = do_GET

    def _listing(self, service: str, prefix: str) -> str:
        sizes = [(key, len(content)) for key, content in self.server.objects.items() if key.startswith(prefix)]
        if service == GOOGLE:
            return json.dumps({"items": [_google_item(*item) for item in sizes]})
        if service == AZURE:
            blob = (
                "<Blob><Name>{}</Name><Properties><Content-Length>{}</Content-Length><Etag>1</Etag>"
                f"<Last-Modified>{DATE}</Last-Modified><BlobType>BlockBlob</BlobType></Properties></Blob>"
            )
            blobs = "".join(blob.format(*item) for item in sizes)
            return f'<EnumerationResults ContainerName="bucket"><Blobs>{blobs}</Blobs></EnumerationResults>'
        item = f"<Contents><Key>{{}}</Key><Size>{{}}</Size><ETag>1</ETag><LastModified>{TIME}</LastModified></Contents>"
        return f"<ListBucketResult>{''.join(item.format(*size) for size in sizes)}</ListBucketResult>"

    def _reply(self, status: int, content: bytes | memoryview, content_range: str = "") -> None:
        self.send_response_only(status)
        headers = {"Content-Length": len(content), "Content-Range": content_range, "Last-Modified": DATE, "ETag": '"1"'}
        for name, value in (headers | {"Content-Type": "application/xml", "x-ms-blob-type": "BlockBlob"}).items():
            if value != "":
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)


def _google_item(key: str, size: int) -> dict[str, str]:
    return {"name": key, "size": str(size), "generation": "1", "updated": TIME}


@contextmanager
def serving(objects: Mapping[str, bytes], delay: float) -> Iterator[int]:
    """Gives the port."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.objects, server.delay = objects, delay
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
