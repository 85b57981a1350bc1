"""Robot episodes that tensorflow-datasets wrote, rewritten, and read back by it."""

import importlib.util
import json

import polars as pl
import pytest

import tfr_arrow as tfr
from tests.support import run_python

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tensorflow_datasets"), reason="needs TFDS")
OFFLINE = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}
START = """
import json, sys, numpy as np, tensorflow as tf, tensorflow_datasets as tfds
tfds.core.utils.gcs_utils._is_gcs_disabled = True
"""
WRITE = """
f = tfds.features
seen = {"image": f.Image(shape=(2, 2, 3))}
step = {"action": f.Tensor(shape=(2,), dtype=np.float32), "reward": np.float32, "seen": seen}
features = f.FeaturesDict({
    "steps": f.Dataset(step), "meta": {"id": np.int64, "path": f.Text()}, "label": f.ClassLabel(names=["a", "b", "c"]),
    "image": f.Image(shape=(2, 2, 3)), "image/name": f.Text(),
})
image = np.ones((2, 2, 3), np.uint8)
shards = {"train": [range(3), range(3, 6), range(6, 9)], "val": [range(9, 12)]}
for split, own in shards.items():
    for number, ids in enumerate(own):
        with tf.io.TFRecordWriter(f"{sys.argv[1]}/robot-{split}.tfrecord-{number:05}-of-{len(own):05}") as writer:
            for n in ids:
                steps = [{"action": [n, s], "reward": s, "seen": {"image": image}} for s in range(n % 3 + 1)]
                episode = {"steps": steps, "meta": {"id": n, "path": "p"}, "label": n % 3, "image": image}
                writer.write(features.serialize_example(episode | {"image/name": "x"}))
infos = [tfds.core.SplitInfo(split, [3] * len(own), 0) for split, own in shards.items()]
tfds.folder_dataset.write_metadata(
    data_dir=sys.argv[1], features=features, split_infos=infos, supervised_keys=("image", "label"), check_data=False
)
"""
READ = """
builder = tfds.builder_from_directory(sys.argv[1])
def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return list(map(plain, value)) if isinstance(value, tf.data.Dataset) else np.asarray(value.numpy()).tolist()
splits = builder.info.splits
found = {name: [splits[name].num_examples, list(map(plain, builder.as_dataset(name)))] for name in splits}
print(json.dumps(found, default=bytes.decode))
"""


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "robot" / "1.0.0"
    folder.mkdir(parents=True)
    run_python("-c", START + WRITE, folder, env=OFFLINE)
    return folder


def each_step(name):
    return pl.col("steps").list.eval(pl.element().struct.field(name))


def test_tfds_reads_the_rewritten_folder(robot, tmp_path):
    values = {
        "steps/reward": each_step("reward") * 2,
        "steps/late": each_step("reward").list.eval(pl.element() > 0),
        "label": "2 - label",
        "task": "'stack'",
        "length": pl.col("steps").list.len(),
    }
    keep = (pl.col("steps").list.len() > 1) & ~pl.col("meta").struct.field("id").is_between(3, 5)
    tfr.rewrite(robot, tmp_path, set=values, drop=["image", "steps/seen/image", "meta/path"], filter=keep)
    found = json.loads(run_python("-c", START + READ, tmp_path, env=OFFLINE).stdout.splitlines()[-1])

    def episode(n):
        steps = [{"action": [n, s], "reward": 2 * s, "late": s > 0} for s in range(n % 3 + 1)]
        fixed = {"image/name": "x", "task": "stack"}
        return {"steps": steps, "meta": {"id": n}, "label": 2 - n % 3, "length": len(steps)} | fixed

    for split, ids in {"train": [1, 2, 7, 8], "val": [10, 11]}.items():
        count, episodes = found[split]
        assert (count, sorted(episodes, key=lambda each: each["meta"]["id"])) == (len(ids), list(map(episode, ids)))
    assert tfr.verify(tmp_path).ok and tfr.count(tmp_path) == 6
    assert not any(b"PNG" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"label": "label + 1"}, "3 classes"),
        ({"label": "null"}, "never be null"),
        ({"steps/reward": each_step("reward").list.head(1)}, "each step"),
        ({"steps/action": each_step("reward")}, "steps/action"),
        ({"meta": "meta"}, "meta/NAME"),
    ],
)
def test_values_that_tfds_could_not_use_are_refused(robot, tmp_path, values, message):
    with pytest.raises(tfr.SchemaError, match=message):
        tfr.rewrite(robot, tmp_path, set=values)
    assert not list(tmp_path.iterdir())
