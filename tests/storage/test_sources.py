"""Every kind of source: which files it stands for, and in what order."""

import gzip
import io
import os
import pickle
import random
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import tfr_arrow as tfr
from tests.support import example, frame, write_records
from tfr_arrow._storage.files import DataFile

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs links, pipes or names that Windows forbids")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    """Files of one record, which holds the file's name."""
    for name in names:
        write_records(Path(name), [{"name": name}])
    return list(names)


def names(source, **options):
    return tfr.read_table(source, **options)["name"].to_pylist()


def record(name):
    return frame(example({"name": name}))


def test_a_folder_is_read_to_any_depth_in_natural_order():
    ordered = ["d/a/z", "d/a b", "d/p01", "d/p1", "d/p2/x/y", "d/p9", "d/p10", "d/p" + "9" * 30, "d/pa", "d/é"]
    make(*reversed(ordered))
    assert names("d") == names("d/") == names(Path("d").absolute()) == names(b"d") == names(".") == ordered


def test_hidden_files_and_sidecars_are_passed_over():
    kept = make("d/_k=1/part", "d/data", "d/real.json")
    write_records(Path("d/zipped.txt"), [{"name": "zipped"}], gzip.compress)
    make("d/.hidden", "d/_SUCCESS", "d/_temporary/0/part", "d/.git/x", "d/_a=1")
    for sidecar in ("mixer.json", "data.idx", "data.crc", "x.db", "a.TXT", "README.md", "LICENSE", "m.list_tfrecord"):
        Path("d", sidecar).write_text("text")
    Path("d/empty.json").touch()
    assert names("d") == names("d/*") == names("d/**") == [*kept, "zipped"]
    assert names("d/_S*") == ["d/_SUCCESS"]
    assert names("d/**/.h*") == names("d/.hidden") == ["d/.hidden"]
    assert names("d/_temporary") == ["d/_temporary/0/part"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.tf", ["x.tf"]),
        ("a/?.tf", ["a/1.tf", "a/2.tf"]),
        ("a/[!1].tf", ["a/2.tf"]),
        ("*/1.tf", ["a/1.tf", "b[1]/1.tf"]),
        ("b[1]/*", ["b[1]/1.tf"]),
        ("b[[]1]/*", ["b[1]/1.tf"]),
        ("b[1]", ["b[1]/1.tf"]),
        ("**/1.tf", ["a/1.tf", "a/deep/er/1.tf", "b[1]/1.tf"]),
        ("a/**/**/1.tf", ["a/1.tf", "a/deep/er/1.tf"]),
        ("**/er", ["a/deep/er/1.tf"]),
        ("a/*/", ["a/deep/er/1.tf"]),
        ("./a//d*/../2.tf", ["a/2.tf"]),
        ("me@2/*", ["me@2/z"]),
    ],
)
def test_globs(pattern, expected):
    make("x.tf", "a/1.tf", "a/2.tf", "a/deep/er/1.tf", "b[1]/1.tf", "me@2/z")
    assert names(pattern) == names(f"{Path.cwd()}/{pattern}") == expected


def test_a_name_that_exists_is_no_pattern():
    for name in make("a[1]", "a1", "t@1", "t-00000-of-00001", " sp ace ", "100%25", "ünï/çødé"):
        assert names(name) == names(Path(name).absolute().as_uri()) == [name]


@pytest.mark.parametrize(
    "source", ["absent", "", "*.tf", "x@3", "empty", "notes", "a/b", [], ["a", "absent"], "n" * 999]
)
def test_no_match_is_an_error(source):
    make("a")
    Path("empty").mkdir()
    Path("notes").mkdir()
    Path("notes/a.txt").write_text("text")
    with pytest.raises(FileNotFoundError):
        names(source)


@pytest.mark.parametrize(
    "source", [None, 3, [["a"]], record("a"), io.StringIO("a")], ids=lambda source: type(source).__name__
)
def test_what_is_no_source(source):
    with pytest.raises(TypeError, match="binary"):
        names(source)


def test_shard_sets():
    plain = make("d/t-00000-of-00002", "d/t-00001-of-00002")
    zipped = make("d/t-00000-of-00002.gz", "d/t-00001-of-00002.gz")
    make("d/t-00000-of-00001", "d/tt-00000-of-00002")
    assert names("d/t@2") == plain
    assert names("d/t@2.gz") == names("d/t.gz@2") == zipped


def test_an_at_sign_in_a_globs_brackets_is_no_shard_set():
    assert make("a") == names("[a@2]")


def test_a_gap_is_an_error_that_offers_a_glob():
    present = make("d[1]/t-00000-of-00003.gz", "d[1]/t-00002-of-00003.gz")
    for source in ("d[1]", "d[1]/t@3.gz"):
        with pytest.raises(tfr.TFRecordError, match=r"t-00001-of-00003.gz: this shard is missing \(1 of 3") as caught:
            names(source)
        with pytest.warns(UserWarning, match="is missing"):
            assert names(str(caught.value).split("'")[-2]) == present
    assert names(present) == present


@pytest.mark.parametrize("pattern", ["d/t-*", "d*", "**/t-*", "./d//t-0000[0-2]-*", "*/*-of-00012"])
def test_a_glob_warns_of_a_missing_shard_that_it_would_match(pattern):
    make("d/t-00000-of-00012", "d/t-00002-of-00012")
    with pytest.warns(
        UserWarning, match=r"t-00001-of-00012' is missing, .* reads only 2 of 12;.*partial=True"
    ) as given:
        assert tfr.count(pattern) == 2
    assert len(given) == 1


@pytest.mark.filterwarnings("error")
def test_a_glob_that_chooses_its_shards_gives_no_warning():
    make("t-00000-of-00012", "t-00001-of-00012", "t-00010-of-00012", "t-00011-of-00012")
    assert [tfr.count(pattern) for pattern in ("t-0000[01]-*", "t-0001*", "*-00001-of-*")] == [2, 2, 1]
    assert tfr.count("t-*", partial=True) == 4


@pytest.mark.parametrize(
    "whole", [["t-001-of-002", "t-002-of-002"], ["t-00000-of-00002-ab12.tf", "t-00001-of-00002-9f.tf"]]
)
def test_other_writers_whole_sets_have_no_gap(whole):
    make(*whole)
    assert names(".") == whole
    os.remove(whole[0])
    with pytest.raises(tfr.TFRecordError, match="missing"):
        names(".")


def test_a_list_keeps_its_order_and_its_repeats():
    make("a", "b", "d/c")
    assert names(["b", io.BytesIO(record("f")), Path("a"), "d", "b*"]) == ["b", "f", "a", "d/c", "b"]
    assert names(name for name in "ba") == ["b", "a"]
    assert names({"b", "a"}) == ["a", "b"]


def test_key_value_folders_below_the_source_become_columns():
    make("k=0/day=2/zip=00123/a", "k=0/day=10/zip=a%2Fb/a", "k=0/day=__HIVE_DEFAULT_PARTITION__/zip=1/x=1")
    expected = {"day": [2, 10, None], "zip": ["00123", "a/b", "1"]}
    for source in ("k=0", "k=0/", "k=0/*", "k=0/day=*/*/*"):
        assert tfr.read_table(source).drop_columns("name").to_pydict() == expected
    assert tfr.infer_schema("k=0/day=2/zip=00123/a").names == ["name"]


def test_a_list_has_the_key_value_folders_below_its_common_folder():
    files = make("k=0/day=1/hour=5/a", "k=0/day=1/hour=6/a", "k=0/day=2/hour=5/a")
    expected = {"day": [1, 1, 2], "hour": [5, 6, 5]}
    for source in (files, [Path(files[0]).absolute(), *files[1:]], ["k=0/day=1/", "k=0/day=2/*"]):
        assert tfr.read_table(source).drop_columns("name").to_pydict() == expected
    assert tfr.infer_schema(files[:2]).names == ["name", "hour"]
    assert tfr.infer_schema(files[:1]).names == ["name"]


@posix_only
def test_links_are_followed_and_each_name_counts():
    make("d/a", "elsewhere/b")
    os.symlink("a", "d/again")
    os.symlink("../elsewhere", "d/linked")
    os.symlink(".", "d/loop")
    assert names("d") == names("d/**") == ["d/a", "d/a", "elsewhere/b"]
    os.symlink("gone", "d/broken")
    for read in (tfr.read_table, tfr.count):
        with pytest.raises(FileNotFoundError, match="broken"):
            read("d", on_error="skip")


@posix_only
def test_a_pipe_is_read_only_when_named():
    make("d/a")
    os.mkfifo("d/pipe")
    with pytest.raises(tfr.TFRecordError, match="d/pipe: this is a pipe"):
        names("d")
    threading.Thread(target=Path("d/pipe").write_bytes, args=[record("piped")], daemon=True).start()
    assert names("d/pipe") == ["piped"]


def test_file_objects():
    class OnlyReads:
        def __init__(self, content):
            self.read = io.BytesIO(content).read

    content = record("a") + record("b")
    placed = io.BytesIO(b"junk" + content)
    placed.seek(4)
    Path("f").write_bytes(gzip.compress(content))
    with open("f", "rb") as opened, gzip.open("f") as unzipping:
        for file in (placed, placed, opened, unzipping, OnlyReads(content)):
            assert names(file) == ["a", "b"]
        assert opened.tell() == 0
    assert pickle.loads(pickle.dumps(DataFile.borrowed(placed))).read(0, 999) == content


def test_paths_keep_their_meaning_when_the_working_directory_changes(monkeypatch):
    make("a", "d/a")
    monkeypatch.setenv("HOME", str(Path("d").absolute()))
    monkeypatch.setenv("USERPROFILE", os.environ["HOME"])
    batches = tfr.read_batches(["a", "~/a"])
    os.chdir("d")
    assert batches.read_all()["name"].to_pylist() == ["a", "d/a"]


@pytest.mark.parametrize("new", [record("b"), record("a") * 2, b""], ids=["same size", "longer", "shorter"])
@pytest.mark.parametrize("source", ["d", "d/a"])
def test_a_file_that_changes_after_planning_is_an_error(source, new):
    make("d/z")
    Path("d/a").write_bytes(record("a"))
    os.utime("d/a", (0, 0))
    batches = tfr.read_batches(source, on_error="skip")
    Path("d/a").write_bytes(new)
    with pytest.raises(tfr.TFRecordError, match="d/a: the file changed"):
        batches.read_all()


@pytest.mark.parametrize(
    "text",
    [
        "2\nd/é [1]\nd/a b\n",
        "é [1]\na b",
        "\ufeff2\r\n\r\n  d/é [1]\t\r\n./a b \r\n\r\n",
        "2\r../d/é [1]\ra b\r",
        "\ufeff1\né [1]\n\ufeff1\na b\n",
    ],
)
def test_manifests_as_people_save_them(text):
    expected = make("d/é [1]", "d/a b")
    Path("d/m.list_tfrecord").write_bytes(text.encode())
    assert names("d/m.list_tfrecord") == names("d/*.list_tfrecord") == expected


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (b"3\nb\n", tfr.CorruptRecordError, "counts 3 records, but its files hold 1"),
        (b"b\n\nabsent\n", FileNotFoundError, "line 3: no file 'absent'"),
        (b"b\na\n", tfr.TFRecordError, "line 2: 'a' is ambiguous"),
        (b"5\n\n", FileNotFoundError, "names no files"),
        (b"b\ncaf\xe9\n", tfr.TFRecordError, "line 2: a manifest must be UTF-8"),
        ("b\n".encode("utf-16"), tfr.TFRecordError, "line 1: a manifest must be UTF-8"),
        ("b\n".encode("utf-16-le"), tfr.TFRecordError, "line 1: a manifest must be UTF-8"),
        (b"9" * 5000 + b"\nb\n", FileNotFoundError, "line 1"),
    ],
    ids=lambda value: None if isinstance(value, str) else "",
)
def test_bad_manifests(content, error, message):
    make("a", "d/a", "d/b")
    Path("d/m.list_tfrecord").write_bytes(content)
    with pytest.raises(error, match=message):
        names("d/m.list_tfrecord")


def test_a_manifest_in_the_working_directory_is_not_ambiguous():
    Path("M.LIST_TFRECORD").write_text("\n".join(["9", *make("b", "a")]))
    assert names("M.LIST_TFRECORD", n_rows=1) == ["b"]


def test_a_mangled_manifest_gives_the_files_that_it_names_or_a_clean_error():
    files = make("a", "b c", "é")
    chance = random.Random(4)
    pieces = [*(name.encode() for name in files), b"\n", b"\r", b" ", b"\0", b"\xff", b"3", b"*", b"/", b"~", b"."]
    successes = 0
    for _ in range(400):
        content = bytearray("3\na\nb c\né\n".encode())
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(content) + 1)
            content[at : at + chance.randrange(3)] = chance.choice(pieces)
        Path("m.list_tfrecord").write_bytes(content)
        with suppress(FileNotFoundError, tfr.TFRecordError):
            found = names("m.list_tfrecord")
            lines = [line.strip().decode() for line in content.splitlines()]
            assert found == [os.path.normpath(line) for line in lines if line and not line.isdigit()]
            successes += 1
    assert successes > 10
