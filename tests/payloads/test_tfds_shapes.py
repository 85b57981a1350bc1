"""Tensors that TFDS stores without their size: those of any length inside a sequence, and those with no values."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfr_arrow as tfr
from tests.payloads.test_tfds import named, prepared, sequence, tensor
from tests.support import Empty, parse, unframe

NOTHING = np.zeros(0, np.int32)


def cases(f):
    """For each case a feature, and its value in some examples, as TFDS takes them."""

    def ints(*shape, **options):
        return f.Tensor(shape=shape, dtype=np.int32, **options)

    step = {"n": ints(), "seen": {"points": ints(None, 2), "words": f.Tensor(shape=(None,), dtype=np.str_)}}
    steps = [{"n": n, "seen": {"points": [[n, 1], [2, 3], [4, 5]], "words": ["a", str(n)]}} for n in range(3)]
    return {
        "fixed length": (f.Sequence(ints(None), length=2), [[[1, 2, 3], [4, 5, 6]], [[], []], [[7], [8]]]),
        "beside another": (f.Dataset(step), [steps, steps[:1]]),
        "nested": (f.Sequence(f.Sequence(ints(None))), [[[[1, 2], [3, 4]], [], [[5, 6]]], [[[7]]]]),
        "bytes": (f.Sequence(ints(None, encoding="bytes")), [[[1, 2], [3], []], []]),
        "zlib": (f.Sequence(ints(None, encoding="zlib")), [[[1, 2], [3], []], []]),
        "empty": ({"n": ints(), "none": ints(0)}, [{"n": n, "none": NOTHING} for n in range(2)]),
        "empty rows": ({"none": ints(0, 3)}, [{"none": NOTHING.reshape(0, 3)}]),
        "empty steps": (f.Dataset({"a": ints(0), "n": ints()}), [[{"a": NOTHING, "n": 1}] * n for n in (2, 0, 1)]),
        "empty zlib": (f.Dataset({"a": ints(0, encoding="zlib")}), [[{"a": NOTHING}] * 2]),
        "empty nested": (f.Sequence(f.Sequence(ints(0))), [[[NOTHING] * 2, [], [NOTHING]]]),
        "no length": ({"n": ints(), "all": f.Sequence(ints(None))}, [{"n": 1, "all": [[1, 2], [3, 4]]}]),
    }


def as_lists(value):
    if isinstance(value, dict):
        return {name: as_lists(item) for name, item in value.items()}
    return (
        value.tolist() if isinstance(value, np.ndarray) else [*map(as_lists, value)] if type(value) is list else value
    )


@pytest.fixture(scope="module")
def tfds():
    tfds = pytest.importorskip("tensorflow_datasets", reason="TFDS is the independent writer")
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds


def written_by(tfds, folder, name):
    feature, values = cases(tfds.features)[name]
    identity = tfds.core.DatasetIdentity("set", tfds.core.Version("1.0.0"), str(folder), "set")
    info = tfds.core.DatasetInfo(builder=identity, features=tfds.features.FeaturesDict({"x": feature}))
    folder.mkdir()
    writer = tfds.core.SequentialWriter(info, 10)
    writer.initialize_splits(["train"])
    writer.add_examples({"train": [{"x": value} for value in values]})
    writer.close_all()
    return as_lists(values)


@pytest.mark.parametrize(
    "name",
    [
        *("fixed length", "beside another", "nested", "bytes", "zlib"),
        *("empty", "empty rows", "empty steps", "empty zlib", "empty nested"),
    ],
)
def test_what_tfds_was_given_comes_back(tfds, tmp_path, name):
    given = written_by(tfds, folder := tmp_path / "set", name)
    table = tfr.read_table(folder, split="train")
    table.validate(full=True)
    assert table.to_pydict() == {"x": given}
    assert tfr.scan_tfrecord(folder, split="train").collect()["x"].to_list() == given
    assert tfr.read_batches(folder, split="train").read_all() == table
    assert tfr.random_access(folder, split="train").take([len(given) - 1])["x"].to_pylist() == given[-1:]
    [converted] = tfr.convert(folder, tmp_path / "out.parquet", split="train").files
    assert pq.read_table(converted).to_pydict() == {"x": given}


def test_a_fixed_length_reads_as_tfds_reads_it(tfds, tmp_path):
    written_by(tfds, folder := tmp_path / "set", "fixed length")
    features = tfds.builder_from_directory(str(folder)).info.features
    payloads = tfr.read_table(folder, payload="raw")["record"].to_pylist()
    theirs = [features.deserialize_example(payload)["x"].numpy().tolist() for payload in payloads]
    assert tfr.read_table(folder)["x"].to_pylist() == theirs


def test_steps_that_nothing_counts_are_one_list_in_their_struct(tfds, tmp_path):
    written_by(tfds, folder := tmp_path / "set", "no length")
    table = tfr.read_table(folder, split="train")
    assert table.to_pylist() == [{"x": {"all": [1, 2, 3, 4], "n": 1}}]
    assert table["x"].type.field("all").type == pa.list_(pa.int32())


STEPS = sequence(named(n=tensor("int64"), v=tensor("int64", -1)))


def test_a_sequence_at_the_top_counts_steps_by_a_column_that_is_not_read(tmp_path):
    folder = prepared(tmp_path, STEPS, [{"n": [1, 2], "v": [1, 2, 3, 4]}, {}])
    assert tfr.read_table(folder, columns=["v"])["v"].to_pylist() == [[[1, 2], [3, 4]], []]


def test_an_empty_tensor_with_more_dimensions_keeps_its_shape(tmp_path):
    folder = prepared(tmp_path, named(x=tensor("float32", 3, 0)), [{"x": Empty(float)}])
    assert tfr.read_table(folder)["x"].to_pylist() == [{"data": [], "shape": [3, 0]}]


@pytest.mark.parametrize(
    ("feature", "record", "complaint"),
    [
        (STEPS, {"x/n": [1, 2], "x/v": [1, 2, 3]}, "3 values in 'x/v', which do not make 2 equal tensors"),
        (STEPS, {"x/v": [1]}, "do not make 0 equal tensors"),
        (tensor("int64", 0), {"x": 1}, "should have no values"),
        (sequence(sequence(tensor("int64", -1))), {"x/ragged_row_lengths_0": [2**30]}, "max_record_bytes"),
        (sequence(sequence(tensor("int64", -1))), {"x/ragged_row_lengths_0": [-1]}, "do not add up"),
    ],
)
def test_a_record_that_does_not_fit_is_named(tmp_path, feature, record, complaint):
    with pytest.raises(tfr.SchemaError, match=rf"record 1, byte \d+: feature 'x' .*{complaint}"):
        tfr.read_table(prepared(tmp_path, named(x=feature), [{}, record, {}]))


def test_writing_keeps_the_features_or_refuses(tmp_path):
    features = named(steps=STEPS, more=sequence(named(n=tensor("int64"), none=tensor("int64", 0))))
    folder = prepared(
        tmp_path, features, [{"steps/n": 1, "steps/v": [1, 2], "more/n": [5, 6], "more/none": Empty(int)}]
    )
    with pytest.raises(tfr.SchemaError, match="TFDS stores 'steps/v' as values without their shape"):
        tfr.convert(folder, tmp_path.with_name("refused.tfrecord"))
    tfr.convert(folder, kept := tmp_path.with_name("kept.tfrecord"), columns=["more"])
    assert parse(unframe(kept.read_bytes())[0])[0] == {"more/n": [5, 6]}
