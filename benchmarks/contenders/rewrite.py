"""Our rewrite, with default options."""

import polars as pl

import tfr_arrow as tfr


def relabel(path, scratch, label):
    return lambda: tfr.rewrite(path, f"{scratch}/out/", set={label: pl.col(label).replace({1: 3})})
