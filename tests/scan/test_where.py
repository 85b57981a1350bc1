"""SQL conditions keep the rows that DuckDB keeps, or are refused."""

import random

import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import run_python, write_records

CONDITIONS = [
    "label = 1 and price > 1",
    "price = 0.5 or price is null",
    '"a.b" not in (1, 2)',
    '"a.b" not in (1, null)',
    '"a.b" % 2 = -1',
    "id / 4 = 2.25",
    "site like '%a' and site <> 'beta'",
    "length(site) = 4",
    "not (day = 1 and label = 0)",
    "zip is distinct from '00123' and id between 490 and 910",
    "array_contains(tags, 'y') and id - 1 < 40",
    "tags[2] = 'y' and substr(site, 1 + 1, 1) = 'l'",
    "id * 4611686018427387904 = 0",
    "true",
]


@pytest.fixture(scope="module")
def duckdb_ids(twins):
    duckdb = pytest.importorskip("duckdb", reason="the oracle")
    with duckdb.connect() as connection:
        connection.register("twin", twins[1].to_table())
        connection.execute("create table data as select * replace (id::hugeint as id) from twin")
        yield lambda text: [
            row[0] for row in connection.sql(f"select id from data where {text} order by id").fetchall()
        ]


def our_ids(twins, text):
    return tfr.read_table(twins[0], columns=["id"], filter=text)["id"].to_pylist()


@pytest.mark.parametrize("text", CONDITIONS)
def test_conditions_match(twins, duckdb_ids, text):
    assert our_ids(twins, text) == duckdb_ids(text)


def test_random_conditions_match(twins, duckdb_ids):
    draw = random.Random(0)

    def number():
        atom = draw.choice(["id", "day", "label", "price", '"a.b"', "2", "-3", "0.5", "1.25", "500", "1e1"])
        return atom if draw.random() < 0.7 else f"{atom} {draw.choice('+-*')} {number()}"

    def condition(depth):
        if depth:
            join = draw.choice([" and ", " or "])
            return f"{draw.choice(['', 'not '])}({condition(depth - 1)}{join}{condition(depth - 1)})"
        return draw.choice(
            [
                f"{number()} {draw.choice(['=', '<>', '<', '>='])} {number()}",
                f"{number()} {draw.choice(['in', 'not in'])} (1, 2, {draw.choice(['0.5', 'null', '8'])})",
                f"{draw.choice(['site', 'zip', 'late'])} {draw.choice(['is null', 'is not null', '''> 'b' '''])}",
                f"day = {draw.randrange(4)}",
            ]
        )

    for _ in range(150):
        text = condition(draw.randrange(3))
        assert our_ids(twins, text) == duckdb_ids(text), text


def test_narrow_integers_do_not_wrap_and_floats_match_as_written(tmp_path):
    path = write_records(tmp_path / "a", [{"n": 200, "x": 0.1}, {"n": 1, "x": 0.2}])
    for text in ("n + n > 255", "x = 0.1"):
        assert tfr.read_table(path, schema_overrides={"n": pa.uint8()}, filter=text)["n"].to_pylist() == [200]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "unable to parse"),
        ("label = 1 nonsense", "unable to parse"),
        ("label = 1) or (true", "cannot filter"),
        ("label = 1; select 2", "cannot filter"),
        ("lable = 1", "did you mean 'label'"),
        ('site = "beta"', "single quotes"),
        ("site = 1", "cannot compare"),
        ("id", "Boolean"),
        ("id > avg(id)", "other rows"),
        ("row_number() over () = 1", "other rows"),
        ("id in (select 1)", "cannot filter"),
        ("cast(site as int) = 1", "conversion"),
        ("cast(price as text) = '0.5'", "conversion"),
        ("or()", "unable to parse"),
        ("case id end", "unable to parse"),
        ("round(price, 1000000000) = 1", "at most 300 places"),
        ("year(date '2024-01-31' + id * 20000) > 0", "30,000 years"),
        ("0 < id < 3", "do not chain"),
        ("site = 'beta", "unable to parse"),
        ("random() < 0.5", "no function 'random'"),
        ("pow(id) = 1", "does not take 1 arguments"),
        ("substr(site, id) = 'a'", "whole number"),
        ("site like zip", "text in quotes"),
        ("blob = '\\xff'", "hex"),
        ("timestamp '2024-01-31 00:00:00.000000001' is null", "timestamp_ns"),
        ("timestamp '2024-01-31' < timestamptz '2024-01-31 00:00:00+00'", "time zone"),
    ],
)
def test_what_cannot_be_answered_is_refused(twins, text, message):
    with pytest.raises(ValueError, match=message):
        our_ids(twins, text)


def test_dates_are_compared_as_dates(tmp_path):
    for day in ("2024-01-31", "2024-02-01"):
        write_records(tmp_path / f"day={day}" / "a", [{"id": int(day[-2:])}])
    table = tfr.read_table(tmp_path, schema_overrides={"day": pa.date32()}, filter="day > date '2024-01-31'")
    assert table["id"].to_pylist() == [1]


def test_integers_are_exact_far_past_64_bits_and_never_wrap(tmp_path):
    path = write_records(tmp_path / "a", [{"n": 2**62}, {"n": 2**62 + 1}])
    assert tfr.count(path, filter=f"n * n = {2**124}") == 1
    with pytest.raises(ValueError, match="cannot filter"):
        tfr.count(path, filter="n * n * n * n * n = 0")


def test_round_takes_halves_to_the_even_number(tmp_path):
    path = write_records(tmp_path / "a", [{"x": x} for x in (1.5, 2.5, 2.75)])
    assert tfr.read_table(path, filter="round(x) = 2")["x"].to_pylist() == [1.5, 2.5]


def test_the_command_loads_no_other_engine(twins):
    arguments = "count", twins[0], "--where", "id between 1 and 3.5 and id in (1, 2, 3) or site like 'x%'"
    done = run_python("-X", "importtime", "-m", "tfr_arrow", *arguments)
    assert done.stdout == "3\n" and not {"duckdb", "polars", "pandas"} & set(done.stderr.split())
