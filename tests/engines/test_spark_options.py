"""Spark's options are planned and read here as the data source does it, but with no JVM."""

import random
import re

import pytest

pytest.importorskip("pyspark")

from pyspark.sql.datasource import CaseInsensitiveDict
from pyspark.sql.types import LongType, StructType

import tfr_arrow as tfr
from tests.storage.test_fuzzing import SEEDS
from tests.support import write_records
from tfr_arrow._core.options import ReadKeywords, RecordKeywords
from tfr_arrow._engines.spark import reading, writing
from tfr_arrow._engines.spark.source import TFRecordDataSource

TEXTS = [
    *["", " ", "n", "n,n", '"n', "n\nm", "[", "[]", "[1]", '["n"]', "[[]]", "{", "{}", '{"n": 1}', '{"n": "int32"}'],
    *['{"n": null}', "0", "1", "-1", "1.5", "9" * 30, "TRUE", "false", "none", "all", "gzip", "a\0", "[" * 5000],
]


def read(**options):
    source = TFRecordDataSource(CaseInsensitiveDict(options))
    reader = source.reader(source.schema())
    return [row for part in reader.partitions() for batch in reader.read(part) for row in batch.to_pylist()]


@SEEDS
def test_any_text_is_taken_or_clearly_refused(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    write_records(tmp_path / "a", [{"n": 1}, {"n": 2}])
    chance, schema = random.Random(seed), StructType().add("n", LongType())
    for _ in range(300):
        is_read = chance.random() < 0.5
        keywords, own = (ReadKeywords, reading.OPTIONS) if is_read else (RecordKeywords, writing.OPTIONS)
        name = chance.choice(sorted({*keywords.__annotations__, *own} - {"path", "paths"}))
        text = chance.choice(TEXTS)
        try:
            if is_read:
                rows = read(path="a", **{name: text})
                assert name in ("where", "filter") or len(rows) == 2, (name, text)
            else:
                TFRecordDataSource(CaseInsensitiveDict({"path": "out", name: text})).writer(schema, True).abort()
        except (ValueError, TypeError, FileNotFoundError, tfr.TFRecordError) as error:
            assert not re.search("not supported|object (is|has) no|Expecting|unpack|sequence element", str(error)), name


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [("columns", "[n", "names"), ("task_bytes", "true", "a number"), ("partial", "2", "true or false")],
)
def test_text_of_another_type_is_refused(name, text, wanted):
    with pytest.raises(ValueError, match=f"option '{name}' takes {wanted}"):
        read(path="a", **{name: text})


def test_a_file_that_two_alternatives_match_is_read_once(tmp_path):
    for n, name in enumerate(["a1", "a2", "b1"]):
        write_records(tmp_path / name, [{"n": n}])
    assert read(path=f"{tmp_path}/{{a*,*1}}") == [{"n": 0}, {"n": 1}, {"n": 2}]
