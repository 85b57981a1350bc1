"""Listing and `inspect`."""

import os

import tfr_arrow as tfr


def head(path):
    return lambda: tfr.read_table(path, n_rows=5)


def plan(path):
    return lambda: tfr.read_batches(path).schema


def just_the_files(path):
    def read():
        for entry in os.scandir(path):
            with open(entry, "rb") as file:
                file.read()

    return read


def inspect(path):
    return lambda: tfr.inspect(path)
