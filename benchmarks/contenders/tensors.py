"""Our reader of tensors in bytes."""

import tfr_arrow as tfr


def read(path, type_name):
    return lambda: tfr.read_table(path, tensors={"x": type_name})
