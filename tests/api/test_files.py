"""`pack` and `extract`: ordinary files into records, and values out to files."""

import io
import json
import os
import sys
import unicodedata
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import tfr_arrow as tfr
from tests.s3_server import serving_s3
from tests.support import parse, run_command, unframe, write_records
from tfr_arrow._storage.stores import LocalStore


def picture(kind="JPEG", shade=0):
    Image.new("RGB", (4, 3), (shade, 0, 0)).save(file := io.BytesIO(), kind)
    return file.getvalue()


JPEG, PNG = picture(), picture("PNG")
FILES = {
    "LICENSE": b"free",
    "_DSC1.JPG": JPEG,
    "cat/2.jpeg": picture(shade=90),
    "cat/10.png": PNG,
    "dog/small/émeu 1.bin": b"\xff\0",
    "empty.txt": b"",
    "report.docx": b"PK\x03\x04",
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in {**FILES, ".DS_Store": b"x", ".git/config": b"x"}.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(content)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def named(*names):
    return write_records(
        Path("named.tfrecord"),
        [{"name": name, "data": b"\xff%d" % row} for row, name in enumerate(names)],
    )


def test_pack_writes_examples_in_natural_order(tmp_path, tune):
    tune(MOST_FILES_IN_BATCH=2)
    seen = []
    result = tfr.pack("in", "all.tfrecord", progress=lambda done, total: seen.append((done, total)))
    assert (result.files, result.rows) == (["all.tfrecord"], len(FILES))
    assert [parse(record)[0] for record in unframe((tmp_path / "all.tfrecord").read_bytes())] == [
        {"path": [name.encode()], "folder": [name.rpartition("/")[0].encode()], "data": [content]}
        for name, content in FILES.items()
    ]
    assert len(seen) == 4
    assert seen[-1] == (sum(map(len, FILES.values())),) * 2


@pytest.mark.parametrize("dest", ["a.tfrecord.gz", "a.tfrecord@3", "parts/", "a.parquet", "a.arrow", "a.mindrecord"])
def test_a_packed_folder_comes_back(tmp_path, dest):
    tfr.pack("in/", dest)
    assert tfr.extract(dest, "out", name_by="path").rows == len(FILES)
    assert contents(tmp_path / "out") == FILES
    assert dest != "parts/" or os.listdir("parts") == ["part-00000-of-00001.tfrecord"]


def test_pack_takes_a_glob_and_writing_options():
    tfr.pack("in/**/*.[jpJ][pnP]*", "in/pictures.parquet", shuffle=1)
    assert sorted(pq.read_table("in/pictures.parquet")["path"].to_pylist()) == ["_DSC1.JPG", "cat/10.png", "cat/2.jpeg"]


def test_pack_does_not_write_where_it_would_pack_its_own_output():
    with pytest.raises(ValueError, match="would find the output"):
        tfr.pack("in", "in/cat/all.tfrecord")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: os.symlink("nowhere", "in/link"), "in/link: this link leads nowhere"),
        (lambda: os.mkfifo("in/pipe"), "in/pipe: this is a pipe"),
        (lambda: os.link(b"in/LICENSE", b"in/caf\xe9"), "its name is not UTF-8"),
        (lambda: os.truncate("in/LICENSE", 1 << 30), "too many for one record"),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse some of these files")
def test_pack_names_a_file_that_it_cannot_take(make, message):
    make()
    with pytest.raises(tfr.TFRecordError, match=message):
        tfr.pack("in", "all.tfrecord")
    assert os.listdir() == ["in"]


@pytest.mark.parametrize(("folder", "message"), [("no", "no such"), ("in/LICENSE", "is a file"), ("in/*.x", "match")])
def test_pack_needs_files(folder, message):
    with pytest.raises(OSError, match=message):
        tfr.pack(folder, "all.tfrecord")


def test_files_are_named_by_their_row_in_the_source_and_their_content(tmp_path):
    values = [JPEG, PNG, None, b"\0\1", picture("WEBP"), b"words", JPEG]
    tfr.write_tfrecord(pa.table({"image/encoded": values, "n": range(7)}), "a.tfrecord@2")
    result = tfr.extract("a.tfrecord@2", "out/", column="image/encoded", filter="n > 0", n_rows=5)
    expected = {"00000001.png": PNG, "00000003.bin": b"\0\1", "00000004.webp": values[4], "00000005.txt": b"words"}
    assert contents(tmp_path / "out") == expected
    assert (result.files, result.rows) == ([f"out/{name}" for name in expected], 4)


def test_a_name_keeps_an_extension_only_if_it_fits():
    names = ["a", "b.JPEG", "c.png", "john.smith", "v1.2", None]
    tfr.write_tfrecord(pa.table({"name": names, "data": [JPEG] * 6, "text": ["é", '{"a": 1}'] * 3}), "a.tfrecord")
    expected = ["a.jpg", "b.JPEG", "c.png.jpg", "john.smith.jpg", "v1.2.jpg", "00000005.jpg"]
    assert tfr.extract("a.tfrecord", "o", name_by="name").files == [f"o/{name}" for name in expected]
    assert tfr.extract("a.tfrecord", "o", column="text", n_rows=2).files == ["o/00000000.txt", "o/00000001.json"]


def test_lists_and_structs(tmp_path):
    rows = [{"id": {"n": 7}, "steps": [{"image": PNG}, {"image": None}, {"image": JPEG}], "hub": {"bytes": PNG}}]
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    tfr.extract("a.parquet", "out", column="steps/image", name_by="id.n")
    tfr.extract("a.parquet", "out", column="hub")
    assert contents(tmp_path / "out") == {"7-0000.png": PNG, "7-0002.jpg": JPEG, "00000000.png": PNG}
    for options, message in [
        ({"column": "steps"}, "such as 'steps/image'"),
        ({"column": "id/n"}, "holds int64, not bytes or text"),
        ({"column": "steps/imag"}, "did you mean 'image'"),
        ({"column": "hub", "name_by": "steps/image"}, "several values in a row"),
        ({}, "no column 'data'"),
    ]:
        with pytest.raises(tfr.SchemaError, match=message):
            tfr.extract("a.parquet", "other", **options)
    assert not os.path.exists("other")


def test_names_stay_inside_and_apart(tmp_path):
    names = ["../up", f"{tmp_path}/absolute", "a/../../b", "..\\back", "..", ".", "", "/", "nul\0l", "new\nline"]
    names += ["same", "same", "SAME", "same~2", "same.", "same/below", "Same/below", "x/y", "x", "00000005.bin"]
    names += ["é", unicodedata.normalize("NFD", "é"), "É", "straße", "STRASSE", "é" * 300, "é" * 301, "d/" * 3000 + "e"]
    names += [".tfr_arrow-swaps/a.json", b"caf\xe9", b"caf\xe8"]
    result = tfr.extract(named(*names), "deep/out", name_by="name")
    saved = contents(tmp_path / "deep/out")
    assert sorted(os.listdir()) == ["deep", "in", "named.tfrecord"]
    assert os.listdir("deep") == ["out"]
    assert [(tmp_path / path).read_bytes() for path in result.files] == [b"\xff%d" % n for n in range(len(names))]
    everything = [str(path) for path in (tmp_path / "deep").rglob("*")]
    assert len({unicodedata.normalize("NFD", path).casefold().rstrip(".") for path in everything}) == len(everything)
    assert len(saved) == len(names)
    assert {"same", "same~2", "SAME~3", "%2E./up", "caf%E9"} <= saved.keys()


def test_files_that_exist_are_replaced_only_on_request(tmp_path):
    before = contents(tmp_path / "in")
    source = named("new", "LICENSE")
    with pytest.raises(FileExistsError, match="in/LICENSE"):
        tfr.extract(source, "in", name_by="name")
    assert contents(tmp_path / "in") == before
    tfr.extract(source, "in", name_by="name", overwrite=True)
    assert contents(tmp_path / "in") == before | {"new": b"\xff0", "LICENSE": b"\xff1"}


def test_a_file_that_exists_in_another_case_is_kept_where_case_is_folded(monkeypatch):
    entry = LocalStore.entry
    monkeypatch.setattr(LocalStore, "entry", lambda self, path: entry(self, path.replace("license", "LICENSE")))
    with pytest.raises(FileExistsError, match="in/license"):
        tfr.extract(named("license"), "in", name_by="name")


@pytest.mark.parametrize(
    ("name", "message"),
    [("link/a", "is a link"), ("in/LICENSE/a", "is a file"), ("in/cat", "is a folder"), ("named.tfrecord", "source's")],
)
def test_what_is_in_the_way_is_never_replaced(tmp_path, name, message):
    os.symlink("in", "link")
    source = named("first", name)
    before = contents(tmp_path)
    with pytest.raises((OSError, ValueError), match=message):
        tfr.extract(source, ".", name_by="name", overwrite=True)
    assert contents(tmp_path) == before


def test_a_link_to_a_file_is_replaced_and_not_followed(tmp_path):
    os.mkdir("out")
    os.symlink("../in/LICENSE", "out/a")
    tfr.extract(named("a"), "out", name_by="name", overwrite=True)
    assert (tmp_path / "in/LICENSE").read_bytes() == b"free"
    assert contents(tmp_path / "out") == {"a": b"\xff0"}


def test_damage_leaves_no_files(tmp_path, chunk_bytes):
    chunk_bytes(256)
    source = named(*map(str, range(200)))
    source.write_bytes(source.read_bytes()[:-3])
    with pytest.raises(tfr.TruncatedFileError):
        tfr.extract(source, "out")
    assert not os.path.exists("out")


def test_renaming_that_was_interrupted_is_finished_by_the_next_run(tmp_path, monkeypatch):
    source, move = named("a/1", "b/2"), LocalStore.move

    def fail_on_the_second(self, path, new_path):
        if new_path == "out/b/2":
            raise OSError("the disk went away")
        move(self, path, new_path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="went away"):
        patch.setattr(LocalStore, "move", fail_on_the_second)
        tfr.extract(source, "out", name_by="name")
    tfr.extract(source, "out", name_by="name")
    assert contents(tmp_path / "out") == {"a/1": b"\xff0", "b/2": b"\xff1"}


def test_a_late_change_of_type_saves_each_value_once(tmp_path, tune, chunk_bytes):
    tune(FIRST_GUESS_BYTES=256)
    chunk_bytes(256)
    source = write_records(tmp_path / "a.tfrecord", [{"data": "text"}] * 300 + [{"data": JPEG}])
    tfr.extract(source, "out")
    assert sorted(contents(tmp_path / "out").values()) == [b"text"] * 300 + [JPEG]


def test_files_go_to_and_from_a_bucket():
    tfr.pack("in", "a.tfrecord")
    with serving_s3() as new_bucket:
        bucket = new_bucket()
        tfr.extract("a.tfrecord", bucket.uri("out"), name_by="path")
        assert {name: bucket.get(f"out/{name}") for name in FILES} == FILES
        with pytest.raises(FileExistsError):
            tfr.extract("a.tfrecord", bucket.uri("out/"), name_by="path")
        tfr.pack(bucket.uri("out"), "b.tfrecord")
    assert Path("b.tfrecord").read_bytes() == Path("a.tfrecord").read_bytes()


def test_the_commands(tmp_path):
    assert run_command("pack", "in", "a.tfrecord", "--shards", 2).stdout == "wrote 7 rows to 2 files\n"
    done = run_command("extract", "a.tfrecord@2", "out", "--name-by", "path", "--where", "folder = 'cat'", "--json")
    assert json.loads(done.stdout) == {"files": ["out/cat/2.jpeg", "out/cat/10.png"], "rows": 2}


def test_a_uuid_is_extracted_as_its_bytes(tmp_path):
    tfr.write_tfrecord(pa.table({"data": pa.array([bytes(range(16))], pa.uuid())}), tmp_path / "ids.tfrecord")
    tfr.extract(tmp_path / "ids.tfrecord", tmp_path / "out")
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [bytes(range(16))]
