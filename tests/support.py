"""An independent TFRecord writer and reader, built on the protobuf, crc32c and standard libraries alone."""

import functools
import importlib
import math
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from crc32c import crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
CORPUS = Path(os.environ.get("TFR_ARROW_CORPUS", ROOT.parent / "shared" / "corpus"))
needs_corpus = pytest.mark.skipif(
    not CORPUS.is_dir(), reason="the corpus of other programs' files is absent; TFR_ARROW_CORPUS names its folder"
)


def _map_of(name, value):
    return f"""message_type {{ name: "{name}"
        field {{ name: "map" number: 1 label: LABEL_REPEATED type_name: ".{name}.MapEntry" }}
        nested_type {{ name: "MapEntry" options {{ map_entry: true }}
            field {{ name: "key" number: 1 type: TYPE_STRING }}
            field {{ name: "value" number: 2 type_name: ".{value}" }} }} }}"""


_PROTOS = f"""name: "oracle.proto" syntax: "proto3"
message_type {{ name: "BytesList" field {{ name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }} }}
message_type {{ name: "FloatList" field {{ name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }} }}
message_type {{ name: "Int64List" field {{ name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }} }}
message_type {{ name: "Feature" oneof_decl {{ name: "kind" }}
    field {{ name: "bytes_list" number: 1 type_name: ".BytesList" oneof_index: 0 }}
    field {{ name: "float_list" number: 2 type_name: ".FloatList" oneof_index: 0 }}
    field {{ name: "int64_list" number: 3 type_name: ".Int64List" oneof_index: 0 }} }}
message_type {{ name: "FeatureList" field {{ name: "feature" number: 1 label: LABEL_REPEATED type_name: ".Feature" }} }}
{_map_of("Features", "Feature")}
{_map_of("FeatureLists", "FeatureList")}
message_type {{ name: "SequenceExample"
    field {{ name: "context" number: 1 type_name: ".Features" }}
    field {{ name: "lists" number: 2 type_name: ".FeatureLists" }} }}
""".replace('type_name: "', 'type: TYPE_MESSAGE type_name: "')
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_PROTOS, descriptor_pb2.FileDescriptorProto()))
SequenceExample = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("SequenceExample"))


class Empty:
    """An empty list of a kind: Empty(int), Empty(float) or Empty(bytes)."""

    def __init__(self, kind):
        self.kind = kind


def _set(feature, values):
    if values is None:
        return
    kind = values.kind if isinstance(values, Empty) else None
    values = [] if kind else values if isinstance(values, list) else [values]
    values = [value.encode() if isinstance(value, str) else value for value in values]
    target = getattr(feature, {int: "int64_list", float: "float_list", bytes: "bytes_list"}[kind or type(values[0])])
    target.SetInParent()
    target.value.extend(values)


def example(features, lists=None):
    """An Example, or with `lists` a SequenceExample. A value is a scalar, a list, `Empty`, or None for no kind."""
    message = SequenceExample()
    for name, values in features.items():
        _set(message.context.map[name], values)
    for name, steps in (lists or {}).items():
        feature_list = message.lists.map[name]
        for step in steps:
            _set(feature_list.feature.add(), step)
    return message.SerializeToString(deterministic=True)


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else None


def parse(payload):
    """A record's features and feature lists, as dicts of lists."""
    message = SequenceExample.FromString(payload)
    features = {name: values_of(feature) for name, feature in message.context.map.items()}
    return features, {name: [values_of(step) for step in steps.feature] for name, steps in message.lists.map.items()}


def masked_crc(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload):
    length = struct.pack("<Q", len(payload))
    return length + masked_crc(length) + payload + masked_crc(payload)


def unframe(stream):
    """The payloads of an uncompressed stream, which must be flawless."""
    payloads, position = [], 0
    while position < len(stream):
        (length,) = struct.unpack_from("<Q", stream, position)
        payloads.append(stream[position + 12 : position + 12 + length])
        assert stream[position : position + 16 + length] == frame(payloads[-1])
        position += 16 + length
    return payloads


def write_records(path, records, compress=bytes):
    """Write payloads, or dicts for `example`, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(compress(b"".join(frame(example(item) if isinstance(item, dict) else item) for item in records)))
    return path


def comparable(value):
    """Nested values in a form where NaN equals NaN, and -0.0 does not equal 0.0."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    return repr(value) if isinstance(value, float) and (math.isnan(value) or value == 0) else value


@functools.cache
def modules_with(constant):
    """The package's modules that use a constant, so that no test has to know where it lives."""
    paths = [
        path for path in (ROOT / "tfr_arrow").rglob("*.py") if re.search(rf"\b{constant}\b", path.read_text("utf-8"))
    ]
    assert paths, f"no module has {constant}"
    names = (".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths)
    return [importlib.import_module(name) for name in names if name != "tfr_arrow.ray"]


def run_python(*arguments, env=None, check=True, timeout=300, **keywords):
    """Run Python on this checkout in a fresh process."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", timeout=timeout, **keywords)
    assert not check or done.returncode == 0, done.stderr
    return done


def run_command(*arguments, **keywords):
    return run_python("-m", "tfr_arrow", *arguments, **keywords)
