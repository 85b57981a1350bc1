import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.support import example, parse, run_command, unframe, write_records

ROWS = 3000
SHARES = {"train": 0.8, "val": 0.15, "test": 0.05}


def records_in(path):
    return list(unframe(path.read_bytes()))


@pytest.fixture
def source(tmp_path):
    """Each record ends with a field that no decoder knows, so only a copy has the same bytes."""
    rows = [example({"id": [n], "user": [b"u%d" % (n % 200)], "odd": [n % 2]}) + b"\x78\x01" for n in range(ROWS)]
    write_records(tmp_path / "all.tfrecord", rows)
    return tmp_path / "all.tfrecord"


def test_splits_are_exact_copies_in_order(source, tmp_path, tune):
    tune(ASSIGNED_AT_ONCE=700, RUN_BYTES=9000)
    result = tfr.convert(source, tmp_path / "out/{split}.tfrecord", splits=SHARES)
    place = {record: number for number, record in enumerate(records_in(source))}
    found = [[place[record] for record in records_in(tmp_path / f"out/{name}.tfrecord")] for name in SHARES]
    assert list(map(len, found)) == [2400, 450, 150]
    assert all(numbers == sorted(numbers) for numbers in found)
    assert sorted(number for numbers in found for number in numbers) == list(range(ROWS))
    assert min(found[2]) < 300 < 2700 < max(found[2])
    assert (result.rows, len(result.files), len(list((tmp_path / "out").iterdir()))) == (ROWS, 3, 3)


@pytest.mark.parametrize("options", [{"sample": 0.2}, {"sample": 500}, {}, {"split_by": "user"}])
def test_a_seed_settles_the_rows_whatever_the_threads_chunks_and_format(source, tmp_path, chunk_bytes, options):
    def ids(suffix, **more):
        result = tfr.convert(source, tmp_path / f"{{split}}{suffix}", splits=SHARES, overwrite=True, **options, **more)
        tables = list(map(tfr.read_table, result.files))
        assert tables[0].schema.names == ["id", "odd", "user"]
        return [table["id"].to_pylist() for table in tables]

    first = ids(".tfrecord", seed=3, threads=1)
    chunk_bytes(2000)
    assert ids(".tfrecord", seed=3, threads=4) == ids(".parquet", seed=3) == first != ids(".tfrecord", seed=4)


def test_split_by_keeps_a_user_on_one_side_even_if_the_column_is_excluded(source, tmp_path):
    tfr.convert(source, tmp_path / "{split}.parquet", splits=SHARES, split_by="user", exclude=["user"])
    tables = [pq.read_table(tmp_path / f"{name}.parquet") for name in SHARES]
    assert all(table.schema.names == ["id", "odd"] for table in tables)
    users = [{number % 200 for number in table["id"].to_pylist()} for table in tables]
    assert sum(map(len, users)) == 200 and 140 < len(users[0]) < 180 and sum(map(len, tables)) == ROWS


def test_each_split_is_sharded_shuffled_or_partitioned(source, tmp_path):
    halves = {"a": 0.5, "b": 0.5}
    result = tfr.convert(source, tmp_path / "{split}.tfrecord@2", splits=halves, shuffle=1)
    assert list(map(tfr.count, result.files)) == [750] * 4
    tfr.convert(source, f"{tmp_path}/{{split}}/", to="tfrecord", splits=halves, split_by="odd", partition_by="odd")
    copies = [record for path in tmp_path.glob("[ab]/odd=*/*") for record in records_in(path)]
    assert Counter(copies) == Counter(records_in(source))
    result = tfr.convert(source, tmp_path / "{split}.mindrecord", splits=halves)
    assert list(map(tfr.count, result.files)) == [1500] * 2


def test_filter_then_sample_then_n_rows(source, tmp_path, chunk_bytes):
    chunk_bytes(2000)

    def ids(**options):
        tfr.convert(source, tmp_path / "o.tfrecord", overwrite=True, **options)
        return [parse(record)[0]["id"][0] for record in records_in(tmp_path / "o.tfrecord")]

    assert ids(n_rows=5) == [0, 1, 2, 3, 4] and ids(n_rows=0) == ids(sample=0) == []
    assert ids(n_rows=3, filter="odd = 1") == [1, 3, 5]
    assert 240 < len(tenth := ids(sample=0.1)) < 360 and ids(sample=0.1, n_rows=7) == tenth[:7]
    hundred = ids(sample=100, filter="odd = 1")
    assert len(hundred) == 100 and hundred == sorted(hundred) and hundred[-1] > 2500 and all(n % 2 for n in hundred)
    assert ids(sample=10**6) == ids(sample=1.0) == list(range(ROWS))


@pytest.mark.parametrize("resume", [False, True])
def test_exclude_and_rename_meet_late_features(tmp_path, tune, chunk_bytes, resume):
    tune(FIRST_GUESS_BYTES=1000)
    chunk_bytes(1000)
    rows = [{"id": [n], "mixed": [1.5]} for n in range(2000)] + [{"id": [2000], "mixed": [b"x"], "late": [7]}]
    write_records(tmp_path / "in.tfrecord", map(example, rows))
    for number, rename in enumerate([{"id": "key"}, {"id": "late", "late": "key"}]):
        dest = f"{tmp_path}/{number}/"
        tfr.convert(tmp_path / "in.tfrecord", dest, exclude="mixed", rename=rename, resume=resume)
        assert pq.read_table(dest).to_pylist()[-1] == {rename["id"]: 2000, rename.get("late", "late"): 7}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": {"a": 0.5, "b": 0.4}}, "add up to 0.9"),
        ({"splits": {"../a": 1}}, "file's name"),
        ({"splits": SHARES, "split_by": "usr"}, "usr"),
        ({"split_by": "user"}, "needs splits"),
        ({"sample": 1.5}, "fraction"),
        ({"exclude": ["usr"]}, "usr"),
        ({"rename": {"usr": "x"}}, "usr"),
        ({"rename": {"id": "odd"}}, "two columns"),
        ({"n_rows": 1, "resume": True}, "resume"),
    ],
)
def test_mistakes_are_named_and_write_nothing(source, tmp_path, options, message):
    with pytest.raises((ValueError, tfr.SchemaError), match=message):
        tfr.convert(source, tmp_path / "{split}.parquet", **options)
    assert list(tmp_path.iterdir()) == [source]


def test_splits_need_a_place_for_the_name_and_spare_the_source(source, tmp_path):
    with pytest.raises(ValueError, match=r"\{split\}"):
        tfr.convert(source, tmp_path / "o.tfrecord", splits=SHARES)
    with pytest.raises(ValueError, match="source's files"):
        tfr.convert(source, tmp_path / "{split}.tfrecord", splits={"all": 0.5, "b": 0.5}, overwrite=True)
    assert tfr.count(tmp_path) == ROWS


def test_the_command(source, tmp_path):
    flags = ["--splits=a=0.75,b=0.25", "--seed=2", "--sample=400", "-n100", "--exclude=odd", "--rename=id=key"]
    assert (
        json.loads(run_command("convert", source, tmp_path / "{split}.parquet", *flags, "--json").stdout)["rows"] == 100
    )
    table = pq.read_table(tmp_path / "b.parquet")
    assert (table.schema.names, len(table)) == (["key", "user"], 25)


def test_sql_writes_its_result(source, tmp_path):
    pytest.importorskip("duckdb")
    query = "select odd, count(*) as n from data group by 1 order by 1"
    assert "wrote 2 rows" in str(run_command("sql", query, source, "-o", tmp_path / "n.parquet").stdout)
    assert pq.read_table(tmp_path / "n.parquet").equals(pa.table({"odd": [0, 1], "n": [1500, 1500]}))
    assert "exists" in str(run_command("sql", query, source, "-o", tmp_path / "n.parquet", check=False).stderr)
