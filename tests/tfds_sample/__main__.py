"""Write `prepared/` anew. This needs tensorflow-datasets, which the tests do not."""

import shutil

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets import features as f
from tensorflow_datasets.core.utils import gcs_utils

from tests.tfds_sample import FOLDER, example

gcs_utils._is_gcs_disabled = True
STEP = {
    "action": f.Tensor(shape=(2,), dtype=np.float32),
    "is_last": np.bool_,
    "seen": {"depth": f.Tensor(shape=(None,), dtype=np.int16, encoding="zlib"), "kind": f.ClassLabel(names=["a", "b"])},
    "boxes": f.Sequence({"corner": f.Tensor(shape=(2,), dtype=np.int32), "name": f.Text()}),
}
FEATURES = {
    "id": f.Scalar(np.int32),
    "big": np.uint64,
    "flag": np.bool_,
    "half": np.float16,
    "double": np.float64,
    "label": f.ClassLabel(names=["cat", "dog", "émeu"]),
    "title": f.Text(),
    "blob": np.str_,
    "word": np.str_,
    "maybe": f.Tensor(shape=(), dtype=np.int16, optional=True),
    "grid": f.Tensor(shape=(2, 3), dtype=np.int8),
    "tokens": f.Tensor(shape=(None,), dtype=np.int32),
    "points": f.Tensor(shape=(None, 2), dtype=np.float32),
    "wide": f.Tensor(shape=(2, None), dtype=np.int64),
    "raw": f.Tensor(shape=(2, 2), dtype=np.float64, encoding="bytes"),
    "mask": f.Tensor(shape=(2, 2), dtype=np.bool_, encoding="zlib"),
    "scan": f.Tensor(shape=(None, None, 1), dtype=np.uint16, encoding="zlib"),
    "pair": f.Translation(languages=["en", "de"]),
    "cube": f.Sequence(f.Sequence(f.Sequence(np.int64))),
    "steps": f.Dataset(STEP),
}


def as_given(n):
    """A Sequence of named features takes a list for each name."""
    item = example(n)
    for step in item["steps"]:
        step["boxes"] = {name: [box[name] for box in step["boxes"]] for name in ("corner", "name")}
    return item


shutil.rmtree(FOLDER, ignore_errors=True)
FOLDER.mkdir()
identity = tfds.core.DatasetIdentity("sample", tfds.core.Version("1.0.0"), str(FOLDER), "sample")
writer = tfds.core.SequentialWriter(tfds.core.DatasetInfo(builder=identity, features=f.FeaturesDict(FEATURES)), 3)
writer.initialize_splits(["train", "test"])
writer.add_examples({"train": [as_given(n) for n in range(5)], "test": [as_given(n) for n in (5, 6)]})
writer.close_all()
