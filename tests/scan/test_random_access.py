"""Rows by number: `random_access`, and a dataset's `take`, which shares its code."""

import gzip
import os
import pickle
import random
import shlex
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.s3_server import KEY, SECRET, serving_s3
from tests.support import Empty, comparable, example, frame, run_command, run_python, write_records
from tfr_arrow._formats.tfrecord import index
from tfr_arrow._formats.tfrecord.container import TFRecordContainer
from tfr_arrow._payloads.example.decoder import ExampleDecoder

INTEGERS = [0, 1, 127, 128, 255, 256, -1, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.5, float("inf"), float("nan"), 2.0**-149]


def row(number):
    draw = random.Random(number)
    return {
        "blob": b"\0" + draw.randbytes(draw.choice([0, 40, 3000])),
        "floats": draw.choices(FLOATS, k=draw.randrange(4)),
        "id": number,
        "integers": draw.choices(INTEGERS, k=draw.randrange(5)),
        "price": draw.choice([None, *FLOATS]),
        "text": draw.choice([None, "", "plain", "né 日本"]),
        "words": draw.choice([None, [], ["a"], ["b", "", "ü"]]),
    }


def stored(values):
    kinds = {"floats": float, "integers": int, "words": bytes}
    return {name: Empty(kinds[name]) if value == [] else value for name, value in values.items() if value is not None}


ROWS = [row(number) for number in range(900)]
ORDER = random.Random(0).sample(range(900), 900)


@pytest.fixture
def shards(tmp_path):
    """One large shard, an empty one, and two small ones."""
    for number, rows in enumerate([ROWS[:800], [], ROWS[800:803], ROWS[803:]]):
        write_records(tmp_path / "data" / f"part-{number:05d}-of-00004", map(stored, rows))
    return tmp_path / "data"


def assert_rows(found, expected):
    assert comparable(list(found)) == comparable(list(expected))


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or original(*given, **named))
    return calls


def damage(path, offset):
    status, content = path.stat(), bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("small_batches", [False, True])
def test_every_way_of_asking_gives_the_rows_that_were_written(shards, chunk_bytes, tune, indexed, small_batches):
    if indexed:
        tfr.write_index(shards)
    if small_batches:
        chunk_bytes(9000)
        tune(TAKEN_BYTES=20_000)
    rows = pickle.loads(pickle.dumps(tfr.random_access(shards)))
    assert len(rows) == 900 and rows.schema == tfr.infer_schema(shards)
    assert_rows(rows, ROWS)
    for indices in (ORDER, ORDER[:7], [5, 899, 5, -1, 801], np.array([3], np.uint8), pa.array([9, 2]), range(4), []):
        expected = [ROWS[number] for number in np.asarray(indices).tolist()]
        assert_rows(rows.__getitems__(indices), expected)
        assert_rows(rows.take(indices).to_pylist(), expected)
        assert rows.take(indices).schema == rows.schema
    assert_rows([rows[-900], rows[np.int32(7)], *rows[10:2:-3]], [ROWS[0], ROWS[7], *ROWS[10:2:-3]])


def test_the_usual_example_needs_no_arrow_batch(shards, monkeypatch):
    rows = tfr.random_access(shards)
    built = count_calls(monkeypatch, ExampleDecoder, "build")
    assert_rows(rows, ROWS)
    assert not built


def test_bad_indices(shards):
    rows = tfr.random_access(shards)
    for ask in (lambda: rows[900], lambda: rows[-901], lambda: rows.take([0, 900]), lambda: rows.__getitems__([900])):
        with pytest.raises(IndexError, match="out of bounds: there are 900 rows"):
            ask()
    for ask in (lambda: rows[1.0], lambda: rows["id"], lambda: rows.take([1.5]), lambda: rows.take([True, False])):
        with pytest.raises(TypeError):
            ask()
    with pytest.raises(tfr.SchemaError, match="did you mean 'price'"):
        tfr.random_access(shards, columns=["prize"])
    assert list(tfr.random_access(write_records(shards / "empty", []))) == []


@pytest.mark.parametrize(
    "options",
    [
        {"columns": ["text", "id"]},
        {"columns": []},
        {"scalars": False},
        {"payload": "raw"},
        {"schema": {"id": pa.int16(), "absent": pa.int64()}},
        {"schema_overrides": {"text": pa.binary(), "id": pa.list_(pa.int64())}},
        {"row_index_name": "row", "offset_name": "at", "include_file_paths": "path"},
    ],
    ids=str,
)
def test_options_mean_what_they_do_to_read_table(shards, options):
    rows, expected = tfr.random_access(shards, **options), tfr.read_table(shards, **options).to_pylist()
    assert_rows((rows[number] for number in ORDER[:60]), (expected[number] for number in ORDER[:60]))
    for indices in (ORDER, [7, 850, 7]):
        assert_rows(rows.take(indices).to_pylist(), (expected[number] for number in indices))


def test_folders_and_stored_types(tmp_path):
    table = pa.table(
        {
            "day": [1, 1, 2, 2],
            "exact": [0.1, None, 1 / 3, 2.0],
            "time": pa.array([1, 2, None, 4], pa.timestamp("ms")),
            "point": [{"x": 1}, None, {"x": None}, {"x": 4}],
            "name": ["a", "\0", None, "d"],
        }
    )
    tfr.write_tfrecord(table, f"{tmp_path}/set/", partition_by="day")
    for columns in (table.column_names, ["name"], ["day"]):
        rows = tfr.random_access(tmp_path / "set", columns=columns)
        assert list(rows) == table.select(columns).to_pylist()
        assert rows.take([3, 0, 2]).to_pylist() == table.select(columns).take([3, 0, 2]).to_pylist()


@pytest.mark.parametrize("declared", [False, True])
def test_narrow_and_large_types_need_no_arrow_batch_either(tmp_path, monkeypatch, declared):
    table = pa.table(
        {
            "small": pa.array([0, -128, 127, None], pa.int8()),
            "unsigned": pa.array([[0], [2**63 - 1, 1], [], None], pa.large_list(pa.uint64())),
            "flag": [True, False, True, None],
            "pair": pa.array([[1, 2], [0.1, 4], [5, 6], None], pa.list_(pa.float32(), 2)),
            "double": [0.5, float(np.float32(0.1)), None, -0.0],
            "text": pa.array(["", "né", None, "d"], pa.large_string()),
        }
    )
    tfr.write_tfrecord(table, tmp_path / "a", plain=declared)
    rows = tfr.random_access(tmp_path / "a", schema=table.schema if declared else None)
    assert repr(rows[0]) == repr(table.to_pylist()[0])
    built = count_calls(monkeypatch, ExampleDecoder, "build")
    assert repr(rows[1:]) == repr(table.to_pylist()[1:]) and not built


@pytest.mark.parametrize(
    ("value", "kind"),
    [(128, pa.int8()), (-1, pa.uint64()), (2, pa.bool_()), (b"\xff", pa.string()), ([1], pa.list_(pa.int64(), 2))],
    ids=str,
)
def test_a_value_that_does_not_fit_its_declared_type_is_an_error(tmp_path, value, kind):
    with pytest.raises(tfr.SchemaError, match="record 0"):
        tfr.random_access(write_records(tmp_path / "a", [{"x": value}]), schema={"x": kind})[0]


def test_mutated_records_read_as_in_read_table(tmp_path):
    draw, compared = random.Random(1), 0
    usual = [example(stored(values | {"blob": b"\0"})) for values in ROWS[:12]]
    for _ in range(250):
        odd = bytearray(draw.choice(usual))
        odd[draw.randrange(len(odd))] = draw.choice([0, 1, 2, 8, 10, 18, 26, 128, 255])
        path = write_records(tmp_path / "a", [*usual, bytes(odd), usual[0] + usual[1], b"", bytes(odd)])
        try:
            expected = tfr.read_table(path).to_pylist()
        except tfr.TFRecordError as error:
            with pytest.raises(type(error)):
                tfr.random_access(path)
        else:
            assert_rows(tfr.random_access(path), expected)
            compared += 1
    assert compared > 30


def test_the_pass_settles_the_schema_and_with_an_index_a_misfit_is_an_error(tmp_path):
    for late in ({"id": [1, 2]}, {"id": 1, "new": 2}, {"id": 0.5}):
        path = write_records(tmp_path / "a", [{"id": 1}] * 3000 + [late] + [{"id": 1}] * 3000)
        rows = tfr.random_access(path, infer_schema_bytes=1000)
        assert rows[2999:3001] == tfr.read_table(path).to_pylist()[2999:3001]
        tfr.write_index(path)
        with pytest.raises(tfr.SchemaError, match=r"record 3000.*infer_schema_bytes=None"):
            tfr.random_access(path, infer_schema_bytes=1000)[3000]
        os.remove(f"{path}.idx")


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("within", [2, 9, 14, -2])
def test_both_crcs_are_checked(shards, indexed, within):
    if indexed:
        tfr.write_index(shards)
    rows = tfr.random_access(shards)
    start, end = (sum(len(frame(example(stored(values)))) for values in ROWS[:stop]) for stop in (41, 42))
    damage(shards / "part-00000-of-00004", (start if within > 0 else end) + within)
    for ask in (lambda: rows[41], lambda: rows.take([900 - 1, 41]), lambda: rows.__getitems__([41])):
        with pytest.raises(tfr.CorruptRecordError, match=f"part-00000-of-00004, record 41, byte {start}: .* CRC"):
            ask()
        assert_rows([rows[40], rows[42], rows[899]], [ROWS[40], ROWS[42], ROWS[899]])


def test_a_file_that_changes_is_an_error(shards):
    rows = tfr.random_access(shards)
    write_records(shards / "part-00002-of-00004", map(stored, ROWS[:5]))
    for ask in (lambda: rows[800], lambda: rows.take([800, 1])):
        with pytest.raises(tfr.TFRecordError, match="changed"):
            ask()


def test_an_index_with_a_wrong_line_is_replaced_by_a_pass(tmp_path):
    path = write_records(tmp_path / "a", [{"id": 1000 + number} for number in range(5000)])
    size = len(frame(example({"id": 1000})))
    lines = [f"{size * number} {size}\n" for number in range(5000)]
    lines[2:4] = f"{2 * size} {size + 1}\n", f"{3 * size + 1} {size - 1}\n"
    (tmp_path / "a.idx").write_text("".join(lines))
    assert [values["id"] for values in tfr.random_access(path)] == list(range(1000, 6000))
    lines[2:4] = [f"{2 * size} {2 * size}\n"]
    (tmp_path / "a.idx").write_text("".join(lines))
    with pytest.raises(tfr.CorruptRecordError, match="index lists 4,999 records, but it holds 5,000"):
        tfr.random_access(path)[2]


def test_skipped_records_have_no_number(tmp_path):
    path = write_records(tmp_path / "a", [{"id": 0}, b"\xff\xff", *({"id": number} for number in range(1, 9))])
    damage(path, path.stat().st_size // 2)
    problems = []
    rows = tfr.random_access(path, on_error="skip", on_problem=problems.append)
    expected = tfr.read_table(path, on_error="skip", on_problem=lambda problem: None)
    assert len(rows) == 8 and list(rows) == expected.to_pylist() and rows.take(range(8)) == expected
    assert len(problems) == 2


@pytest.mark.parametrize("to", ["mindrecord", "array_record"])
def test_formats_that_hold_their_own_index(tmp_path, to):
    if to == "array_record" and not find_spec("array_record"):
        pytest.skip("it needs Google's reader")
    table = pa.table({"id": range(900), "blob": [values["blob"] for values in ROWS]})
    files = getattr(tfr, f"write_{to}")(table, tmp_path / f"a.{to}", shards=3).files
    rows = pickle.loads(pickle.dumps(tfr.random_access(files, row_index_name="row")))
    expected = tfr.read_table(files, row_index_name="row")
    assert sorted(expected["id"].to_pylist()) == list(range(900))
    for indices in (ORDER, [299, 300, 0, 899, 0], [17]):
        assert rows.take(indices) == expected.take(indices)
    assert [rows[number] for number in ORDER[:20]] == expected.take(ORDER[:20]).to_pylist()


@pytest.mark.parametrize("name", ["a b.tfrecord.gz", "a.parquet"])
def test_a_refusal_gives_a_command_that_works(tmp_path, name):
    tfr.convert(write_records(tmp_path / "source", [{"id": 1}, {"id": 2}]), tmp_path / name)
    with pytest.raises(tfr.TFRecordError, match="make a plain copy") as raised:
        tfr.random_access(tmp_path / name)
    run_command(*shlex.split(str(raised.value).split("`")[1])[1:], cwd=tmp_path)
    assert list(tfr.random_access(tmp_path / "plain.tfrecord")) == [{"id": 1}, {"id": 2}]


def test_one_compressed_shard_is_refused_but_take_reads_it(shards):
    write_records(shards / "part-00002-of-00004", map(stored, ROWS[800:803]), gzip.compress)
    with pytest.raises(tfr.TFRecordError, match=f"part-00002-of-00004: a gzip-compressed .*convert {shards}"):
        tfr.random_access(shards)
    data = tfr.dataset(shards)
    for indices in ([801], ORDER, [802, 5, 850]):
        assert_rows(data.take(indices).to_pylist(), (ROWS[number] for number in indices))


@pytest.mark.parametrize("indexed", [False, True])
def test_take_remembers_where_rows_are(shards, monkeypatch, chunk_bytes, tune, indexed):
    if indexed:
        tfr.write_index(shards)
    chunk_bytes(9000)
    data = tfr.dataset(shards)
    parses = count_calls(monkeypatch, index, "parse_bounds")
    passes = count_calls(monkeypatch, TFRecordContainer, "streams")
    assert [data.take([number])["id"][0].as_py() for number in range(900)] == list(range(900))
    assert len(parses) == indexed and len(passes) < 15
    assert pickle.loads(pickle.dumps(data)).take([7])["id"].to_pylist() == [7]
    tune(MOST_OFFSETS_KEPT=100)
    data = tfr.dataset(shards)
    assert [data.take([number])["id"][0].as_py() for number in ORDER[:30]] == ORDER[:30]


def test_threads_share_it(shards):
    rows, data = tfr.random_access(shards), tfr.dataset(shards)

    def ids_of(number):
        return rows[number]["id"], rows.take([number, 0])["id"][0].as_py(), data.take([number])["id"][0].as_py()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ids_of, ORDER[:300])) == [(number,) * 3 for number in ORDER[:300]]


def test_in_a_bucket_near_records_share_a_request(tmp_path):
    blobs = [b"\0" + random.Random(number).randbytes(50_000) for number in range(60)]
    path = write_records(tmp_path / "a", [{"blob": blob} for blob in blobs])
    with serving_s3() as make:
        bucket = make()
        bucket.put("a", path.read_bytes())
        rows = pickle.loads(pickle.dumps(tfr.random_access(f"{bucket.name}/a", filesystem=bucket.filesystem)))
        assert rows[59] == {"blob": blobs[59]}
        bucket.requests.clear()
        assert rows.__getitems__([50, 3, 1, 4]) == [{"blob": blobs[number]} for number in (50, 3, 1, 4)]
        assert sum(method == "GET" for method, _ in bucket.requests) == 2


FORKED = """
import multiprocessing, sys, tfr_arrow as tfr
rows = tfr.random_access(sys.argv[1])
def ids(start):
    return [rows[start]["id"], *rows.take([start + 30, start + 1])["id"].to_pylist()]
ids(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(ids, [1, 5, 9]), ids(2))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_forked_workers_read_from_a_bucket(tmp_path):
    path = write_records(tmp_path / "a", [{"id": number, "blob": bytes(50_000)} for number in range(60)])
    with serving_s3() as make:
        bucket = make()
        bucket.put("a", path.read_bytes())
        done = run_python("-c", FORKED, bucket.uri("a", f"{KEY}:{quote(SECRET, safe='')}@"), timeout=60)
    assert done.stdout == "[[1, 31, 2], [5, 35, 6], [9, 39, 10]] [2, 32, 3]\n"


PYTORCH = """
import sys, torch, tfr_arrow as tfr
rows = tfr.random_access(sys.argv[1], columns=["id", "blob"])
rows[0], rows.take([1, 2])
for start in ("fork", "spawn"):
    loader = torch.utils.data.DataLoader(rows, 64, shuffle=True, num_workers=2, multiprocessing_context=start)
    pairs = [pair for batch in loader for pair in zip(batch["id"].tolist(), batch["blob"])]
    assert pairs != sorted(pairs) == [tuple(values.values()) for values in rows.take(range(900)).to_pylist()]
print(len(pairs))
"""
GRAIN = """
import sys, grain, tfr_arrow as tfr
from absl import flags
flags.FLAGS.mark_as_parsed()
def load():
    rows = tfr.random_access(sys.argv[1], columns=["id"])
    sampler = grain.samplers.IndexSampler(len(rows), shuffle=True, seed=0, num_epochs=1)
    return rows, iter(grain.DataLoader(data_source=rows, sampler=sampler, worker_count=1))
(rows, first), (_, resumed) = load(), load()
ids = [next(first)["id"] for _ in range(100)]
resumed.set_state(first.get_state())
ids += [values["id"] for values in resumed]
assert ids != sorted(ids) == list(range(900))
batches = grain.MapDataset.source(rows).shuffle(seed=0).batch(64).to_iter_dataset()
assert sorted(number for batch in batches for number in batch["id"]) == list(range(900))
print(len(ids))
"""


@pytest.mark.parametrize(("package", "code"), [("torch", PYTORCH), ("grain", GRAIN)], ids=["torch", "grain"])
def test_real_loaders(shards, package, code):
    if not find_spec(package):
        pytest.skip(f"it needs {package}")
    assert run_python("-c", code, shards).stdout == "900\n"


@pytest.fixture
def catalog(tmp_path):
    return tmp_path / "catalog"


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_catalog_gives_the_offsets(shards, catalog, monkeypatch, tune, in_memory):
    tfr.write_catalog(shards, catalog)
    if not in_memory:
        tune(MOST_OFFSETS_LOADED=10)
    passes = count_calls(monkeypatch, TFRecordContainer, "streams")
    rows = pickle.loads(pickle.dumps(tfr.random_access(shards, catalog=catalog)))
    assert_rows(rows, ROWS)
    assert_rows(rows.take(ORDER).to_pylist(), (ROWS[number] for number in ORDER))
    assert not passes


@pytest.mark.parametrize("fate", ["removed", "zeroed"])
def test_it_outlives_its_catalog(shards, catalog, tune, fate):
    tfr.write_catalog(shards, catalog)
    tune(MOST_OFFSETS_LOADED=10)
    rows = tfr.random_access(shards, catalog=catalog)
    for path in catalog.rglob("*.offsets"):
        status = path.stat()
        path.write_bytes(bytes(status.st_size))
        os.remove(path) if fate == "removed" else os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_rows([rows[850], *rows.take(ORDER).to_pylist()], (ROWS[number] for number in [850, *ORDER]))


@pytest.mark.parametrize("kept_bytes", [0, 1 << 20])
@pytest.mark.parametrize("options", [{}, {"row_index_name": "row", "offset_name": "at"}], ids=str)
def test_a_catalog_serves_small_columns_of_compressed_files(tmp_path, catalog, monkeypatch, tune, kept_bytes, options):
    for name, some in (("a", ROWS[:500]), ("b", ROWS[500:])):
        write_records(tmp_path / "data" / name, map(stored, some), gzip.compress)
    source, columns = tmp_path / "data", ["words", "id", "price", *options.values()]
    expected = tfr.read_table(source, columns=columns, **options).to_pylist()
    tfr.write_catalog(source, catalog)
    tune(MOST_COPY_BYTES_KEPT=kept_bytes)
    with pytest.raises(tfr.TFRecordError, match="no catalog holds these columns"):
        tfr.random_access(source, catalog=catalog)
    passes = count_calls(monkeypatch, TFRecordContainer, "streams")
    rows = pickle.loads(pickle.dumps(tfr.random_access(source, columns=columns, catalog=catalog, **options)))
    data = tfr.dataset(source, catalog=catalog, **options)
    for indices in (ORDER, [700, 3, 700], [499]):
        wanted = [expected[number] for number in indices]
        assert_rows(rows.__getitems__(indices), wanted)
        assert_rows(data.take(indices, columns).to_pylist(), wanted)
    assert_rows([rows[600]], [expected[600]])
    assert not passes
    write_records(source / "b", [{"id": 1}], gzip.compress)
    for ask in (lambda: rows[600], lambda: data.take([600], columns)):
        with pytest.raises(tfr.TFRecordError, match="changed"):
            ask()
