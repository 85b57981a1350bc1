"""Spark's options as ours. Their names ignore case, and SQL gives every value as text."""

import csv
import difflib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args, get_origin

from tfr_arrow._core.options import Names

RECORD_TYPES = {"example": "example", "sequenceexample": "sequence_example", "bytearray": "raw"}
# By the name of Hadoop's class without "Codec", or by Spark's short name.
CODECS = {
    "gzip": "gzip",
    "default": "zlib",
    "deflate": "zlib",
    "zstandard": "zstd",
    "zstd": "zstd",
    "bzip2": "bzip2",
    "snappy": "hadoop_snappy",
    "none": "none",
    "uncompressed": "none",
}
NO_PATH = "there is no path; give one to load or save. Spark hides a table's from a Python source, so in SQL use a view"
WORDS = {"true": True, "false": False, "none": None, "all": None}
WRITTEN_AS = {int: "a number", bool: "true or false", Mapping: "a JSON object", Any: "a JSON object"}


def typed_options(given: Mapping[str, Any], keywords: type, own: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a group of `keywords`, and those that `own` gives a type for, under their proper names."""
    kinds = {name: hint.__origin__ for name, hint in keywords.__annotations__.items()} | dict(own)
    names = {name.lower(): name for name in kinds}
    options = {}
    for key, value in given.items():
        if (name := names.get(key.lower())) is None:
            nearest = difflib.get_close_matches(key.lower(), names, 1)
            hint = f"did you mean {names[nearest[0]]!r}?" if nearest else f"it takes {', '.join(sorted(kinds))}"
            raise ValueError(f"tfrecord has no option {key!r}; {hint}")
        options[name] = _parsed(name, kinds[name], value) if isinstance(value, str) else value
    return options


def _parsed(name: str, kind: Any, text: str) -> Any:
    members = [get_origin(member) or member for member in get_args(kind) or [kind]]
    if kind == Names:
        with suppress(ValueError, RecursionError, csv.Error):
            names = json.loads(text) if text.startswith("[") else next(csv.reader([text], skipinitialspace=True))
            if all(isinstance(each, str) for each in names):
                return names
        raise ValueError(f"option {name!r} takes names with commas between them, or a JSON list of names, not {text!r}")
    if name == "catalog" and text.lower() in ("false", "none"):  # Any other text is the catalog's path.
        return False
    if str in members or (kind is Any and not text.startswith("{")):
        return text
    with suppress(ValueError, RecursionError):
        value = WORDS[text.lower()] if text.lower() in WORDS else json.loads(text) if text[:1] == "{" else int(text)
        if kind is Any or (Mapping if isinstance(value, dict) else type(value)) in members:
            return value
    wanted = " or ".join(WRITTEN_AS[member] for member in members if member in WRITTEN_AS) or "a Python object"
    raise ValueError(f"option {name!r} takes {wanted}, not {text!r}")


def payload_of(record_type: str) -> str:
    if record_type.lower() not in RECORD_TYPES:
        raise ValueError(f"recordType must be Example, SequenceExample or ByteArray, not {record_type!r}")
    return RECORD_TYPES[record_type.lower()]


def compression_of(codec: str) -> str:
    name = codec.rpartition(".")[2].lower().removesuffix("codec")
    if name not in CODECS:
        raise ValueError(f"cannot write the codec {codec!r}; use org.apache.hadoop.io.compress.GzipCodec")
    return CODECS[name]
