"""Random conditions on awkward values of many types keep the rows that DuckDB keeps."""

import random
import re
from contextlib import suppress
from datetime import date, time
from decimal import Decimal

import pyarrow as pa
import pytest

import tfr_arrow as tfr

duckdb = pytest.importorskip("duckdb", reason="the oracle")

ROWS = 60
FLOATS = [0.0, -0.0, 0.1, 0.3, 0.7, 0.9, -2.5, 0.5, 3.0, 16777216.0, 1e30, float("nan"), float("inf"), -float("inf")]
TEXTS = ["", "a", "A", "abc", " a\u00a0", "a%b", "a_b", "a\\b", "a\nb", "a.c", "é", "Éß", "İi", "it's", "日本語a"]
MOMENTS = [0, 1, -1000, 999, 1000, 1001, 86_400, 1_706_702_400]
VALUES = {
    "i8": (pa.int8(), [0, 1, -1, 3, 127, -128]),
    "u8": (pa.uint8(), [0, 1, 2, 200, 255]),
    "i32": (pa.int32(), [0, 2, -7, 16777217, 2**31 - 1]),
    "i64": (pa.int64(), [0, 1, -3, 10, 3_100_000_000, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]),
    "u64": (pa.uint64(), [0, 3, 2**53 + 1, 2**63, 2**64 - 1]),
    "f32": (pa.float32(), FLOATS),
    "f64": (pa.float64(), [*FLOATS, 2.0**53, 0.1 + 0.2]),
    "money": (pa.decimal128(9, 2), list(map(Decimal, ["0.10", "0.30", "-2.50", "3.00", "0", "1234.56"]))),
    "flag": (pa.bool_(), [True, False]),
    "word": (pa.string(), TEXTS),
    "long_word": (pa.large_string(), TEXTS),
    "kind": (pa.dictionary(pa.int8(), pa.string()), TEXTS[:4]),
    "blob": (pa.binary(), [b"", b"a", b"abc", b"\xff\0"]),
    "on_day": (pa.date32(), [date(1970, 1, 1), date(1969, 12, 31), date(1970, 1, 2), date(2024, 1, 31)]),
    "t_s": (pa.timestamp("s"), MOMENTS),
    "t_ms": (pa.timestamp("ms"), MOMENTS),
    "t_us": (pa.timestamp("us"), MOMENTS),
    "t_ns": (pa.timestamp("ns"), MOMENTS),
    "zoned": (pa.timestamp("us", "UTC"), MOMENTS),
    "clock": (pa.time64("us"), [time(0), time(0, 0, 0, 1), time(12, 30)]),
    "took": (pa.duration("ms"), [0, 1, 1000, -1000, 86_400_000]),
    "ints": (pa.list_(pa.int64()), [[], [1], [3, 0, 2**53 + 1]]),
    "floats": (pa.list_(pa.float32(), 2), [[0.1, -0.0], [float("nan"), 3.0]]),
    "words": (pa.list_(pa.string()), [[], ["a"], ["é", "abc"]]),
    "box": (pa.struct({"x": pa.float32(), "tag": pa.string()}), [{"x": 0.1, "tag": "a"}, {"x": None, "tag": ""}]),
}
# Each <name> is replaced by one of that name's choices. The first list has those that end the recursion.
GRAMMAR = {
    "op": ("= ; <> ; < ; <= ; > ; >= ; == ; != ; is distinct from ; is not distinct from", ""),
    "not": (" ; not", ""),
    "small": ("1 ; 2 ; 3", ""),
    "index": ("1 ; 2 ; -1 ; 0 ; 5", ""),
    "quoted": (" ; ".join("'" + text.replace("'", "''") + "'" for text in TEXTS[1:]), ""),
    "pattern": ("'a%' ; '%b' ; 'a_b' ; '_' ; '%' ; '' ; 'a\\b' ; '%\\%' ; 'a.c' ; '%é%' ; 'i_' ; '%本_a' ; 'A%C'", ""),
    "integer": (
        "i8 ; u8 ; i32 ; i64 ; 0 ; 1 ; 3 ; -3 ; 200 ; 16777217 ; 9007199254740993 ; ints[<index>] ; len(ints)",
        "length(<text>) ; strpos(<text>, <quoted>) ; octet_length(blob) ; array_length(words) ; sign(<number>) ; "
        "(<integer> // <small>) ; year(<moment>) ; extract(second from <moment>) ; date_part('day', <moment>) ; "
        "hour(clock) ; month(<moment>) ; minute(<moment>) ; quarter(<moment>) ; cast(flag as int) ; "
        "cast(money as bigint) ; cast(least(greatest(f64, -9), 9) as int) ; '12'::bigint ; "
        "(<integer> & 6) ; (<integer> | 1) ; (on_day - date '1970-01-02')",
    ),
    "number": (
        "<integer> ; u64 ; f32 ; f32 ; f64 ; money ; box.x ; floats[<index>] ; 0.1 ; 0.3 ; 0.7 ; 0.9 ; -2.5 ; 3.0 ; "
        "1e-1 ; 1e30 ; 18446744073709551615",
        "(<number> + <number>) ; (<number> - <number>) ; (<number> * <number>) ; (<number> / <number>) ; "
        "(<number> % <number>) ; <integer> + <integer> * <small> - 1 ; (- <number>) ; abs(<number>) ; "
        "floor(<number>) ; ceil(<number>) ; round(<number>) ; round(money, 1) ; pow(<number>, <small>) ; "
        "sqrt(<number>) ; ln(<number>) ; log2(<number>) ; log10(<number>) ; exp(<number>) ; atan(<number>) ; "
        "coalesce(<number>, <number>) ; nullif(<number>, <number>) ; least(<number>, <number>) ; "
        "greatest(<number>, <number>, null) ; cast(<number> as double) ; cast(<number> as real) ; "
        "case when <bool> then <number> when <bool> then 0 else <number> end ; case <integer> when 1 then f32 end",
    ),
    "text": (
        "word ; long_word ; kind ; box.tag ; words[<index>] ; <quoted>",
        "lower(<text>) ; upper(<text>) ; trim(<text>) ; ltrim(<text>, 'a ') ; rtrim(<text>) ; (<text> || <text>) ; "
        "concat(<text>, i8) ; substr(<text>, <small>) ; substr(<text>, <small>, <small>) ; left(<text>, <small>) ; "
        "right(<text>, <small>) ; replace(<text>, <quoted>, <quoted>) ; coalesce(<text>, 'a') ; i64::varchar ; "
        "greatest(<text>, <text>) ; if(<bool>, <text>, <text>)",
    ),
    "moment": (
        "on_day ; t_s ; t_ms ; t_us ; t_ns ; t_ns ; date '1970-01-01' ; timestamp '1970-01-01 00:00:00' ; "
        "timestamp '1970-01-01 00:00:00.000001' ; timestamp_ns '1970-01-01 00:00:00.000000999' ; "
        "timestamp '2024-01-31 12:00:00'",
        "(t_us + interval '1 second') ; (on_day - interval '2 hours') ; cast(t_us as date) ; "
        "cast(on_day as timestamp) ; coalesce(t_ns, t_us) ; (on_day + <small>)",
    ),
    "bool": (
        "flag ; true ; null ; blob <op> 'a' ; clock <op> time '12:30:00' ; took <op> interval '1 second' ; "
        "zoned <op> timestamptz '1970-01-01 01:00:00+01' ; flag <op> 1 ; box is <not> null ; ints is null",
        "<number> <op> <number> ; <number> <op> <number> ; <number> <op> <number> ; <number> <op> <number> ; "
        "<number> <not> between <number> and <number> ; <number> <not> in (<number>, <number>) ; "
        "<number> <not> in (0, -2.5, 0.1, 3) ; <number> <not> in (-0e0, 1e30, null) ; <text> <not> in ('a', 'é') ; "
        "<moment> <not> in (date '1970-01-01', timestamp '1970-01-01 00:00:01') ; blob <not> in ('a', '') ; "
        "(f64 - f64) <not> in (double 'nan', 1) ; "
        "<integer> <not> in (1, 3, null) ; <number> is <not> null ; <text> <op> <text> ; <text> <op> <text> ; "
        "<text> <not> in (<quoted>, <text>) ; <text> <not> between <text> and <text> ; <text> <not> like <pattern> ; "
        "<text> <not> ilike <pattern> ; starts_with(<text>, <quoted>) ; ends_with(<text>, <quoted>) ; "
        "contains(<text>, <quoted>) ; regexp_matches(<text>, '^a.[bc]$') ; <moment> <op> <moment> ; "
        "<moment> <not> between <moment> and <moment> ; <moment> <not> in (<moment>, <moment>) ; "
        "t_us - t_s <op> took ; array_contains(ints, <integer>) ; list_contains(floats, <number>) ; "
        "array_contains(words, <text>) ; isnan(f32) ; isinf(f64) ; isfinite(f32) ; cast(<number> as boolean) ; "
        "(<bool>) is <not> true ; (<bool>) is <not> false ; not <bool> ; <bool> and <bool> ; <bool> or <bool> ; "
        "(<bool> or <bool>) and <bool>",
    ),
}


def sentence(draw, name, depth):
    ends, others = GRAMMAR[name]
    choice = draw.choice((others if others and draw.random() < depth / 2 else ends).split(" ; "))
    return re.sub(r"<(\w+)>", lambda match: sentence(draw, match[1], depth - 1), choice)


@pytest.fixture(scope="module")
def table():
    draw = random.Random(0)
    columns = {name: pa.array(draw.choices([*values, None], k=ROWS), kind) for name, (kind, values) in VALUES.items()}
    return pa.table({"id": range(ROWS), **columns})


@pytest.fixture(scope="module")
def path(table, tmp_path_factory):
    return tfr.write_tfrecord(table, tmp_path_factory.mktemp("where") / "rows").files[0]


@pytest.fixture(scope="module")
def oracle(table):
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        connection.register("arrow", table)
        connection.execute("create table data as from arrow")
        # DuckDB's rewrites of a condition can change its answer at the edges of a type.
        connection.execute("pragma disable_optimizer")
        yield connection


@pytest.mark.parametrize("seed", range(4))
def test_random_conditions_keep_the_rows_that_duckdb_keeps(path, oracle, seed):
    draw, compared, wrong = random.Random(seed), 0, []
    for _ in range(400):
        text = sentence(draw, "bool", draw.choice([2, 2, 3]))
        try:
            query = f"select id from data where {text.replace('round(', 'rounded(')} order by id"
            oracle.execute("create or replace macro rounded(x) as round_even(x, 0), (x, n) as round_even(x, n)")
            expected = [row[0] for row in oracle.execute(query).fetchall()]
        except (duckdb.OutOfRangeException, duckdb.ConversionException, duckdb.InvalidInputException):
            continue  # DuckDB's integers overflow sooner than ours, and it refuses to divide them by zero.
        try:
            found = tfr.read_table(path, columns=["id"], filter=text)["id"].to_pylist()
        except ValueError as error:
            wrong.append(str(error))
            continue
        compared += 1
        if found != expected:
            wrong.append(f"{text}: rows {sorted(set(found) ^ set(expected))[:5]}")
    assert not wrong, "\n".join(wrong)
    assert compared > 300


def test_garbled_conditions_are_refused_or_keep_the_rows_that_duckdb_keeps(path, oracle):
    draw, compared = random.Random(0), 0
    strays = [*VALUES, *"( ) , - not is in or null [ ] . :: case end ' -- 0 -1 1e400 '' 'a' date abs".split()]  # noqa: SIM905
    for _ in range(400):
        tokens = re.findall(r"'(?:[^']|'')*'|[\w.]+|[<>=!|/:]+|\S", sentence(draw, "bool", 2))
        at = draw.randrange(len(tokens))
        tokens[at : at + draw.randrange(2)] = [draw.choice(strays)]
        text = " ".join(token for token in tokens if token != "round")
        try:
            found = tfr.read_table(path, columns=["id"], filter=text)["id"].to_pylist()
        except ValueError as error:
            assert str(error).startswith("cannot filter by"), text
            continue
        with suppress(duckdb.Error):
            assert found == [row[0] for row in oracle.execute(f"select id from data where {text}").fetchall()], text
            compared += 1
    assert compared > 10
