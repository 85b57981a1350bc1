"""Read Examples that are mostly one bytes value, such as an image, so that the value is copied only once.

Each value is read straight into its column. The decoder gets the rest of the Example, with a token in the value's
place. The result counts only if one binary column comes out as that token in every row. Anything else, errors too, is
left to the usual way of decoding, so the rows are the same either way.
"""

import secrets
from contextlib import ExitStack, suppress

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import allocate
from tfr_arrow._core.passes import Outcome
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._engines.numpy.large_records import LateReader, opened
from tfr_arrow._kernels.example.lift import TOKEN_BYTES
from tfr_arrow._kernels.frame_layout import HEADER, OVERHEAD
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.reading import c_function, read_lifting
from tfr_arrow._scan.decoding import Decoding
from tfr_arrow.errors import TFRecordError

# The values are read in the order of their rows, so all of a piece's files are open at once.
MOST_OPEN_FILES = 16
# Lifting pays if what is left of the Examples is no more than this part of them.
LARGEST_REST = 0.25
# A try that fails has read its records in vain, so tries end after this many failures in a row.
MOST_FAILURES = 2


class Lifter:
    """Serves one epoch's threads. It needs a `decoding` of its own, since that learns from tokens, not from values."""

    def __init__(self, reader: LateReader, decoding: Decoding) -> None:
        self._reader, self._decoding = reader, decoding
        may_pay = decoding.decoder.reads_examples and not decoding.filter and pa.binary() in decoding.basis.types
        self._tries_left = MOST_FAILURES * may_pay
        # The first byte is in no UTF-8, so a column of text, whose values must be checked, never takes a token.
        self._token = b"\xff" + secrets.token_bytes(TOKEN_BYTES - 1)

    def outcome_of(self, places: Rows, sizes: np.ndarray) -> Outcome | None:
        """As `Decoding.outcome_of` for the records at these places, or None if they must be decoded the usual way."""
        if self._tries_left <= 0:
            return None
        outcome = None
        with suppress(TFRecordError):
            if found := self._read(places, sizes):
                outcome = self._decoded(*found)
        self._tries_left = MOST_FAILURES if outcome else self._tries_left - 1
        return outcome

    def _read(self, places: Rows, sizes: np.ndarray) -> tuple[Records, pa.Array] | None:
        numbers, which = np.unique(places.file_numbers, return_inverse=True)
        if len(files := [places.files[number] for number in numbers.tolist()]) > MOST_OPEN_FILES:
            return None
        rows, total = len(sizes), int(sizes.sum())
        values, examples = self._reader.buffer(total + OVERHEAD + PAD), allocate(int(LARGEST_REST * total) + PAD)
        # Kernels may load a few bytes from before a payload, so the first one does not start its buffer.
        value_bounds, bounds = np.zeros(rows + 1, np.int32), np.full(rows + 1, HEADER)
        token = int.from_bytes(self._token, "little", signed=True)
        longest = self._decoding.source.options.max_record_bytes
        with ExitStack() as stack:
            descriptors = np.array([stack.enter_context(opened(file)).fileno() for file in files])[which]
            if not read_lifting(
                c_function("pread"), descriptors, places.offsets, sizes, longest, token, values, value_bounds,
                examples, bounds,
            ):  # fmt: skip
                return None
        for file in files:
            file.read(0, 0)  # This checks that the file has not changed meanwhile.
        column = pa.Array.from_buffers(pa.binary(), rows, [None, pa.py_buffer(value_bounds), pa.py_buffer(values)])
        rest = places.files, places.file_numbers, places.numbers, places.offsets, examples, bounds[:-1], bounds[1:]
        return Records(*rest), column

    def _decoded(self, records: Records, values: pa.Array) -> Outcome | None:
        outcome = self._decoding.outcome_of(records)
        batch, bounds = outcome.value.batch, np.arange(len(values) + 1, dtype=np.int32) * TOKEN_BYTES
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(self._token * len(values))]
        tokens = pa.Array.from_buffers(pa.binary(), len(values), buffers)
        matches = [index for index, column in enumerate(batch.columns) if column.equals(tokens)]
        if outcome.problems or len(matches) != 1:
            return None
        outcome.value.batch = batch.set_column(matches[0], batch.field(matches[0]), values)
        return outcome
