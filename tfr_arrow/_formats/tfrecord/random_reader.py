"""Read single records of a plain file by their offsets. It needs no kernel, so it does not load Numba."""

import operator
import os
from typing import Any, Self

from tfr_arrow._core.options import MAX_RECORD_BYTES, ReadOptions
from tfr_arrow._formats.tfrecord.faults import bad_payload, framing_fault
from tfr_arrow._formats.tfrecord.identify import HEAD_BYTES, compression_of
from tfr_arrow._formats.tfrecord.open_file import OpenFile
from tfr_arrow._kernels.frame_layout import OVERHEAD
from tfr_arrow.errors import CorruptRecordError


class RandomRecordReader:
    """Reads the record at any offset of an uncompressed file. One reader can serve many threads."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        filesystem: Any = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        self._longest = ReadOptions(max_record_bytes=max_record_bytes).max_record_bytes
        self._file = OpenFile(path, filesystem)

    def read(self, offset: int) -> tuple[bytes, int]:
        """The record that begins at `offset`, and the offset of the next. At or past the end, an `IndexError`."""
        offset = operator.index(offset)
        if offset < 0:
            raise ValueError(f"offset must be at least 0, not {offset}")
        payload = self._file.payload_at(offset, self._longest) if offset < 1 << 62 else None
        if payload is None:
            error = self._fault(offset)
            # The record may have been completed between the read and the look at what was wrong.
            if isinstance(error, IndexError) or (payload := self._file.payload_at(offset, self._longest)) is None:
                raise error
        return payload, offset + len(payload) + OVERHEAD

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _fault(self, offset: int) -> Exception:
        file = self._file
        compression, size = compression_of(file.read(0, HEAD_BYTES)), file.size()
        if compression != "none":
            reason = f"the file is {compression}-compressed, and only a plain one can be read at an offset"
            return CorruptRecordError(reason, file.path, offset=offset)
        if offset >= size:
            return IndexError(f"no record at offset {offset}: {file.path!r} has {size} bytes")
        head = file.read(offset, HEAD_BYTES)
        error = framing_fault(head, offset, size - offset, "none", self._longest) or bad_payload()
        error.path, error.offset = file.path, offset
        return error
