"""Parquet and Arrow IPC as formats. A source may mix the two."""

from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.options import FileKeywords, ReadOptions, TableKeywords
from tfr_arrow._core.outputs import Output
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Listing

STREAM_MARKER = b"\xff" * 4


class _Columnar(Format):
    read_keywords, write_keywords = TableKeywords, FileKeywords

    def open(self, listing: Listing, options: ReadOptions) -> Source:
        from tfr_arrow._formats.columnar.reading import open_columnar

        return open_columnar(self, listing, options)


class Parquet(_Columnar):
    name, title, extension = "parquet", "Parquet", r"\.(parquet|pq)/?$"

    def opens(self, file: DataFile, head: bytes, options: ReadOptions) -> bool:
        return head.startswith(b"PAR1")

    def resembles(self, file: DataFile, head: bytes) -> bool:
        """The magic number is at both ends, so either will do. Text may hold its letters, but has no zero bytes."""
        magic = b"PAR1", b"PARE"  # The second is that of an encrypted file.
        return 0 in head and (head.startswith(magic) or file.tail(head).endswith(magic))

    def output_class(self) -> type[Output]:
        from tfr_arrow._formats.columnar.output import ParquetOutput

        return ParquetOutput


class Ipc(_Columnar):
    name, title, extension = "ipc", "Arrow IPC", r"\.(arrow|ipc|feather)/?$"

    def opens(self, file: DataFile, head: bytes, options: ReadOptions) -> bool:
        """A file starts with a magic number, and a stream with a marked length."""
        length = int.from_bytes(head[4:8], "little")
        is_stream = head.startswith(STREAM_MARKER) and 0 < length < 1 << 28 and not length % 8
        return is_stream or head.startswith(b"ARROW1")

    def resembles(self, file: DataFile, head: bytes) -> bool:
        """A file also ends with the magic number, and a stream with a marked zero."""
        endings = b"ARROW1", STREAM_MARKER + bytes(4)
        return 0 in head and (self.opens(file, head, ReadOptions()) or file.tail(head).endswith(endings))

    def output_class(self) -> type[Output]:
        from tfr_arrow._formats.columnar.output import IpcOutput

        return IpcOutput
