"""Damaged streams, odd names and malformed replies give the right answer or a clear error. All cases are seeded."""

import bz2
import glob
import json
import os
import random
import struct
from contextlib import suppress
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.s3_server import LOOPBACK_ONLY, Relay, RelayServer
from tests.storage.test_hadoop_codecs import hadoop_snappy
from tests.support import example, frame, unframe, write_records
from tfr_arrow._storage.locating import store_for

SEEDS = pytest.mark.parametrize("seed", [0])


def mutated(chance, content):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(min(len(content), chance.choice([12, 64, 1 << 20])) + 1)
        number = chance.choice([0, 1, 255, 65_535, 2**31 - 1, 2**32 - 1, len(content)]).to_bytes(4, "big")
        piece = chance.choice([b"", chance.randbytes(1), number, number[::-1], content[at // 2 : at]])
        content[at : at + chance.choice([0, 1, len(piece), len(piece), len(content)])] = piece
    return bytes(content)


def plain_hadoop_snappy(packed):
    plain, at = b"", 0
    while at < len(packed):
        end, at = len(plain) + struct.unpack_from(">I", packed, at)[0], at + 4
        while len(plain) < end:
            block = packed[at + 4 : at + 4 + struct.unpack_from(">I", packed, at)[0]]
            size = block[0] if block[0] < 128 else block[0] - 128 + (block[1] << 7)
            plain, at = plain + pa.decompress(block, size, "snappy", asbytes=True), at + 4 + len(block)
        assert len(plain) == end
    return plain


@SEEDS
@pytest.mark.parametrize("codec", ["hadoop_snappy", "bzip2"])
def test_damaged_hadoop_streams(tmp_path, codec, seed):
    chance, path = random.Random(seed), tmp_path / "part"
    pack, unpack = bz2.compress, bz2.decompress
    if codec == "hadoop_snappy":
        pack, unpack = lambda data: hadoop_snappy(data, *chance.choices([40, 90, 5000], k=2)), plain_hadoop_snappy
    for _ in range(150):
        payloads = [chance.randbytes(3) * chance.randrange(30) for _ in range(chance.randint(1, 6))]
        packed = mutated(chance, pack(b"".join(map(frame, payloads[:2]))) + pack(b"".join(map(frame, payloads[2:]))))
        if packed.startswith(b"\xff" * 4) or packed == bytes(4):  # These are Arrow IPC, and an empty Snappy part.
            continue
        path.write_bytes(packed)
        options = {"payload": "raw", "compression": chance.choice(["auto", codec]), "on_problem": lambda problem: None}
        with suppress(tfr.TFRecordError):
            assert set(tfr.read_table(path, on_error="skip", **options)["record"].to_pylist()) <= set(payloads)
        with suppress(tfr.TFRecordError):
            assert tfr.read_table(path, **options)["record"].to_pylist() == list(unframe(unpack(packed)))


@SEEDS
def test_globs_match_what_pythons_do(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    chance = random.Random(seed)
    names = [f"{folder}{name}.tfrecord" for folder in ("", "a/", "a/b/", "b-1/", "é/a/") for name in ("a", "b1", "-")]
    for name in names:
        write_records(tmp_path / name, [{"name": name}])
    signs = [*"ab1-é/*?[]!@^\\ \n", "*", "*", "/", "**/", "[a-b]", "[b-a]", "[!a]", "@2", "*.tfrecord", "-000-of-002"]
    for _ in range(400):
        pattern = "./" + "".join(chance.choices(signs, k=chance.randint(1, 5)))
        matches = [os.path.normpath(path) for path in glob.glob(pattern, recursive=True)]
        expected = [name for name in names if any(f"{name}/".startswith(f"{top}/") or top == "." for top in matches)]
        try:
            found = tfr.read_table(pattern)["name"].to_pylist()
        except FileNotFoundError:
            found = []
        assert sorted(found) == sorted(expected), pattern


@SEEDS
def test_odd_uris_are_located_or_refused_without_their_secret(seed):
    """No request is made, since a changed URI could name any host."""
    chance = random.Random(seed)
    uris = [
        "s3://KEY:hush/hush+@bucket/{}?region=x&requester_pays=true&connect_timeout=3",
        "gs://anonymous@bucket/{}?scheme=http&user_project=p",
        "abfss://container@account.dfs.core.windows.net/{}?sv=1&sig=hush/hush+",
        "abfs://account:hush%2Fhush@127.0.0.1:1/container/{}?enable_tls=false&credential_kind=cli",
        "http://user:hush%2Fhush@127.0.0.1:1/{}?sig=hush/hush+",
        "hf://datasets/we/data@refs/pr/1/{}",
        "file://localhost/{}",
    ]
    signs = ["", *"a/:@?&=%#[*é\0\n ", "%zz", "%00", "..", "//"]

    def shown(uri):
        try:
            store, path = store_for(uri)
        except (ValueError, OSError) as error:
            assert not isinstance(error, UnicodeError), uri
            return str(error)
        return store.shown(path)

    for _ in range(1000):
        uri = chance.choice(uris).format("".join(chance.choices(signs, k=4)))
        assert "hush" not in shown(uri), uri
        at = chance.randrange(uri.index("://") + 3, len(uri))
        assert shown(uri[:at] + chance.choice(signs) + uri[at + chance.randrange(4) :])


FILES = {f"d/t-0000{n}-of-00003": frame(example({"n": n})) * (n + 1) for n in range(3)}
ODD_VALUES = [None, "", "x", -1, "-1", 1.5, 2**70, str(2**70), True, [], [1], {}, "²", "../..", "d", "d/"]
ODD_HEADERS = [
    None,
    "",
    "x",
    "-1",
    "1e3",
    "²",
    "9" * 30,
    "bytes 0-0/-5",
    "bytes 1-/",
    "bytes */*",
    "bytes 0-9/1" + "0" * 20,
]


class FaultyStore(Relay):
    """Serves FILES as Google, S3, the Hub and a web server do, and spoils the reply whose number is `server.victim`."""

    def answer(self, body):
        status, headers, content = self.true_answer()
        if len(self.server.requests) >= self.server.victim and self.server.faults:
            self.server.faults, chance = self.server.faults - 1, self.server.chance
            fault = chance.choice(["status", "header", "body", "body", "body"])
            if fault == "status":
                status, content = chance.choice([201, 204, 300, 304, 400, 403, 412, 418]), b""
            elif fault == "header" and headers:
                headers[chance.choice(sorted(headers))] = chance.choice(ODD_HEADERS)
            elif isinstance(content, bytes):
                content = mutated(chance, content)
            else:
                content = spoiled(chance, content)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        headers = [(name, value) for name, value in headers.items() if value is not None]
        return status, [*headers, ("Content-Length", str(len(content)))], content

    def true_answer(self):
        url = urlsplit(self.path)
        path, query = unquote(url.path), {name: value for name, [value] in parse_qs(url.query).items()}
        names = [name for name in FILES if name.startswith(query.get("prefix", ""))]
        start = 2 if query.keys() & {"pageToken", "continuation-token"} else 0
        page, has_more = names[start : start + 2], start + 2 < len(names)
        if "list-type" in query:
            keys = "".join(f"<Contents><Key>{key}</Key><Size>{len(FILES[key])}</Size></Contents>" for key in page)
            more = "<IsTruncated>true</IsTruncated><NextContinuationToken>2</NextContinuationToken>" * has_more
            return 200, {}, f"<ListBucketResult>{keys}{more}</ListBucketResult>".encode()
        if path.endswith("/o"):
            when = "2024-01-01T00:00:00Z"
            items = [{"name": key, "size": str(len(FILES[key])), "generation": "1", "updated": when} for key in page]
            return 200, {}, {"items": items} | ({"nextPageToken": "2"} if has_more else {})
        if "/revision/" in path:
            return 200, {}, {"sha": "0" * 40}
        if "/tree/" in path:
            items = [{"type": "file", "path": key, "size": len(FILES[key]), "oid": "1"} for key in names]
            return 200, {}, [{"type": "directory", "path": "d", "oid": "0"}, *items]
        content = next((content for name, content in FILES.items() if path.endswith(name)), None)
        if content is None or "Range" not in self.headers:
            return 200 if content else 404, {}, content or b""
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = content[first : last + 1]
        span = f"bytes {first}-{first + len(part) - 1}/{len(content)}"
        return 206, {"Content-Range": span, "ETag": '"1"', "X-Goog-Generation": "1"}, part


def spoiled(chance, value):
    """JSON with one value replaced, or one key left out."""
    if not value or not isinstance(value, dict | list) or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    value, key = value.copy(), chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = spoiled(chance, value[key])
    if isinstance(value, dict) and chance.random() < 0.1:
        del value[key]
    return value


def source_in(store, server, monkeypatch):
    for name, value in (LOOPBACK_ONLY | {"HF_TOKEN": "hf_tests"}).items():
        monkeypatch.setenv(name, value)
    host, server.victim, server.faults = f"127.0.0.1:{server.server_port}", 0, 0
    if store == "hub":
        monkeypatch.setattr(pytest.importorskip("huggingface_hub.constants"), "ENDPOINT", f"http://{host}")
    return {
        "gcs": f"gs://anonymous@b/d/?scheme=http&endpoint_override={host}",
        "s3": f"s3://b/d/?scheme=http&endpoint_override={host}",
        "hub": "hf://datasets/we/data/d/",
        "web": [f"http://{host}/{name}" for name in FILES],
    }[store]


@SEEDS
@pytest.mark.parametrize("store", ["gcs", "s3", "hub", "web"])
def test_malformed_replies(monkeypatch, store, seed):
    with RelayServer(FaultyStore) as server:
        source, server.chance = source_in(store, server, monkeypatch), random.Random(seed)
        assert tfr.read_table(source)["n"].to_pylist() == [0, 1, 1, 2, 2, 2]
        requests = len(server.requests)
        for _ in range(25):
            server.reset()
            server.victim, server.faults = server.chance.randint(1, requests), 1
            with suppress(OSError, tfr.TFRecordError):
                assert tfr.read_table(source)["n"].to_pylist() == [0, 1, 1, 2, 2, 2], server.requests


@pytest.mark.parametrize("status", [204, 304])
def test_a_reply_with_no_body_is_not_an_empty_file(monkeypatch, status):
    with RelayServer(FaultyStore) as server:
        server.meddle = lambda method, path, headers: status if "00001" in path else None
        with pytest.raises(OSError, match=f"t-00001-of-00003: HTTP {status}"):
            tfr.count(source_in("web", server, monkeypatch))


@pytest.mark.parametrize("store", ["gcs", "s3"])
def test_a_server_that_ignores_page_tokens_is_not_asked_for_ever(monkeypatch, store):
    class Forgetful(FaultyStore):
        def true_answer(self):
            self.path = self.path.replace("oken=", "aken=")
            return super().true_answer()

    with RelayServer(Forgetful) as server, pytest.raises(OSError, match="same page of a listing twice"):
        tfr.count(source_in(store, server, monkeypatch))


def test_a_page_that_the_hub_has_lost_does_not_end_the_listing(monkeypatch):
    class Paging(FaultyStore):
        def true_answer(self):
            status, headers, content = super().true_answer()
            link = f'<http://127.0.0.1:{self.server.server_port}/lost>; rel="next"'
            return status, headers | {"Link": link}, content

    with RelayServer(Paging) as server, pytest.raises(OSError, match="HTTP 404"):
        tfr.count(source_in("hub", server, monkeypatch))
