"""`filesystem=` and URIs, for file systems other than S3."""

import os
import threading
import traceback
import uuid
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import tfr_arrow as tfr
from tests.support import example, frame, write_records
from tfr_arrow._storage.remote.uris import Uri

fsspec = pytest.importorskip("fsspec", reason="fsspec is not installed")


def shard(*ids):
    return b"".join(frame(example({"id": n})) for n in ids)


def ids(source, **options):
    return tfr.read_table(source, **options)["id"].to_pylist()


@pytest.fixture(
    params=["arrow local", "arrow subtree", "fsspec local", "fsspec memory", "wrapped memory", "memory URI"]
)
def place(request, tmp_path):
    """A prefix for paths, the `filesystem` option, and fsspec's own way to the same folder."""
    memory, folder = fsspec.filesystem("memory"), uuid.uuid4().hex
    prefix, filesystem = {
        "arrow local": (f"{tmp_path}/", fs.LocalFileSystem()),
        "arrow subtree": ("", fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())),
        "fsspec local": (f"{tmp_path}/", fsspec.filesystem("file")),
        "fsspec memory": (f"{folder}/", memory),
        "wrapped memory": (f"/{folder}/", fs.PyFileSystem(fs.FSSpecHandler(memory))),
        "memory URI": (f"memory://{folder}/", None),
    }[request.param]
    own = fsspec.get_mapper(f"memory://{folder}" if "memory" in request.param else str(tmp_path))
    return prefix, filesystem, own


def test_reading(place):
    prefix, filesystem, own = place
    own.update({"d/k=1/t-00000-of-00001": shard(1), "d/k=2/[b]": shard(2), "d/_SUCCESS": b"", "d/a.json": b"{}"})
    own["d/m.list_tfrecord"] = b"k=2/[b]\n"
    expected = {"d": [1, 2], "d/": [1, 2], "d/*/t*": [1], "d/**/t*": [1], "d/k=1/t@1": [1], "d/m.list_tfrecord": [2]}
    assert {key: ids(prefix + key, filesystem=filesystem) for key in expected} == expected
    table = tfr.read_table(prefix + "d", filesystem=filesystem, include_file_paths="path")
    assert table.to_pylist()[1] == {"id": 2, "k": 2, "path": prefix + "d/k=2/[b]"}
    with pytest.raises(FileNotFoundError, match="absent"):
        ids(prefix + "absent", filesystem=filesystem)


def test_writing(place):
    prefix, filesystem, own = place
    own.update({"in": shard(1, 2), "cut": shard(1, 2)[:-1]})
    for overwrite in (False, True):
        result = tfr.convert(prefix + "in", prefix + "o[1]/a.parquet", filesystem=filesystem, overwrite=overwrite)
    with pytest.raises(tfr.TruncatedFileError):
        tfr.convert(prefix + "cut", prefix + "o[1]/b.parquet", filesystem=filesystem)
    assert result.files == [prefix + "o[1]/a.parquet"]
    assert sorted(own) == ["cut", "in", "o[1]/a.parquet"]
    assert pq.read_table(pa.BufferReader(own.fs.cat_file(f"{own.root}/o[1]/a.parquet")))["id"].to_pylist() == [1, 2]


def test_a_file_replaced_by_one_of_the_same_size_is_an_error(place, tmp_path):
    prefix, filesystem, own = place
    own["d/a"] = shard(1)
    if (tmp_path / "d").exists():
        os.utime(tmp_path / "d/a", (1, 1))
    batches = tfr.read_batches(prefix + "d", filesystem=filesystem)
    own["d/a"] = shard(2)
    with pytest.raises(tfr.TFRecordError, match="changed"):
        batches.read_all()


def test_a_zip_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for n in range(20):
            archive.writestr(f"d/{n}", shard(n))
    assert ids("d", filesystem=fsspec.filesystem("zip", fo=str(tmp_path / "a.zip"))) == list(range(20))


def test_a_drivers_own_exception_becomes_an_io_error(monkeypatch):
    memory = fsspec.filesystem("memory")
    memory.pipe_file("/failing", shard(1))
    monkeypatch.setattr(type(memory), "cat_file", lambda *arguments, **keywords: {}["reset"])
    with pytest.raises(OSError, match=r"memory://failing: 'reset'"):
        ids("memory://failing", on_error="skip")


def test_a_signed_url():
    pytest.importorskip("aiohttp", reason="fsspec reads HTTP with aiohttp")
    content = shard(1, 2)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_range = "Range" in self.headers
            status = {"/a?sig=hush-hush": 206 if is_range else 200, "/b?sig=hush-hush": 500 if is_range else 200}
            first, last = map(int, self.headers.get("Range", f"=0-{len(content) - 1}").split("=")[1].split("-"))
            self.send_response_only(status.get(self.path, 403))
            self.send_header("Content-Length", str(last + 1 - first))
            self.end_headers()
            self.wfile.write(content[first : last + 1] if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        query = "?sig=hush-hush"
        table = tfr.read_table(f"{site}/a{query}", include_file_paths="path")
        assert table.to_pydict() == {"id": [1, 2], "path": [f"{site}/a"] * 2}
        for name in "bc":
            with pytest.raises(OSError, match=f"{site}/{name}") as caught:
                ids(f"{site}/{name}{query}")
            assert "hush" not in "".join(traceback.format_exception(caught.value))
        server.shutdown()


def test_mistakes(tmp_path):
    path = write_records(tmp_path / "a", [{"id": 1}])
    with pytest.raises(TypeError, match="pyarrow or fsspec"):
        ids(path, filesystem="s3")
    with pytest.raises(ValueError, match="three slashes"):
        ids("file://relative/a")
    with pytest.raises(ValueError, match="nonesuch"):
        ids("nonesuch://a/b")
    with pytest.raises(ValueError, match="filesystem="):
        ids("memory://a/b", filesystem=fs.LocalFileSystem())


@pytest.mark.parametrize(
    ("text", "shown", "secret"),
    [
        ("s3://b/t@8", "s3://b/t@8", None),
        ("s3://b/a:b/t@8", "s3://b/a:b/t@8", None),
        ("S3://name:pa/ss@b/p-?/k=v?region=r", "s3://b/p-?/k=v", "pa/ss"),
        ("hdfs://host:8020/t@8", "hdfs://host:8020/t@8", None),
        ("abfs://box:word@account.example/a", "abfs://box@account.example/a", "word"),
        ("abfs://box@account.example/a?sv=1&sig=ab%2Bcd", "abfs://box@account.example/a", "ab+cd"),
    ],
)
def test_the_parts_of_a_uri(text, shown, secret):
    uri = Uri.parse(text)
    assert uri.place + uri.path == shown
    assert secret in uri.secrets if secret else not uri.secrets
