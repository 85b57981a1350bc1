"""A Hugging Face dataset as a format. It is only written, and only when `to` names it."""

from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.options import FileKeywords, ReadOptions
from tfr_arrow._core.outputs import Output
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Listing
from tfr_arrow.errors import needing


class HuggingFace(Format):
    name, title, extension = "huggingface", "Hugging Face", r"(?!)"
    write_keywords = FileKeywords

    def opens(self, file: DataFile, head: bytes, options: ReadOptions) -> bool:
        return False

    def resembles(self, file: DataFile, head: bytes) -> bool:
        return False

    def open(self, listing: Listing, options: ReadOptions) -> Source:
        raise NotImplementedError("these files are opened as Parquet")

    def output_class(self) -> type[Output]:
        with needing("tfr-arrow[huggingface]", "writing a Hugging Face dataset"):
            import datasets  # noqa: F401
        from tfr_arrow._formats.huggingface.output import HuggingFaceOutput

        return HuggingFaceOutput
