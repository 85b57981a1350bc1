"""tfx-bsl's encoder feeding TensorFlow's writer. The encoder takes only lists, so columns are made lists beforehand."""

from itertools import chain, islice

import numpy as np
import pyarrow as pa
import tensorflow as tf
from tfx_bsl.coders import example_coder

BATCH_BYTES = 4 << 20


def _as_list(array):
    """A column as a list of int64, float32 or bytes."""
    if not pa.types.is_list(array.type):
        offsets = np.concatenate([[0], np.cumsum(array.is_valid().to_numpy(zero_copy_only=False))])
        array = pa.ListArray.from_arrays(offsets, array.drop_null(), mask=array.is_null())
    item = array.type.value_type
    if pa.types.is_list(item):  # The encoder has no feature lists without a schema of TensorFlow's, so it gets less.
        inner = array.values
        array, item = pa.ListArray.from_arrays(inner.offsets.take(array.offsets), inner.values), item.value_type
    wire = (
        pa.float32() if pa.types.is_floating(item) else pa.int64() if pa.types.is_integer(item) else pa.large_binary()
    )
    return array.cast(pa.large_list(wire))


def tfx_write(table_path, out, options):
    table = pa.ipc.open_file(pa.OSFile(table_path)).read_all().combine_chunks()
    columns = {name: _as_list(table[name].chunk(0)) for name in table.schema.names}
    batches = pa.table(columns).to_batches(max(1, len(table) * BATCH_BYTES // table.nbytes))
    encoder = example_coder.RecordBatchToExamplesEncoder()
    compression = options.get("compression", "").upper()
    rows_a_file = len(table) // options.get("shards", 1)

    def write():
        records = chain.from_iterable(map(encoder.encode, batches))
        for shard in range(options.get("shards", 1)):
            with tf.io.TFRecordWriter(f"{out}{shard}", compression) as writer:
                for record in islice(records, rows_a_file):
                    writer.write(record)

    return write
