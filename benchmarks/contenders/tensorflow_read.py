"""TensorFlow and tfx-bsl reading, as their guides advise: large batches, parsed in parallel, the schema given."""

import os
from pathlib import Path

import tensorflow as tf

Fixed, Ragged = tf.io.FixedLenFeature, tf.io.RaggedFeature
CLICKS = {
    "label": Fixed([], tf.int64),
    **{f"I{n}": Fixed([], tf.float32, float("nan")) for n in range(13)},
    **{f"C{n}": Fixed([], tf.string, "") for n in range(26)},
}
TINY = {"user": Fixed([], tf.int64), "item": Fixed([], tf.int64), "ev": Fixed([], tf.string)}
ID = {"id": Fixed([], tf.int64)}
# For each workload: the batch size, the features, and the feature lists.
SPECS = {
    **dict.fromkeys(["clicks", "clicks_shuffled_keys", "clicks.gz", "clicks_2gb", "small_files"], (1024, CLICKS, None)),
    **dict.fromkeys(["tiny", "one_kilobyte"], (1024, TINY, None)),
    "tokens": (
        1024,
        {name: Fixed([512], tf.int64) for name in ("input_ids", "input_mask", "segment_ids")}
        | {"label": Fixed([], tf.int64)},
        None,
    ),
    "embeddings": (1024, {"emb": Fixed([768], tf.float32), **ID}, None),
    "images": (
        64,
        {
            "image/encoded": Fixed([], tf.string),
            "image/class/label": Fixed([], tf.int64),
            "image/filename": Fixed([], tf.string),
            "image/object/bbox/xmin": Ragged(tf.float32),
        },
        None,
    ),
    "sequences": (
        1024,
        {"user": Fixed([], tf.int64)},
        {
            "item": tf.io.FixedLenSequenceFeature([], tf.int64),
            "position": tf.io.FixedLenSequenceFeature([2], tf.float32),
        },
    ),
    "sparse": (4096, {f"feature_{n}": Fixed([], tf.float32, 0.0) for n in range(5000)}, None),
    "long_keys": (
        1024,
        {f"ranking/candidate/engagement/history/last_28_days/{n}/mean": Fixed([], tf.float32) for n in range(60)},
        None,
    ),
    "unpacked": (4096, {"ids": Fixed([64], tf.int64), "weights": Fixed([64], tf.float32)}, None),
    "wide_integers": (4096, {"hashes": Fixed([32], tf.int64), "deltas": Fixed([32], tf.int64)}, None),
    "non_ascii": (4096, {"text": Fixed([], tf.string), **ID}, None),
    "short_strings": (1024, {"words": Ragged(tf.string)}, None),
    "ragged_sequences": (1024, ID, {"sentences": Ragged(tf.int64)}),
    "huge_records": (1, {"volume": Fixed([], tf.string), **ID}, None),
}


def records(path):
    """A dataset of a workload's serialised records."""
    if os.path.isdir(path):
        return tf.data.TFRecordDataset(sorted(map(str, Path(path).iterdir())))
    return tf.data.TFRecordDataset(
        path, "GZIP" if path.endswith(".gz") else "", buffer_size=min(os.stat(path).st_size, 4 << 20)
    )


def parse(path, columns=None):
    batch_size, features, lists = SPECS[Path(path).name]
    features = {name: features[name] for name in columns or features}

    def parsed(batch):
        return tf.io.parse_sequence_example(batch, features, lists) if lists else tf.io.parse_example(batch, features)

    dataset = (
        records(path).batch(batch_size).map(parsed, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    )
    return lambda: list(dataset)


def _tfx_batches(path):
    from tfx_bsl.coders import example_coder, sequence_example_coder

    batch_size, _, lists = SPECS[Path(path).name]
    if lists:
        decoder = sequence_example_coder.SequenceExamplesToRecordBatchDecoder("steps")
    else:
        decoder = example_coder.ExamplesToRecordBatchDecoder()
    # TensorFlow frames the records, being far quicker at it than Beam.
    dataset = records(path).batch(batch_size).prefetch(2)
    return lambda: (decoder.DecodeBatch(batch.tolist()) for batch in dataset.as_numpy_iterator())


def tfx_read(path):
    batches = _tfx_batches(path)
    return lambda: list(batches())


def tfx_to_parquet(path, scratch):
    import pyarrow.parquet as pq

    batches = _tfx_batches(path)

    def convert():
        writer = None
        for batch in batches():
            writer = writer or pq.ParquetWriter(f"{scratch}/out.parquet", batch.schema)
            writer.write_batch(batch.select(writer.schema.names))
        writer.close()

    return convert
