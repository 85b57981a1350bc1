"""Real TensorFlow reads what we write, with the spec that we give. It runs in a process of its own."""

import importlib.util
import math
import pickle

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from tests.support import ROOT, Empty, comparable, example, parse, run_python, unframe, write_records
from tests.tables import random_table

needs_tensorflow = pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="TensorFlow is optional")

ORACLE = """
import pickle, sys, tensorflow as tf
def plain(tensors):
    return {name: t.to_list() if isinstance(t, tf.RaggedTensor) else t.numpy().tolist() for name, t in tensors.items()}
results = {}
for name, (files, compression, text) in pickle.load(open(sys.argv[1], "rb")).items():
    records = [record.numpy() for record in tf.data.TFRecordDataset(files, compression)]
    spec = eval(text)
    if isinstance(spec, dict):
        parsed = plain(tf.io.parse_example(records, spec)), {}
    else:
        parsed = tuple(map(plain, tf.io.parse_sequence_example(records, *spec)[:2]))
    messages = list(map(tf.train.SequenceExample.FromString, records))
    keys = {key for message in messages for key in [*message.context.feature, *message.feature_lists.feature_list]}
    results[name] = *parsed, keys
pickle.dump(results, open(sys.argv[1], "wb"))
"""
TABLE = pa.table({
    "id": pa.array([1, 2, 3], pa.int8()), "x": [0.1, None, 2.0], "text": ["a", None, ""], "list": [[1], None, []],
    "flag": [True, None, False], "s": [{"a": 1}, None, {"a": None}],
    "pair": pa.array([[1.0, 2.0], None, [3.0, 4.0]], pa.list_(pa.float32(), 2)),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(6).reshape(3, 1, 2)),
})  # fmt: skip
PARSED = {
    "id": [1, 2, 3], "x": [float(np.float32(0.1)), math.nan, 2.0], "text": [b"a", b"", b""], "list": [[1], [], []],
    "flag": [1, 0, 0], "s/a": [1, 0, 0], "pair": [[1.0, 2.0], [math.nan] * 2, [3.0, 4.0]],
    "tensor": [[[0, 1]], [[2, 3]], [[4, 5]]],
}  # fmt: skip
KINDS = {
    "plain file": {},
    "no annex": {"plain": True},
    "gzip": {"compression": "gzip"},
    "gzip shards": {"compression": "gzip", "compression_level": 6, "shards": 4},
    "zlib": {"compression": "zlib", "max_rows_per_file": 2},
    "folders": {"partition_by": "id"},
}
LARGE = pa.table({"blob": [np.random.default_rng(row).bytes(9000) + bytes(9000) for row in range(200)]})
SEQUENCES = pa.table({"id": [1, 2], "ragged": [[[1, 2], None, []], None], "each": [[0.5, 1.5], None]})
BOX = pa.list_(pa.float32(), 2)
EPISODES = pa.table({
    "action": pa.array([[[1, 2], [3, 4], [5, 6]], [], None], pa.list_(BOX)),
    "objects": pa.array([[{"box": [7, 8]}], [], []], pa.list_(pa.struct({"box": BOX}))),
    "grid": pa.array([[[[1, 2]], [[3, 4]]], [], []], pa.list_(pa.list_(BOX, 1))),
})  # fmt: skip
# The spec with which TFDS parses a sequence of tensors.
TFDS_SPEC = "{'action': tf.io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True)}"
FOREIGN = [
    example({"fixed": [1, 2], "gaps": 1, "empty": Empty(float), "none": None, "it's": "q"}, {"steps": [[1, 2]]}),
    example({"fixed": [3, 4], "empty": 1.0, "ragged": [1, 2, 3]}, {"steps": [[3, 4], [5, 6]]}),
    example({"fixed": [5, 6], "ragged": [4]}),
]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """For each job: its folder, TensorFlow's context and sequence tensors as lists, and the keys in its records."""
    folder, jobs = tmp_path_factory.mktemp("for_tensorflow"), {}

    def add(name, table, **options):
        files = tfr.write_tfrecord(table, folder / name, **options).files
        jobs[name] = files, options.get("compression", "").upper(), tfr.feature_spec(files)

    for name, options in KINDS.items():
        add(name, TABLE, **options)
    for compression in ("gzip", "zlib"):
        add(f"large {compression}", LARGE, compression=compression)
    add("sequences", SEQUENCES, feature_lists=["each"])
    add("episodes", EPISODES)
    jobs["as TFDS"] = jobs["episodes"][0], "", TFDS_SPEC
    versions = [str(ROOT / "tests" / "golden" / f"annex-v{version}-items.tfrecord") for version in (1, 2)]
    jobs["both versions"] = versions, "", tfr.feature_spec(versions)
    for seed in range(25):
        add(str(seed), random_table(seed))
    jobs["foreign"] = [str(write_records(folder / "foreign", FOREIGN))], "", tfr.feature_spec(folder / "foreign")
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    run_python("-c", ORACLE, folder / "jobs")
    return {"folder": folder, **pickle.loads((folder / "jobs").read_bytes())}


@needs_tensorflow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_file_shows_the_tables_columns(kind, seen):
    context, _, keys = seen[kind]
    flattened = {"tensor": [[0, 1], [2, 3], [4, 5]]} if kind == "no annex" else {}
    assert comparable(context) == comparable(PARSED | flattened)
    assert keys == PARSED.keys()


@needs_tensorflow
@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_stream_of_several_blocks(compression, seen):
    assert seen[f"large {compression}"][0] == LARGE.to_pydict()


@needs_tensorflow
def test_feature_lists(seen):
    lists = {"ragged": [[[1, 2], [], []], []], "each": [[0.5, 1.5], [0.0, 0.0]]}
    assert seen["sequences"] == ({"id": [1, 2]}, lists, {"id", "ragged", "each"})


@needs_tensorflow
def test_lists_of_fixed_size_items_keep_their_shape(seen):
    assert seen["episodes"][:2] == (
        {
            "action": [[[1, 2], [3, 4], [5, 6]], [], []],
            "objects/box": [[[7, 8]], [], []],
            "grid": [[[[1, 2]], [[3, 4]]], [], []],
        },
        {},
    )
    assert seen["as TFDS"][0]["action"][0] == [[1, 2], [3, 4], [5, 6]]
    context, lists, _ = seen["both versions"]
    assert context["frames"][4] == lists["frames"][0][:1] == [[0, 1, 2, 3]]


@needs_tensorflow
@pytest.mark.parametrize("seed", range(25))
def test_the_spec_parses_random_tables(seed, seen):
    context, lists, keys = seen[str(seed)]
    assert keys <= context.keys() | lists.keys()
    for row, payload in enumerate(unframe((seen["folder"] / str(seed)).read_bytes())):
        for name, values in parse(payload)[0].items():
            assert comparable(np.array(context[name][row], object).ravel().tolist()) == comparable(values)


@needs_tensorflow
def test_the_spec_parses_other_writers_files(seen):
    context, lists, _ = seen["foreign"]
    assert context == {
        "fixed": [[1, 2], [3, 4], [5, 6]], "gaps": [1, 0, 0], "empty": [[], [1.0], []], "none": [[], [], []],
        "it's": [b"q", b"", b""], "ragged": [[], [1, 2, 3], [4]],
    }  # fmt: skip
    assert lists == {"steps": [[[1, 2], [0, 0]], [[3, 4], [5, 6]], [[0, 0], [0, 0]]]}


def test_the_text_of_a_spec(tmp_path):
    tfr.write_tfrecord(TABLE.select(["id", "x", "list"]), tmp_path / "own")
    write_records(tmp_path / "other", [{"id": 1, "mixed": 1}, {"id": 2, "mixed": 0.5}])
    assert tfr.feature_spec(tmp_path).splitlines() == [
        "{",
        "    'id': tf.io.FixedLenFeature([], tf.int64),  # int8",
        "    'x': tf.io.FixedLenFeature([], tf.float32, default_value=float(\"nan\")),  # double",
        "    'list': tf.io.RaggedFeature(tf.int64),",
        "    # 'mixed' is of different kinds in different records, which TensorFlow cannot parse.",
        "}",
    ]
    with pytest.raises(tfr.SchemaError, match="these records are raw"):
        tfr.feature_spec(write_records(tmp_path / "raw", [b"\xff"]))
