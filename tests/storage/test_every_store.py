"""The same cases on S3, Google Cloud Storage, Azure, a web server and the Hub, and then what is peculiar to each."""

import gzip
import io
import json
import os
import pickle
import re
import time
import traceback
from contextlib import ExitStack
from urllib.parse import unquote

import pyarrow as pa
import pytest
from pyarrow import fs

import tfr_arrow as tfr
from tests.s3_server import RelayServer
from tests.storage.shards import ids, shard
from tests.store_servers import SERVERS, WebServer, as_json
from tests.support import parse, run_python, unframe
from tfr_arrow._storage.locating import store_for

BUCKETS = ["s3", "gcs", "azure"]
TABLE = pa.table({"id": range(9), "day": [n // 3 for n in range(9)]})


def on(*kinds):
    return pytest.mark.parametrize("store", kinds, indirect=True)


@pytest.fixture(scope="module")
def new_store():
    started = {}
    with ExitStack() as servers:

        def make(kind):
            if kind not in started:
                started[kind] = servers.enter_context(SERVERS[kind]())
            return started[kind]()

        yield make


@pytest.fixture
def store(request, new_store, tune):
    tune(REQUEST_ATTEMPTS=2, BACKOFF_SECONDS=0.005)
    return new_store(request.param)


LARGE = shard(range(1300), 10_000)


def stored_ids(store, keys):
    return [parse(payload)[0]["id"][0] for key in keys for payload in unframe(store.get(key))]


def range_in(headers):
    return headers["x-ms-range"] or headers["Range"] or ""


def is_listing(method, path):
    return method == "GET" and bool(re.search(r"list-type=|comp=list|/o\?", path))


def is_copy(path, headers):
    return "rewriteTo" in path or headers["x-amz-copy-source"] or headers["x-ms-copy-source"]


def told(caught):
    return "".join(traceback.format_exception(caught.value))


@on(*BUCKETS, "hub")
def test_folders_and_globs(store):
    for n in range(9):
        store.put(f"logs/day={n // 3}/part-{n}", gzip.compress(shard([n])) if n % 2 else shard([n]))
    for n in range(2):
        store.put(f"logs-2/t-0000{n}-of-00002", shard([10 + n]))
    store.put("logs/_SUCCESS", b"")
    store.put("logs-2/m.list_tfrecord", b"t-00001-of-00002\n../logs/day=0/part-0\n")
    store.put("a b+c/é %20#1", shard([20]))
    nine = list(range(9))
    expected = {
        "logs": nine,
        "logs/": nine,
        "logs/day=*/part-*": nine,
        "**/part-?": nine,
        "logs/day=[02]": [0, 1, 2, 6, 7, 8],
        "logs/*/part-4": [4],
        "logs-2/t@2": [10, 11],
        "logs-2/m.list_tfrecord": [11, 0],
        "a b+c/é %20#1": [20],
        "a b+c": [20],
    }
    assert {key: ids(store.uri(key)) for key in expected} == expected
    assert tfr.read_table(store.uri("logs/day=*/part-*"), columns=["id", "day"]) == TABLE
    for key in ("absent", "absent/", "logs/x*"):
        with pytest.raises(FileNotFoundError):
            ids(store.uri(key))


@on(*BUCKETS)
def test_a_pyarrow_file_system(store):
    tfr.write_tfrecord(TABLE, f"{store.name}/logs/", partition_by="day", filesystem=store.filesystem)
    assert tfr.read_table(f"{store.name}/logs/day=*/part-*", filesystem=store.filesystem) == TABLE
    assert tfr.read_table("logs", filesystem=fs.SubTreeFileSystem(store.name, store.filesystem)) == TABLE


@on(*SERVERS)
@pytest.mark.parametrize("content", [LARGE, gzip.compress(LARGE * 3, 0)], ids=["plain", "gzip"])
def test_each_byte_is_fetched_once_with_one_request_a_range(store, content):
    store.put("large", content)
    table = tfr.read_table(store.uri("large"))
    assert sum(store.relay.sent) <= 1.05 * len(content)
    assert len(store.requests) <= len(content) // (4 << 20) + 12
    assert table == tfr.read_table(io.BytesIO(content))


@on(*SERVERS)
def test_many_small_files_take_one_request_each(store, request):
    keys = [f"d/part-{n}" for n in range(60)]
    for n, key in enumerate(keys):
        store.put(key, shard([n]) if n else b"")
    kind = request.node.callspec.params["store"]
    assert ids(list(map(store.uri, keys)) if kind == "http" else store.uri("d")) == list(range(1, 60))
    # The first few of a list of URLs are looked up first, and the Hub redirects each download.
    assert len(store.requests) <= {"http": 60 + 32, "hub": 2 * 60}.get(kind, 60) + 10


@on("http")
def test_damage_among_hundreds_of_small_files_is_named_and_each_is_still_fetched_once(store):
    for n in range(200):
        content = shard([n])[:-1] if n == 77 else shard([n])
        store.put(f"part-{n}", gzip.compress(content) if n % 2 else content)
    problems, urls = [], [store.uri(f"part-{n}") for n in range(200)]
    assert ids(urls, on_error="skip", on_problem=problems.append) == [n for n in range(200) if n != 77]
    assert [problem.path for problem in problems] == [f"http://{store.host}/part-77"]
    assert len(store.requests) <= 200 + 40


@on(*BUCKETS, "http")
def test_an_object_that_is_replaced_or_removed_is_an_error(store):
    store.put("a", shard([1, 2]))
    same_size, shorter, removed = (tfr.read_batches(store.uri("a"), on_error="skip") for _ in range(3))
    for batches, content in ((same_size, shard([3, 4])), (shorter, b"")):
        store.put("a", content)
        with pytest.raises(tfr.TFRecordError, match="a: the file changed"):
            batches.read_all()
    store.delete("a")
    with pytest.raises((FileNotFoundError, tfr.TFRecordError), match=r"removed|changed"):
        removed.read_all()


@on(*SERVERS)
@pytest.mark.parametrize(("status", "kind"), [(403, PermissionError), (429, OSError), (503, OSError)])
def test_a_refusal_has_its_true_status_and_is_never_skipped(store, status, kind):
    store.put("a", shard([1]))
    for refused in (lambda headers: True, range_in):
        store.meddle(lambda method, path, headers: status if refused(headers) else None)  # noqa: B023
        with pytest.raises(kind, match=f"/a: HTTP {status}") as caught:
            ids(store.uri("a"), on_error="skip")
        assert not isinstance(caught.value, FileNotFoundError) and "hush" not in told(caught)


@on(*SERVERS)
@pytest.mark.parametrize("fault", [503, "break"])
def test_a_flaky_server(store, fault):
    store.put("a", shard(range(300)))
    failed = set()

    def fail_once(method, path, headers):
        if (request := (method, path, range_in(headers))) not in failed and (fault == 503 or request[2]):
            failed.add(request)
            return None if path.startswith("/datasets") else fault

    store.meddle(fail_once)
    assert ids(store.uri("a")) == list(range(300)) and failed


@on(*SERVERS)
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_plan_works_in_a_fork_and_after_pickling(store):
    store.put("a", shard([1, 2]))
    dataset = tfr.dataset(store.uri("a"))
    assert pickle.loads(pickle.dumps(dataset)).to_table()["id"].to_pylist() == [1, 2]
    with tfr.RandomRecordReader(store.uri("a")) as reader:
        if not (child := os.fork()):
            try:
                os._exit(reader.read(0)[0] != unframe(shard([1]))[0])
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0


@on(*BUCKETS)
def test_the_right_to_get_an_object_is_enough(store, tmp_path):
    tfr.write_mindrecord(TABLE, tmp_path / "m")
    store.put("d/a.tfrecord", shard([1, 2]))
    store.put("d/m", (tmp_path / "m").read_bytes())

    def allow_only_those(method, path, headers):
        # Without the right to list, a missing object is refused too.
        return None if unquote(path.partition("?")[0]).endswith(("d/a.tfrecord", "d/m")) else 403

    store.meddle(allow_only_those)
    uri = store.uri("d/a.tfrecord")
    assert ids(uri) == ids([uri]) == tfr.scan_tfrecord(uri).collect()["id"].to_list() == [1, 2]
    assert tfr.count(uri) == tfr.inspect(uri).records == len(list(tfr.RecordIterator(uri))) == 2
    assert tfr.verify(uri).ok and tfr.dataset(uri).take([1])["id"].to_pylist() == [2]
    assert ids(store.uri("d/m")) == list(range(9))
    with pytest.raises(PermissionError, match="403"):
        ids(store.uri("d"))


@on(*BUCKETS)
def test_overwrite_at_the_root_with_rights_to_objects_only(store):
    def refuse_the_bucket(method, path, headers):
        return 403 if path.partition("?")[0].rstrip("/").endswith(store.name) and not is_listing(method, path) else None

    store.meddle(refuse_the_bucket)
    tfr.write_tfrecord(TABLE, store.uri("t"), shards=3)
    with pytest.raises(FileExistsError, match="overwrite"):
        tfr.write_tfrecord(TABLE, store.uri("t"), shards=2)
    tfr.write_tfrecord(TABLE[4:], store.uri("t"), shards=2, overwrite=True)
    assert store.objects() == ["t-00000-of-00002", "t-00001-of-00002"]
    assert stored_ids(store, store.objects()) == [4, 5, 6, 7, 8]


@on(*BUCKETS)
def test_partitions(store):
    def write(table, **options):
        tfr.write_tfrecord(table, store.uri("out/"), partition_by="day", **options)
        return stored_ids(store, store.objects())

    assert write(TABLE) == list(range(9))
    with pytest.raises(FileExistsError, match="overwrite"):
        write(TABLE[:1])
    assert write(TABLE[4:5], overwrite="partitions") == [0, 1, 2, 4, 6, 7, 8]
    assert write(TABLE[:1], overwrite=True) == [0]


@on(*BUCKETS)
def test_a_file_of_several_parts_and_an_empty_one(store):
    for key, payloads in (("large", unframe(LARGE)), ("empty", [])):
        with tfr.RecordWriter(store.uri(key)) as writer:
            for payload in payloads:
                writer.write(payload)
    assert (store.get("large"), store.get("empty")) == (LARGE, b"")


@on(*BUCKETS)
@pytest.mark.parametrize("step", ["upload", "copy", "input"])
def test_a_failed_write_leaves_the_old_object_and_nothing_else(store, tmp_path, step):
    def refuse(method, path, headers):
        is_last_part = 1 << 20 < int(headers["Content-Length"] or 0) < 8 << 20
        return 403 if {"upload": is_last_part, "copy": is_copy(path, headers)}.get(step) else None

    (tmp_path / "in").write_bytes(LARGE[:-1] if step == "input" else LARGE)
    store.put("out.arrow", b"old")
    store.meddle(refuse)
    with pytest.raises(tfr.TruncatedFileError if step == "input" else PermissionError):
        tfr.convert(tmp_path / "in", store.uri("out.arrow"), overwrite=True)
    assert store.objects() == ["out.arrow"] and store.get("out.arrow") == b"old"


@on(*BUCKETS)
def test_resume(store):
    for n in range(3):
        store.put(f"in/part-{n}", shard([n]))

    store.meddle(lambda method, path, headers: 403 if is_copy(path, headers) else None)
    with pytest.raises(PermissionError):
        tfr.convert(store.uri("in/"), store.uri("out/"), resume=True)
    finished = [key for key in store.objects() if key.endswith(".tmp")]
    created = []
    store.meddle(lambda method, path, headers: created.extend(re.findall(r"\.tfr_arrow-[\w-]+\.tmp", unquote(path))))
    assert tfr.convert(store.uri("in/"), store.uri("out/"), resume=True).rows == 3
    assert finished and {f"out/{name}" for name in created if "marker" not in name} == set(finished)
    assert ids(store.uri("out/")) == [0, 1, 2]


@on(*BUCKETS)
def test_a_journal_names_a_version_as_it_did_when_pyarrow_was_the_client(store, request):
    store.put("d/a", b"x")
    ours, folder = store_for(store.uri("d"))
    [entry], [info] = ours.entries(folder), store.filesystem.get_file_info(fs.FileSelector(f"{store.name}/d"))
    is_s3 = request.node.callspec.params["store"] == "s3"
    assert entry.version.tag and str(entry.version) == str(info.mtime_ns / 1e9 if is_s3 else info.mtime_ns)


WITHOUT_CREDENTIALS = """if True:
    import sys, time, tfr_arrow as tfr
    tfr.count("examples/sample.tfrecord")
    start = time.monotonic()
    print(tfr.count(sys.argv[1]), time.monotonic() - start < 5)
    try:
        tfr.count(sys.argv[2])
    except PermissionError as error:
        print(error)
"""


@on("gcs")
def test_without_google_credentials_a_public_bucket_is_read_and_a_private_one_says_how_to_log_in(store, tmp_path):
    store.put("public", shard([1]))
    store.meddle(lambda method, path, headers: 401 if "private" in path else None)
    # The relay stands in for the metadata server too, and answers as no such server would.
    nowhere = dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"], store.host)
    env = {"NO_GCE_CHECK": "true", "CLOUDSDK_CONFIG": str(tmp_path), "GOOGLE_APPLICATION_CREDENTIALS": "", **nowhere}
    output = run_python("-c", WITHOUT_CREDENTIALS, store.uri("public", ""), store.uri("private", ""), env=env).stdout
    assert output.startswith("1 True\n") and "HTTP 401" in output and "gcloud auth application-default login" in output


@on("gcs")
def test_google_credentials_in_a_file_are_used(store, tmp_path, monkeypatch):
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    class Tokens(WebServer):
        def answer(self, body):
            return as_json({"access_token": "granted", "expires_in": 3600})

    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()).decode()
    store.put("a", shard([1]))
    store.meddle(lambda method, path, headers: None if headers["Authorization"] == "Bearer granted" else 500)
    with RelayServer(Tokens) as tokens:
        account = {"type": "service_account", "project_id": "p", "client_email": "a@example.com", "private_key": pem}
        (tmp_path / "key").write_text(json.dumps(account | {"token_uri": f"http://127.0.0.1:{tokens.server_port}/"}))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key"))
        assert ids(store.uri("a", "") + "&user_project=mine") == [1]
    assert all("userProject=mine" in path for _, path in store.requests)


@on("azure")
def test_a_shared_access_signature(store):
    from azure.storage.blob import generate_container_sas

    key = store.client.credential.account_key
    token = generate_container_sas("tests", store.name, key, permission="racwdl", expiry="2200-01-01T00:00:00Z")
    uri = f"abfs://tests@{store.host}/{store.name}/t?enable_tls=false&{token}"
    assert "sig" not in tfr.write_tfrecord(TABLE, uri).files[0]
    assert tfr.read_table(uri) == TABLE


@on("http", "gcs", "hub")
def test_retry_after_is_honoured(store):
    store.put("a", shard([1]))
    times = []

    def too_many_at_first(method, path, headers):
        times.append(time.monotonic())
        return (429, {"Retry-After": "1"}) if len(times) == 1 else None

    store.meddle(too_many_at_first)
    assert ids(store.uri("a")) == [1] and times[1] - times[0] >= 1


@on("http")
def test_a_signature_is_no_glob_and_is_never_shown(store):
    store.put("a", shard([1]))
    store.put("cut", shard([1])[:-1])
    table = tfr.read_table(store.uri("a") + "&x=[*]/k=v", include_file_paths="path")
    assert table.drop(["blob"]).to_pylist() == [{"id": 1, "path": f"http://{store.host}/a"}]
    for uri, message in (("absent", "no such file"), ("cut", "/cut"), ("broken", "/broken")):
        store.meddle(lambda method, path, headers: (302, {"Location": path}) if "broken" in path else None)
        with pytest.raises((OSError, tfr.TFRecordError), match=message) as caught:
            ids(store.uri(uri))
        assert "hush" not in told(caught)
    with pytest.raises(OSError, match="can only be read"):
        tfr.write_tfrecord(TABLE, store.uri("out"))


@on("http")
def test_a_server_that_ignores_ranges(store):
    store.put("a", shard(range(300)))
    store.meddle(lambda method, path, headers: headers.__delitem__("Range"))
    assert ids(store.uri("a")) == list(range(300))


@on("hub")
def test_the_hub_is_read_at_one_commit_with_few_calls(store):
    keys = [f"d/k={n}/part" for n in range(40)]
    for n, key in enumerate(keys):
        store.put(key, shard([n]))
    for source, most_calls in ((store.uri("d"), 4), (store.uri("d/*/p*"), 10), (list(map(store.uri, keys)), 10)):
        store.requests.clear()
        assert ids(source) == list(range(40)) and store.api_calls() <= most_calls
    batches = tfr.read_batches(store.uri(keys[0]))
    store.put(keys[0], shard([7, 8]))
    assert batches.read_all()["id"].to_pylist() == [0]
    assert ids(store.uri(keys[0])) == [7, 8]
    assert ids(f"hf://datasets/we/{store.name}@{1:040d}/d") == [0]


@on("hub")
def test_the_hubs_own_file_system_gives_its_token(store):
    from huggingface_hub import HfFileSystem

    store.put("a", shard([1]))

    def gate(method, path, headers):
        return None if path.startswith("/content") or headers["Authorization"] == "Bearer hf_mine" else 401

    store.meddle(gate)
    assert ids(f"datasets/we/{store.name}/a", filesystem=HfFileSystem(token="hf_mine")) == [1]
    with pytest.raises(PermissionError, match="hf auth login"):
        ids(store.uri("a"))
