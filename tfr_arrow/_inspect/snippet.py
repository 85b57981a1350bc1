"""Write the lines of Python that read a source as `inspect` read it, and that decode its TensorProtos too."""

import base64
import json
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from tfr_arrow._core.options import ReadKeywords, ReadOptions, declared_in
from tfr_arrow._core.type_names import type_named
from tfr_arrow._core.types import type_name
from tfr_arrow._inspect.features import Feature
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._storage.listing import natural_key
from tfr_arrow._storage.remote.uris import SECRET_OPTION, Uri

# These change how a read goes, and not what it gives.
NOT_REPEATED = {"threads", "progress", "on_problem", "infer_schema_bytes"}
TYPED_OPTIONS = {"schema", "schema_overrides", "tensors"}
# A larger source is not read whole by lines that someone may paste without a thought.
LARGEST_TABLE_BYTES, FIRST_ROWS_BYTES = 1 << 30, 64 << 20
LONGEST_ARGUMENT, LINE_WIDTH = 400_000, 100


class Snippet:
    """`source` is as the user gave it, and has been opened without an error."""

    def __init__(self, source: Any, options: ReadOptions) -> None:
        self._options = options
        self._imports: set[str] = set()
        self._comments: list[str] = []
        items = [source] if isinstance(source, str | bytes | os.PathLike) or hasattr(source, "read") else list(source)
        if isinstance(source, set | frozenset):
            items.sort(key=lambda item: natural_key(str(item)))
        self._locations = [self._location(item) for item in items]

    @property
    def title(self) -> str:
        first, others = self._locations[0] or "A stream", len(self._locations) - 1
        return f"{first} and {others:,} more" if others else first

    def code(
        self, features: Sequence[Feature], rows: int, columns: Sequence[str] | None, unreadable: Collection[str]
    ) -> str:
        """`columns` are those to ask for, if not all. No one type holds the `unreadable` ones."""
        arguments = [self._source()]
        if columns is not None:
            readable = [name for name in columns if name not in unreadable]
            arguments.append("columns=" + self._or_variable("columns", self._expression(readable)))
        if unreadable:
            self._comments.append("Features that no one type holds are left out.")
        if (size := sum(feature.bytes for feature in features)) > LARGEST_TABLE_BYTES:
            self._comments.append("These are the first rows. tfr.read_batches streams them all, in bounded memory.")
            arguments.append(f"n_rows={max(rows * FIRST_ROWS_BYTES // size, 1)}")
        for name, value in self._changed_options(features).items():
            arguments.append(f"{name}={self._or_variable(name, self._expression(value))}")
        imports = [*sorted(self._imports, key=lambda line: (line.startswith("from"), line)), "import tfr_arrow as tfr"]
        call = _bracketed("table = tfr.read_table(", arguments, ")")
        return "\n".join([*imports, "", *(f"# {comment}" for comment in self._comments), call])

    def _changed_options(self, features: Sequence[Feature]) -> dict[str, Any]:
        changed = {}
        for name, option in declared_in(ReadKeywords).items():
            value = getattr(self._options, name)
            if name not in NOT_REPEATED and value is not option.default and value != option.default:
                changed[name] = _types_by_name(value) if name in TYPED_OPTIONS else value
        if found := {feature.name: feature.tensor_type for feature in features if feature.tensor_type}:
            changed["tensors"] = changed.get("tensors", {}) | found
        if isinstance(changed.get("catalog"), str | os.PathLike):
            changed["catalog"] = self._location(changed["catalog"])
        return changed

    def _location(self, source: Any) -> str | None:
        """A path that works from any folder, or a URI without its credentials. None for a stream."""
        if hasattr(source, "read"):
            name = getattr(source, "name", None)
            is_plain_file = type(source).__module__ == "_io" and isinstance(name, str) and os.path.isfile(name)
            return os.path.abspath(str(name)) if is_plain_file and not source.tell() else None
        text = os.fsdecode(source)
        if "://" not in text:
            is_local = self._options.filesystem is None
            return os.path.abspath(os.path.expanduser(text)) if is_local else text
        uri = Uri.parse(text)
        query = "" if uri.scheme.startswith("http") or SECRET_OPTION.search(uri.query) else uri.query
        shown = uri.place + uri.path + query
        comment = "Put back the credentials that were in the address. They are not shown."
        if shown.rstrip("/").lower() != text.rstrip("/").lower() and comment not in self._comments:
            self._comments.append(comment)
        return shown

    def _source(self) -> str:
        if None in self._locations:
            return self._or_variable("source", None)
        locations = self._locations
        return self._or_variable("source", self._expression(locations[0] if len(locations) == 1 else locations))

    def _or_variable(self, name: str, expression: str | None) -> str:
        if expression is not None and len(expression) <= LONGEST_ARGUMENT:
            return expression
        self._comments.append(f"Set `{name}` first. Its value cannot be written here.")
        return name

    def _expression(self, value: Any) -> str | None:
        """Python that gives the value, or None if we know of none."""
        if isinstance(value, str):
            return json.dumps(value, ensure_ascii=False) if value.isprintable() else ascii(value)
        if value is None or isinstance(value, int | float):
            return repr(value)
        if isinstance(value, pa.DataType):
            return self._type_expression(value)
        if hasattr(value, "DESCRIPTOR"):
            return self._message_expression(value)
        if not isinstance(value, Mapping | list | tuple):
            return None
        items = [self._expression(item) for item in (value.values() if isinstance(value, Mapping) else value)]
        if None in items:
            return None
        if isinstance(value, Mapping):
            pairs = [f"{self._expression(key)}: {item}" for key, item in zip(value, items, strict=True)]
            return _bracketed("{", pairs, "}")
        return _bracketed("[", list(map(str, items)), "]")

    def _type_expression(self, kind: pa.DataType) -> str | None:
        with suppress(ValueError):
            if type_named(type_name(kind)) == kind:
                return self._expression(type_name(kind))
        self._imports |= {"import base64", "import pyarrow as pa"}
        stored = _decoding(pa.schema([("", kind)]).serialize().to_pybytes())
        return f"pa.ipc.read_schema(pa.py_buffer({stored})).types[0]"

    def _message_expression(self, message_class: Any) -> str:
        """A generated class is imported. Any other is made again from its descriptors."""
        descriptor = message_class.DESCRIPTOR
        module = descriptor.file.name.removesuffix(".proto").replace("-", "_").replace("/", ".") + "_pb2"
        if getattr(sys.modules.get(module), descriptor.name, None) is message_class:
            self._imports.add(f"from {module} import {descriptor.name}")
            return descriptor.name
        from tfr_arrow._payloads.message.descriptors import DescribedMessage

        described = DescribedMessage.of(message_class)
        self._imports |= {"import base64", "from google.protobuf import descriptor_pb2, message_factory"}
        files = f"descriptor_pb2.FileDescriptorSet.FromString({_decoding(described.descriptor_set)}).file"
        nested: list[str] = []
        while descriptor.containing_type:
            nested.insert(0, f".{descriptor.name}")
            descriptor = descriptor.containing_type
        return f"message_factory.GetMessages({files})[{self._expression(descriptor.full_name)}]{''.join(nested)}"


def _types_by_name(given: Any) -> dict[str, Any]:
    """A type's name stays as it was written, since it may say more than its Arrow type does."""
    types = {name: field.type for name, field in Declared.of(ReadOptions(schema=given)).fields.items()}
    as_written = given if isinstance(given, Mapping) else {}
    return types | {name: kind for name, kind in as_written.items() if isinstance(kind, str)}


def _decoding(content: bytes) -> str:
    return f'base64.b64decode("{base64.b64encode(content).decode()}")'


def _bracketed(opening: str, items: list[str], closing: str) -> str:
    line = opening + ", ".join(items) + closing
    if len(line) <= LINE_WIDTH and "\n" not in line:
        return line
    return "\n".join([opening, *("    " + item.replace("\n", "\n    ") + "," for item in items), closing])
