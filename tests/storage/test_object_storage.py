"""Reading and writing in a bucket, against an S3 server whose connections break."""

import gzip
import io
import pickle
import threading
import traceback
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import tfr_arrow as tfr
from tests.s3_server import KEY, SECRET, serving_s3
from tests.storage.shards import ids, shard
from tests.support import parse, run_command, run_python, unframe, write_records
from tfr_arrow._storage.locating import store_for


@pytest.fixture(scope="module")
def new_bucket():
    with serving_s3() as make:
        yield make


@pytest.fixture
def bucket(new_bucket, tune):
    tune(REQUEST_ATTEMPTS=2, BACKOFF_SECONDS=0.01)
    return new_bucket()


LARGE = shard(range(200), 70_000)


def gets_of(bucket, key):
    return sum(method == "GET" and path.endswith(key) for method, path in bucket.requests)


def test_every_kind_of_source(bucket):
    for n in range(3):
        bucket.put(f"logs/day={n}/part.gz", gzip.compress(shard([n])))
        bucket.put(f"set/train-0000{n}-of-00003", shard([10 + n]))
    for key in ("logs/_SUCCESS", "logs/", "logs/day=1_$folder$", "logs/_temporary/0/part", "logs/about.json"):
        bucket.put(key, b"" if key.endswith("/") else b"{}")
    manifest = f"3\r\ntrain-00002-of-00003\r\n../logs/day=0/part.gz\r\ns3://{bucket.name}/set/train-00000-of-00003\r\n"
    bucket.put("set/some.list_tfrecord", manifest.encode())
    expected = {
        "logs": [0, 1, 2],
        "logs/": [0, 1, 2],
        "": [0, 1, 2, 10, 11, 12],
        "logs/day=1/part.gz": [1],
        "logs/day=[02]/*": [0, 2],
        "logs/day=?/part.g?": [0, 1, 2],
        "**/*.gz": [0, 1, 2],
        "set/train@3": [10, 11, 12],
        "set/some.list_tfrecord": [12, 0, 10],
    }
    assert {key: ids(bucket.uri(key)) for key in expected} == expected
    assert ids(f"s3://{bucket.name}{bucket.options}") == expected[""]
    del expected["set/some.list_tfrecord"]
    assert {key: ids(f"{bucket.name}/{key}", filesystem=bucket.filesystem) for key in expected} == expected
    assert ids(f"s3://{bucket.name}/set/some.list_tfrecord", filesystem=bucket.filesystem) == [12, 0, 10]
    assert ids("logs", filesystem=fs.SubTreeFileSystem(bucket.name, bucket.filesystem)) == [0, 1, 2]
    assert tfr.read_table(bucket.uri("logs"))["day"].to_pylist() == [0, 1, 2]
    assert ids([bucket.uri(f"set/train-0000{n}-of-00003") for n in (2, 0, 1)]) == [12, 10, 11]


def test_keys_are_taken_as_written(bucket):
    keys = ["a b/é #1", "a%20b/x", "a+b/[1]", "what?/x@2"]
    for n, key in enumerate(keys):
        bucket.put(key, shard([n]))
    assert [ids(bucket.uri(key)) for key in keys] == [[0], [1], [2], [3]]
    paths = tfr.read_table(bucket.uri(), include_file_paths="path")["path"].to_pylist()
    assert paths == [f"s3://{bucket.name}/{key}" for key in keys]


@pytest.mark.parametrize("secret", [SECRET, quote(SECRET, safe="")])
def test_credentials_in_a_uri_are_used_and_never_shown(bucket, secret):
    bucket.put("good", shard([1]))
    bucket.put("cut", shard([1])[:-1])
    login = f"AKIDINTHEURI:{secret}@"
    signers = set()
    bucket.meddle(lambda method, path, headers: signers.add(headers["Authorization"].split("=")[1].split("/")[0]))
    shown = [str(tfr.read_table(bucket.uri("good", login), include_file_paths="path").to_pylist())]
    assert signers == {"AKIDINTHEURI"} != {KEY}
    for uri in (*(bucket.uri(key, login) for key in ("cut", "absent", "no*", "a//b")), bucket.uri("x", login) + "&a=b"):
        with pytest.raises((OSError, ValueError, tfr.TFRecordError)) as caught:
            tfr.read_table(uri)
        shown.append("".join(traceback.format_exception(caught.value)))
    assert all(f"s3://{bucket.name}/" in text for text in shown)
    assert not [text for text in shown if "AKIDINTHEURI" in text or "top/secret" in text or "top%2F" in text]


@pytest.mark.parametrize("content", [shard(range(5)), LARGE], ids=["small", "large"])
def test_one_request_tells_what_an_object_holds(bucket, content):
    bucket.put("data", content)
    assert ids(bucket.uri("data"), n_rows=1) == [0]
    assert gets_of(bucket, "data") == 2


def test_a_small_shard_takes_one_request(bucket):
    for n in range(30):
        bucket.put(f"d/k={n}/part", gzip.compress(shard([n])) if n % 2 else shard([n]))
    assert ids(bucket.uri("d")) == list(range(30))
    assert len(bucket.requests) <= 30 + 8


@pytest.mark.parametrize("compress", [bytes, lambda data: gzip.compress(data * 3, 0)], ids=["plain", "gzip"])
def test_a_large_object_is_read_in_large_ranges_side_by_side(bucket, compress):
    content = compress(LARGE if compress is not bytes else LARGE * 2)
    bucket.put("large", content)
    together = threading.Barrier(2, timeout=5)
    met = threading.Event()

    def wait_for_another(method, path, headers):
        start = int(headers.get("Range", "=0-").split("=")[1].split("-")[0])
        if start > 10 << 20 and not met.is_set():
            together.wait()
            met.set()

    bucket.meddle(wait_for_another)
    found = ids(bucket.uri("large"))
    assert found == list(range(200)) * (len(found) // 200) and len(found) in (400, 600)
    assert met.is_set()
    assert gets_of(bucket, "large") <= len(content) // (2 << 20) + 6


@pytest.mark.parametrize("content", [shard(range(50)), LARGE, gzip.compress(LARGE, 0)], ids=["small", "large", "gzip"])
@pytest.mark.parametrize("fault", ["break", 500, 403])
def test_a_failed_read_is_an_io_error_and_is_never_skipped(bucket, content, fault):
    bucket.put("data", content)

    def fail_the_last_range(method, path, headers):
        return fault if headers.get("Range", "").endswith(f"-{len(content) - 1}") else None

    bucket.meddle(fail_the_last_range)
    problems = []
    for read in (tfr.read_table, tfr.count):
        with pytest.raises(OSError, match=f"{bucket.name}/data"):
            read(f"{bucket.name}/data", filesystem=bucket.filesystem, on_error="skip", on_problem=problems.append)
    assert not problems


def test_a_connection_that_breaks_once_is_retried(bucket):
    bucket.put("data", LARGE)
    broken = set()

    def break_once(method, path, headers):
        wanted = headers.get("Range")
        if wanted and wanted not in broken and len(broken) < 4:
            broken.add(wanted)
            return "break"

    bucket.meddle(break_once)
    assert tfr.read_table(bucket.uri("data")) == tfr.read_table(io.BytesIO(LARGE))
    assert len(broken) == 4


def test_a_failed_listing_is_not_an_empty_folder(bucket):
    bucket.put("d/a", shard([1]))
    bucket.meddle(lambda method, path, headers: 403 if "list-type" in path else None)
    with pytest.raises(OSError, match=r"(?i)denied|403") as caught:
        ids(bucket.uri("d"))
    assert not isinstance(caught.value, FileNotFoundError)


@pytest.mark.parametrize("source", ["d", "d/a"])
@pytest.mark.parametrize("new_ids", [[3, 4], [3], [3, 4, 5], []])
def test_an_object_that_changes_after_planning_is_an_error(bucket, source, new_ids):
    bucket.put("d/a", shard([1, 2]))
    batches = tfr.read_batches(bucket.uri(source), on_error="skip")
    bucket.put("d/a", shard(new_ids))
    with pytest.raises(tfr.TFRecordError, match="d/a: the file changed"):
        batches.read_all()


def test_an_old_object_that_is_replaced_or_removed_is_an_error(bucket):
    from datetime import timedelta

    from moto.s3.models import s3_backends

    bucket.put("a", shard([1]))
    for account in s3_backends.values():
        for backend in account.values():
            if bucket.name in backend.buckets:
                backend.buckets[bucket.name].keys["a"].last_modified -= timedelta(hours=1)
    replaced, removed = tfr.read_batches(bucket.uri()), tfr.read_batches(bucket.uri())
    bucket.put("a", shard([2]))
    with pytest.raises(tfr.TFRecordError, match="changed"):
        replaced.read_all()
    bucket.client.delete_object(Bucket=bucket.name, Key="a")
    with pytest.raises(FileNotFoundError, match="removed"):
        removed.read_all()


def test_two_versions_are_never_mixed(bucket):
    bucket.put("data", LARGE)
    other = LARGE[: -len(shard([199], 70_000))] + shard([200], 70_000)

    def replace_before_the_last_range(method, path, headers):
        if headers.get("Range", "").endswith(f"-{len(LARGE) - 1}"):
            bucket.put("data", other)

    bucket.meddle(replace_before_the_last_range)
    with pytest.raises(tfr.TFRecordError, match="changed"):
        ids(bucket.uri("data"))


def test_a_small_object_replaced_between_its_check_and_its_read(bucket):
    bucket.put("data", shard(range(10, 20)))
    batches = tfr.read_batches(bucket.uri("data"), n_rows=100)  # With a limit, no rows are kept from opening.
    bucket.meddle(lambda method, path, headers: bucket.put("data", shard(range(20, 50))) if method == "GET" else None)
    with pytest.raises(tfr.TFRecordError, match="changed"):
        batches.read_all()


def test_a_store_can_be_pickled(bucket):
    bucket.put("a", LARGE[:1000])
    store, path = store_for(bucket.uri("a"))
    entry = store.entry(path)
    assert store.read(entry, 5, 10) == pickle.loads(pickle.dumps(store)).read(entry, 5, 10) == LARGE[5:15]


def test_convert_between_disk_and_bucket(bucket, tmp_path):
    local = write_records(tmp_path / "a b.tfrecord", [{"id": n} for n in range(5)])
    result = tfr.convert(local, bucket.uri("out/a.parquet", f"{KEY}:{SECRET}@"))
    assert result.files == [f"s3://{bucket.name}/out/a.parquet"]
    tfr.convert(local.as_uri(), f"{bucket.name}/parts/", filesystem=bucket.filesystem)
    assert bucket.objects() == ["out/a.parquet", "parts/part-00000.parquet"]
    for key in bucket.objects():
        assert pq.read_table(pa.BufferReader(bucket.get(key)))["id"].to_pylist() == list(range(5))
    with pytest.raises(FileExistsError, match="overwrite"):
        tfr.convert(local, bucket.uri("out/a.parquet"))
    bucket.put("in", shard([7]))
    run_command("convert", bucket.uri("in"), tmp_path / "back.parquet")
    assert pq.read_table(tmp_path / "back.parquet")["id"].to_pylist() == [7]


@pytest.mark.parametrize(
    "breaks",
    [
        lambda method, path, headers: "partNumber=2" in path,
        lambda method, path, headers: method == "POST" and "uploadId" in path,
        lambda method, path, headers: "x-amz-copy-source" in headers,
    ],
    ids=["part", "completion", "copy"],
)
def test_a_connection_that_breaks_in_a_write_leaves_the_old_object(bucket, tmp_path, breaks):
    (tmp_path / "in").write_bytes(LARGE)
    bucket.put("out.arrow", b"old")
    bucket.meddle(lambda *request: "break" if breaks(*request) else None)
    with pytest.raises(OSError, match=bucket.name):
        tfr.convert(
            (tmp_path / "in").as_uri(), f"{bucket.name}/out.arrow", filesystem=bucket.filesystem, overwrite=True
        )
    assert bucket.objects() == ["out.arrow"]
    assert bucket.get("out.arrow") == b"old"


def test_damaged_input_leaves_no_object(bucket, tmp_path):
    (tmp_path / "in").write_bytes((LARGE * 3)[:-1])
    with pytest.raises(tfr.TruncatedFileError):
        tfr.convert(tmp_path / "in", bucket.uri("out/a.parquet"))
    assert bucket.objects() == []


def test_the_process_ends_with_streams_still_open(bucket):
    bucket.put("large", gzip.compress(LARGE * 3, 0))
    code = """if True:
        import sys, tfr_arrow as tfr
        from tfr_arrow._storage.locating import store_for
        batches = tfr.read_batches(sys.argv[1], infer_schema_bytes=1000)
        for _ in range(3):
            batches.read_next_batch()
        store, path = store_for(sys.argv[2])
        upload = store.create(path)
        upload.write(b"written")
    """
    done = run_python("-c", code, bucket.uri("large"), bucket.uri("open"), timeout=60)
    assert done.stderr == ""
    assert bucket.objects() == ["large"]


TABLE = pa.table({"id": range(90), "k": [n % 3 for n in range(90)], "x": [n / 7 for n in range(90)]})


def test_write_tfrecord_and_replace_a_set(bucket):
    tfr.write_tfrecord(TABLE, bucket.uri("d/t.tfrecord.gz"), shards=3)
    written = tfr.write_tfrecord(TABLE, bucket.uri("d/t.tfrecord.gz"), shards=2, overwrite=True)
    assert [f"s3://{bucket.name}/{key}" for key in bucket.objects()] == written.files
    stream = b"".join(gzip.decompress(bucket.get(key)) for key in bucket.objects())
    assert [parse(payload)[0]["id"][0] for payload in unframe(stream)] == list(range(90))
    assert tfr.read_table(bucket.uri("d")) == TABLE
    tfr.write_tfrecord(TABLE, f"{bucket.name}/by/", partition_by="k", filesystem=bucket.filesystem)
    assert tfr.read_table(bucket.uri("by/")).sort_by("id") == TABLE


@pytest.mark.parametrize("source", ["d", "d/*", "d/t-00000-of-00002"])
def test_a_set_whose_swap_broke_off_is_refused_until_it_is_written_again(bucket, source):
    def write(table):
        tfr.write_tfrecord(table, f"{bucket.name}/d/t", shards=2, overwrite=True, filesystem=bucket.filesystem)

    write(TABLE.slice(50))
    bucket.meddle(lambda method, path, headers: 500 if method == "PUT" and "t-00001" in path else None)
    with pytest.raises(OSError):
        write(TABLE)
    bucket.meddle(lambda *request: None)
    with pytest.raises(tfr.TFRecordError, match="being replaced"):
        tfr.read_table(bucket.uri(source))
    write(TABLE)
    assert bucket.objects() == ["d/t-00000-of-00002", "d/t-00001-of-00002"]
    assert tfr.read_table(bucket.uri("d")) == TABLE


def test_mindrecord(bucket, tmp_path):
    tfr.write_mindrecord(TABLE, bucket.uri("m/a.mindrecord"), shards=2)
    tfr.write_mindrecord(TABLE, tmp_path / "a.mindrecord", shards=2)
    assert bucket.objects() == sorted(f"m/{path.name}" for path in tmp_path.iterdir())
    assert bucket.get("m/a.mindrecord1") == (tmp_path / "a.mindrecord1").read_bytes()
    assert tfr.read_table(bucket.uri("m")) == tfr.read_table(tmp_path)
    assert tfr.scan_mindrecord(f"{bucket.name}/m", filesystem=bucket.filesystem).collect().height == 90
    assert tfr.inspect(bucket.uri("m"))["id"].max == 89


def test_every_other_reader(bucket):
    import pyarrow.dataset as ds

    for k in range(2):
        bucket.put(f"d/k={k}/part", shard(range(10 * k, 10 * k + 10)))
    uri, everything = bucket.uri("d"), list(range(20))
    assert tfr.scan_tfrecord(uri).collect()["id"].to_list() == tfr.read_tfrecord(uri)["id"].to_list() == everything
    assert [n for batch in tfr.training_batches(uri, 5, columns=["id"]) for n in batch["id"]] == everything
    assert (tfr.count(uri), tfr.inspect(uri).records) == (20, 20)
    dataset = pickle.loads(pickle.dumps(tfr.dataset(uri)))
    bucket.requests.clear()
    assert dataset.to_table(filter=ds.field("k") == 1)["id"].to_pylist() == everything[10:]
    assert not [path for _, path in bucket.requests if "k%3D0" in path or "k=0" in path]


def test_one_record_at_a_time_and_file_care(bucket):
    with tfr.RecordWriter(bucket.uri("a")) as writer:
        for payload in (b"one", b"two"):
            writer.write(payload)
    assert unframe(bucket.get("a")) == [b"one", b"two"] == list(map(bytes, tfr.RecordIterator(bucket.uri("a"))))
    with tfr.RandomRecordReader(f"{bucket.name}/a", filesystem=bucket.filesystem) as reader:
        assert reader.read(19)[0] == b"two"
    tfr.write_index(bucket.uri("a"), bucket.uri("a.idx"))
    assert bucket.get("a.idx") == b"0 19\n19 19\n"
    bucket.put("cut", bucket.get("a")[:-1])
    assert tfr.verify(bucket.uri("a")).ok and not tfr.verify(bucket.uri("cut")).ok
    tfr.repair(bucket.uri("cut"), bucket.uri("mended"))
    assert unframe(bucket.get("mended")) == [b"one"]


def test_a_record_writer_left_open_at_exit_keeps_its_records(bucket):
    code = "import sys, tfr_arrow as tfr; writer = tfr.RecordWriter(sys.argv[1]); writer.write(b'one')"
    assert run_python("-c", code, bucket.uri("a"), timeout=60).stderr == ""
    assert unframe(bucket.get("a")) == [b"one"]


def test_an_object_too_large_for_one_copy_is_uploaded_once_in_parts_that_grow(bucket, tune):
    tune(LARGEST_COPY_BYTES=1 << 20, COPY_PART_BYTES=6 << 20, FIRST_PART_BYTES=5 << 20, PARTS_OF_ONE_SIZE=1)
    uploaded = []

    def watch(method, path, headers):
        if "x-amz-copy-source" in headers:
            return None if "x-amz-copy-source-range" in headers else 400
        if method == "PUT":
            uploaded.append(int(headers["Content-Length"]))

    bucket.meddle(watch)
    table = tfr.read_table(io.BytesIO(LARGE * 2))
    tfr.write_tfrecord(table, bucket.uri("large"))
    content = bucket.get("large")
    assert bucket.objects() == ["large"] and tfr.read_table(io.BytesIO(content)) == table
    assert sorted(uploaded) == [5 << 20, 10 << 20, len(content) - (15 << 20)]
    assert not gets_of(bucket, "large") and not gets_of(bucket, ".tmp")


def test_a_failed_upload_leaves_no_parts_to_pay_for(bucket):
    bucket.meddle(lambda method, path, headers: 403 if "partNumber=2" in path else None)
    with pytest.raises(PermissionError):
        tfr.write_tfrecord(tfr.read_table(io.BytesIO(LARGE)), bucket.uri("large"))
    assert not bucket.client.list_multipart_uploads(Bucket=bucket.name).get("Uploads")


def test_a_bucket_whose_reader_pays(bucket):
    bucket.meddle(lambda method, path, headers: None if headers["x-amz-request-payer"] == "requester" else 403)
    tfr.write_tfrecord(TABLE, bucket.uri("d/t@2") + "&requester_pays=true")
    assert tfr.read_table(bucket.uri("d") + "&requester_pays=true") == TABLE
    with pytest.raises(PermissionError, match="403"):
        tfr.read_table(bucket.uri("d"))


def test_a_profile_is_found_and_without_credentials_requests_are_anonymous(bucket, tmp_path, monkeypatch):
    bucket.put("a", shard([1]))
    signatures = []
    bucket.meddle(lambda method, path, headers: signatures.append(headers["Authorization"]) or 403)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / name))
    with pytest.raises(PermissionError, match="aws configure"):
        ids(bucket.uri("a"))
    assert set(signatures) == {None}
    (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text("[default]\naws_access_key_id=MINE\naws_secret_access_key=x")
    with pytest.raises(PermissionError):
        ids(bucket.uri("a"))
    assert "Credential=MINE/" in signatures[-1]


def test_the_options_of_pyarrows_file_system_are_kept(bucket, monkeypatch):
    endpoint = f"http://127.0.0.1:{bucket.relay.server_port}"
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"http://127.0.0.1:{bucket.relay.upstream_port}")
    options = {"region": "us-east-1", "endpoint_override": endpoint, "default_metadata": {"Content-Type": "x/y"}}
    filesystem = fs.S3FileSystem(role_arn="arn:aws:iam::123456789012:role/reader", session_name="tests", **options)
    tokens = set()
    bucket.meddle(lambda method, path, headers: tokens.add(headers["X-Amz-Security-Token"]))
    tfr.write_tfrecord(TABLE, f"{bucket.name}/t", filesystem=filesystem)
    assert bucket.client.head_object(Bucket=bucket.name, Key="t")["ContentType"] == "x/y"
    assert len(tokens) == 1 and None not in tokens
