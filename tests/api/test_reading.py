"""Row order, row limits and options, over several files, chunks and threads."""

import gzip

import pyarrow.compute as pc
import pytest

import tfr_arrow as tfr
from tests.support import example, run_command, run_python, write_records


@pytest.fixture
def folder(tmp_path):
    """Ids 0 to 2,999 in files of uneven size, some gzipped and one empty."""
    bounds = [0, 5, 5, 1200, 1210, 2500, 3000]
    for index in range(6):
        records = [{"id": n, "text": "t" * (n % 50)} for n in range(*bounds[index : index + 2])]
        write_records(tmp_path / f"part-{index * 3}", records, gzip.compress if index in (3, 4) else bytes)
    return tmp_path


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("size", [900, 20_000, 4 << 20])
def test_rows_come_in_order_whatever_the_threads(folder, chunk_bytes, threads, size):
    chunk_bytes(size)
    assert tfr.read_table(folder, threads=threads)["id"].to_pylist() == list(range(3000))
    assert tfr.read_batches(folder, threads=threads).read_all()["id"].to_pylist() == list(range(3000))
    assert tfr.count(folder, threads=threads) == 3000


@pytest.mark.parametrize("n_rows", [0, 1, 5, 1201, 9999])
def test_n_rows_counts_the_rows_that_pass(folder, chunk_bytes, n_rows):
    chunk_bytes(5000)
    for read in (tfr.read_table, lambda *source, **asked: tfr.read_batches(*source, **asked).read_all()):
        assert read(folder, n_rows=n_rows)["id"].to_pylist() == list(range(3000))[:n_rows]
        table = read(folder, n_rows=n_rows, filter=pc.field("text") == "t", columns=["id"])
        assert table.to_pydict() == {"id": list(range(1, 3000, 50))[:n_rows]}


def test_batches_have_the_size_asked_for(folder):
    assert [len(batch) for batch in tfr.read_batches(folder, batch_size=700)] == [700] * 4 + [200]


def test_no_columns_still_has_rows(folder):
    assert tfr.read_table(folder, columns=[]).shape == (3000, 0)


def test_an_undecodable_record_is_an_error_or_a_reported_loss(tmp_path, chunk_bytes):
    chunk_bytes(100)
    path = write_records(tmp_path / "data", [example({"id": n}) if n % 10 != 7 else b"\x0a\x7f" for n in range(30)])
    with pytest.raises(tfr.DecodeError, match="record 7, byte "):
        tfr.read_table(path)
    problems = []
    table = tfr.read_table(path, on_error="skip", on_problem=problems.append, n_rows=20)
    assert table["id"].to_pylist() == [n for n in range(22) if n % 10 != 7]
    assert [(problem.record, problem.size) for problem in problems] == [(7, 18), (17, 18)]
    with pytest.warns(UserWarning, match="skipped"), pytest.raises(tfr.DecodeError, match=r"record 27.*max_errors=2"):
        tfr.read_table(path, on_error="skip", max_errors=2)


def test_progress_reaches_the_size_of_the_files(folder):
    reports = []
    tfr.read_table(folder, progress=lambda done, total: reports.append((done, total)))
    assert reports[-1] == (sum(path.stat().st_size for path in folder.iterdir()),) * 2


@pytest.mark.parametrize("bad", [{"payload": "json"}, {"compression": "lz4"}, {"threads": 0}, {"on_error": "ignore"}])
def test_a_bad_option_is_named(folder, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        tfr.read_table(folder, **bad)


def test_a_cpu_without_a_crc_instruction_reads_the_same(tmp_path):
    path = write_records(tmp_path / "data", [bytes(range(250)) * 5, b"odd"])
    code = f"import tfr_arrow; print(tfr_arrow.count({str(path)!r}, payload='raw'))"
    assert run_python("-c", code, env={"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}).stdout == "2\n"


def test_count_takes_a_filter_on_a_late_feature_too(folder, tune):
    tune(FIRST_GUESS_BYTES=2000)
    write_records(folder / "part-99", [{"id": 0.5, "late": 1}])
    assert tfr.count(folder, filter=pc.field("id") < 100) == 101
    assert tfr.count(folder, filter=pc.field("late") == 1) == 1
    assert run_command("count", folder, "--where", "text = 't'").stdout == "60\n"


@pytest.mark.parametrize("columns", [["id"], ["idd"]])
def test_a_misspelt_override_is_an_error_also_when_columns_are_named(folder, tmp_path_factory, columns):
    asked = {"columns": columns, "schema_overrides": {"idd": "int16"}}
    dest = tmp_path_factory.mktemp("out") / "out.parquet"
    for read in (tfr.read_table, tfr.read_batches, lambda source, **asked: tfr.convert(source, dest, **asked)):
        with pytest.raises(tfr.SchemaError, match="no column 'idd'; did you mean 'id'"):
            read(folder, **asked)


def test_an_override_may_name_a_late_column_that_is_not_read(folder):
    write_records(folder / "part-99", [{"late": 1}])
    assert tfr.read_table(folder, columns=["id"], schema_overrides={"late": "int8"}).shape == (3001, 1)
