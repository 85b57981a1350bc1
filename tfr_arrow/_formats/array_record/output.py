"""Name ArrayRecord files, and hand their records to Google's writer."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import IO, Self

from tfr_arrow._core.options import compression_named
from tfr_arrow._core.outputs import Files, Sink
from tfr_arrow._formats.array_record.google import google_module, google_object
from tfr_arrow._formats.records import RecordOutput
from tfr_arrow._kernels.frame_layout import FOOTER, HEADER
from tfr_arrow._payloads.framed import Framed
from tfr_arrow._storage.destinations import Destination
from tfr_arrow._storage.scratch import scratch_file
from tfr_arrow._storage.stores import LocalStore

# The levels that each compression takes.
LEVELS = {"zstd": range(-131072, 23), "brotli": range(12), "snappy": range(0), "none": range(0)}


class ArrayRecordOutput(RecordOutput):
    suffix = ".array_record"

    def checked(self, dest: Destination) -> Self:
        google_module()
        compression = compression_named(self.options.compression or "zstd", tuple(LEVELS))
        level, levels = self.options.compression_level, LEVELS[compression]
        if level is not None and level not in levels:
            allowed = f"a compression_level from {levels[0]} to {levels[-1]}" if levels else "no compression_level"
            raise ValueError(f"compression={compression!r} takes {allowed}, not {level}")
        return RecordOutput.checked(replace(self, options=self.options.changed(compression=compression)), dest)

    def write_records(self, files: Files[Framed], sink: Sink) -> None:
        for part, records in files:
            with sink.store.create(part.path) as file:
                if isinstance(sink.store, LocalStore):
                    self._write(sink.store.absolute(part.path), records)
                    continue
                with scratch_file() as local:  # Google's writer takes only a local path.
                    self._write(local, records)
                    local.seek(0)
                    shutil.copyfileobj(local, file, 8 << 20)

    def _write(self, file: str | IO[bytes], batches: Iterator[Framed]) -> None:
        compression, level = self.options.compression, self.options.compression_level
        codec = "uncompressed" if compression == "none" else compression + ("" if level is None else f":{int(level)}")
        # Grain and TFDS read records at random, and need each to be a group of its own.
        with google_object("ArrayRecordWriter", file, f"group_size:1,{codec}") as call:

            def checked_call(method: str, calls: list[tuple[bytes, ...]]) -> None:
                try:
                    call(method, calls)
                except RuntimeError as error:
                    raise _as_os_error(error, file if isinstance(file, str) else tempfile.gettempdir()) from None

            for records in filter(len, batches):
                content, bounds = bytes(records.content), (records.bounds - records.bounds[0]).tolist()
                checked_call("write", [(content[start + HEADER : end - FOOTER],) for start, end in pairwise(bounds)])
            checked_call("close", [()])


def _as_os_error(error: RuntimeError, path: str) -> OSError:
    """Google's writer keeps only the text of the system's error, such as that for a full disk."""
    code = next((code for code in errno.errorcode if f": {os.strerror(code)};" in f"{error};"), None)
    return OSError(code or errno.EIO, os.strerror(code) if code else str(error), path)
