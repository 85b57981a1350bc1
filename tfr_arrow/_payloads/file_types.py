"""The types of file that a bytes value may hold, known by their first bytes."""

import re
from typing import NamedTuple

IMAGE, AUDIO, ARCHIVE, OTHER = "image", "audio", "archive", "other"
# No signature is longer than this.
SIGNATURE_BYTES = 16
# Text is judged by this much of its start.
HEAD_BYTES = 4096


class FileType(NamedTuple):
    """`extensions` has those that such files go by, with spaces between them and the usual one first."""

    name: str
    signature: bytes
    family: str
    extensions: str


FILE_TYPES = [
    FileType("JPEG", rb"\xff\xd8\xff[\xc0-\xfe]", IMAGE, ".jpg .jpeg .jpe .jfif .mpo"),
    FileType("PNG", rb"\x89PNG\r\n\x1a\n", IMAGE, ".png .apng"),
    FileType("GIF", rb"GIF8[79]a", IMAGE, ".gif"),
    FileType("WebP", rb"RIFF....WEBP", IMAGE, ".webp"),
    FileType("TIFF", rb"II\*\0|MM\0\*", IMAGE, ".tif .tiff .svs .ndpi .dng .nef .cr2 .arw"),
    FileType("BMP", rb"BM....\0{4}..\0\0", IMAGE, ".bmp"),
    FileType("AVIF", rb"....ftypavi[fs]", IMAGE, ".avif"),
    FileType("HEIF", rb"....ftyp(?:hei[cx]|mif1)", OTHER, ".heic .heif"),  # Pillow cannot open these pictures.
    FileType("M4A", rb"....ftypM4A ", AUDIO, ".m4a .mp4"),
    FileType("MP4", rb"....ftyp", OTHER, ".mp4 .m4v .m4a .mov .3gp .cr3"),
    FileType("Matroska", rb"\x1a\x45\xdf\xa3", OTHER, ".mkv .mka .webm"),
    FileType("WAV", rb"RIFF....WAVE", AUDIO, ".wav"),
    FileType("FLAC", rb"fLaC[\0\x80]", AUDIO, ".flac"),
    FileType("Ogg", rb"OggS\0", AUDIO, ".ogg .oga .ogv .opus"),
    FileType("MP3", rb"ID3[\2-\4]\0", AUDIO, ".mp3"),
    FileType("PDF", rb"%PDF-", OTHER, ".pdf .ai"),
    FileType("NumPy array", rb"\x93NUMPY", OTHER, ".npy"),
    FileType("zip", rb"PK\x03\x04", ARCHIVE, ".zip"),
    FileType("gzip", rb"\x1f\x8b\x08", ARCHIVE, ".gz"),
    FileType("zstd", rb"\x28\xb5\x2f\xfd", ARCHIVE, ".zst"),
]
_ANY_SIGNATURE = re.compile(b"|".join(b"(%s)" % each.signature for each in FILE_TYPES), re.DOTALL)


def file_type_of(content: bytes | memoryview) -> FileType | None:
    found = _ANY_SIGNATURE.match(bytes(content[:SIGNATURE_BYTES]))
    return FILE_TYPES[found.lastindex - 1] if found and found.lastindex else None


def looks_like_text(content: bytes | memoryview) -> bool:
    text = bytes(content[:HEAD_BYTES]).decode(errors="replace")
    # The head may end in the middle of a character.
    return not re.search(r"[\0-\x08\x0e-\x1f\x7f\ufffd]", text[:-1] if len(content) > HEAD_BYTES else text)


def looks_like_json(text: bytes | memoryview) -> bool:
    opens = re.match(rb'\s*(\{\s*"|\[\s*[-"{[0-9])', bytes(text[:HEAD_BYTES]))
    return bool(opens) and bytes(text[-64:]).rstrip()[-1:] in b"]}"
