"""DuckDB and DataFusion answer on our dataset as they do on Parquet, and their pushdown reaches the decoder."""

import json

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.querying import ROWS, assert_same, values_decoded, watch_decoding
from tests.support import run_command, write_records

QUERIES = [
    "select * from data",
    "select count(*) from data",
    "select count(*) from data where day = 2",
    "select label, count(*), count(site), max(id) from data group by 1",
    'select id, "a.b" from data where "a.b" < 2',
    "select id from data where price > 1",
    "select id from data where price <= 1.25 and site is not null",
    "select id from data where price is null or site = 'élan'",
    "select id from data where site in ('', 'beta') and day <> 1",
    "select id from data where site not in ('alpha', 'beta')",
    "select id, late from data where late is not null and zip = '00123'",
    "select id, tags from data where zip is null and id between 950 and 960",
    "select id from data where site like 'al%' and id % 7 = 0",
    "select id, blob from data where day > 9",
    "select id from data order by id desc limit 3",
    "select count(*) from (select id from data limit 5)",
    "select a.id, b.site from data a join data b on a.id = b.id + 1 where a.label = 1 and b.day = 2",
    "select id from data where label = 1 union all select id from data where day = 3",
]


@pytest.fixture(scope="module")
def ours(twins):
    return tfr.dataset(twins[0], fragment_bytes=20_000)


@pytest.fixture(params=["duckdb", "datafusion"])
def ask(request):
    engine = pytest.importorskip(request.param, reason="an optional query engine")

    def with_duckdb(data, query):
        with engine.connect() as connection:
            return connection.register("data", data).sql(query).to_arrow_table()

    def with_datafusion(data, query):
        context = engine.SessionContext()
        context.register_dataset("data", data)
        return context.sql(query).to_arrow_table()

    return with_duckdb if request.param == "duckdb" else with_datafusion


@pytest.mark.parametrize("query", QUERIES)
def test_answers_match(ask, ours, twins, query):
    assert_same(ask(ours, query), ask(twins[1], query), ordered=False)


def test_pushdown_reaches_the_decoder(ask, ours, monkeypatch):
    built = watch_decoding(monkeypatch)
    assert len(ask(ours, "select site from data where day = 2 and id < 510")) == 10
    assert [values_decoded(built, name) for name in ("id", "site", "blob")] == [400, 10, 0]


def test_damage_fails_the_query(ask, tmp_path):
    path = write_records(tmp_path / "a", [{"id": 1}] * 100)
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(Exception, match="record 99"):
        ask(tfr.dataset(path, schema={"id": pa.int64()}), "select sum(id) from data")


class TestCommand:
    @pytest.fixture(autouse=True)
    def needs_duckdb(self):
        pytest.importorskip("duckdb", reason="the sql extra")

    def test_it_prints_json_or_a_grid(self, twins):
        done = run_command("sql", "select day, count(*) as n from data group by 1 order by 1", twins[0], "--json")
        assert [json.loads(line) for line in done.stdout.splitlines()] == [
            {"day": 1, "n": 500},
            {"day": 2, "n": 400},
            {"day": 3, "n": 100},
        ]
        done = run_command("sql", "select count(*) as n from data union all select count(*) from data", twins[0])
        assert done.stdout.split() == ["n", str(ROWS), str(ROWS)]

    @pytest.mark.parametrize(
        ("query", "records", "message"),
        [
            ("select idd from data", [{"id": 1}], "idd"),
            ("select sum(id) from data", [{"id": 1}, b"\xff\xff"], "record 1"),
            ("select id, -id as id from data", [{"id": 1}], "two columns of one name"),
            ("select a from data", [{"A": 1, "a": 2}], "cannot tell the columns 'A' and 'a' apart"),
        ],
    )
    def test_a_failure_is_one_line(self, tmp_path, query, records, message):
        done = run_command("sql", query, write_records(tmp_path / "a", records), "--json", check=False)
        assert done.returncode == 1 and message in done.stderr
        assert len(done.stderr.splitlines()) == 1 and "Traceback" not in done.stderr and ".py" not in done.stderr
