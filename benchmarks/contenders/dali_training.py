"""DALI's TFRecord reader, on the CPU. It is given the schema and an index, and it checks no CRC."""

import os

from nvidia.dali import fn, pipeline_def, tfrecord

IMAGES = {
    "image/encoded": tfrecord.FixedLenFeature((), tfrecord.string, ""),
    "image/class/label": tfrecord.FixedLenFeature((), tfrecord.int64, -1),
    "image/filename": tfrecord.FixedLenFeature((), tfrecord.string, ""),
    "image/object/bbox/xmin": tfrecord.VarLenFeature(tfrecord.float32, 0.0),
}


def shuffled_images(path, index, batch_size, shuffle_buffer):
    """The pipeline is built beforehand, and runs on from epoch to epoch. The older executor is the faster here."""

    @pipeline_def(batch_size=batch_size, num_threads=os.cpu_count(), device_id=None, seed=0, exec_dynamic=False)
    def pipeline():
        shuffling = {"random_shuffle": True, "initial_fill": shuffle_buffer}
        return tuple(fn.readers.tfrecord(path=path, index_path=index, features=IMAGES, **shuffling).values())

    built = pipeline()
    built.build()
    [rows] = built.epoch_size().values()

    def epoch():
        for _ in range(-(-rows // batch_size)):
            built.run()

    return epoch
