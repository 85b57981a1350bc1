"""Our `pack` and `extract`, and only copying the files."""

import shutil

import tfr_arrow as tfr


def pack(folder, scratch):
    return lambda: tfr.pack(folder, f"{scratch}/out.tfrecord")


def extract(path, scratch):
    return lambda: tfr.extract(path, f"{scratch}/out", name_by="path")


def copy(folder, scratch):
    return lambda: shutil.copytree(folder, f"{scratch}/out", copy_function=shutil.copyfile)
