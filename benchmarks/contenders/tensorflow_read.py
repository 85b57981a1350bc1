"""TensorFlow and tfx-bsl reading, as their guides advise: large batches, parsed in parallel, the schema given."""

import os
from pathlib import Path

import tensorflow as tf

from benchmarks.click_keys import ROUGH_CLICK_KEYS

Fixed, Ragged = tf.io.FixedLenFeature, tf.io.RaggedFeature
CLICKS = {
    "label": Fixed([], tf.int64),
    **{f"I{n}": Fixed([], tf.float32, float("nan")) for n in range(13)},
    **{f"C{n}": Fixed([], tf.string, "") for n in range(26)},
}
ROUGH_KINDS = {"score": Fixed([], tf.float32, float("nan")), "text": Fixed([], tf.string, "")}
ROUGH_CLICKS = {key: ROUGH_KINDS.get(kind, Fixed([], tf.int64, 0)) for key, kind in ROUGH_CLICK_KEYS.items()}
TINY = {"user": Fixed([], tf.int64), "item": Fixed([], tf.int64), "ev": Fixed([], tf.string)}
ID = {"id": Fixed([], tf.int64)}
# For each workload: the batch size, the features, and the feature lists.
SPECS = {
    **dict.fromkeys(["clicks", "clicks.gz", "small_files"], (1024, CLICKS, None)),
    **dict.fromkeys(["tiny", "one_kilobyte"], (1024, TINY, None)),
    "tokens": (
        1024,
        {name: Fixed([512], tf.int64) for name in ("input_ids", "input_mask", "segment_ids")}
        | {"label": Fixed([], tf.int64)},
        None,
    ),
    "rough_clicks": (1024, ROUGH_CLICKS, None),
    "rough_tokens": (1024, {"input_ids": Ragged(tf.int64), "label": Fixed([], tf.int64)}, None),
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
    "non_ascii": (4096, {"text": Fixed([], tf.string), **ID}, None),
    "short_strings": (1024, {"words": Ragged(tf.string)}, None),
    "ragged_sequences": (1024, ID, {"sentences": Ragged(tf.int64)}),
}
# Calls in flight, and batches fetched ahead. With AUTOTUNE a pass often takes 0.64, 1.28 or 2.56 seconds, whatever the
# work, and so up to twice as long as with this.
AHEAD = 2 * os.cpu_count()


def records(path):
    """A dataset of a workload's serialised records."""
    paths = sorted(map(str, Path(path).iterdir())) if os.path.isdir(path) else [path]
    is_large = os.stat(paths[0]).st_size > 1 << 20
    options = tf.data.Options()
    options.autotune.enabled = False
    compression, buffer_size = "GZIP" if path.endswith(".gz") else "", 4 << 20 if is_large else None
    return tf.data.TFRecordDataset(paths, compression, buffer_size).with_options(options)


def parser(path, columns=None):
    _, features, lists = SPECS[Path(path).name]
    features = {name: features[name] for name in columns or features}
    if lists:
        return lambda batch: tf.io.parse_sequence_example(batch, features, lists)
    return lambda batch: tf.io.parse_example(batch, features)


def parse(path, columns=None):
    batches = records(path).batch(SPECS[Path(path).name][0])
    dataset = batches.map(parser(path, columns), num_parallel_calls=AHEAD).prefetch(AHEAD)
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


def tfx_to_parquet(path, out):
    import pyarrow as pa
    import pyarrow.parquet as pq

    batches = _tfx_batches(path)

    def convert():
        writer = None
        for batch in batches():
            writer = writer or pq.ParquetWriter(out, batch.schema)
            if batch.schema != writer.schema:  # It infers for each batch.
                own = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = [own.get(field.name) or pa.nulls(len(batch), field.type) for field in writer.schema]
                batch = pa.record_batch(columns, schema=writer.schema)
            writer.write_batch(batch)
        writer.close()

    return convert
