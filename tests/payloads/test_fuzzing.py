"""Seeded damage to what the payloads parse. Each case must agree with an independent reader, or be clearly refused."""

import contextlib
import json
import math
import random
import shutil

import pytest
from google.protobuf.message import DecodeError
from google.protobuf.struct_pb2 import Struct

import tfr_arrow as tfr
from tests.api.test_hparams import NAME, session_start
from tests.payloads.test_annex import ITEMS
from tests.payloads.test_example_properties import is_clean, is_text
from tests.payloads.test_rough_values import field, record
from tests.payloads.test_settled_scalars import as_lists, floats, number, strings
from tests.payloads.test_tfds import SAMPLE, sequence
from tests.protos_support import delimited, message_class, mutated, tensor_proto, write_log
from tests.support import SequenceExample, comparable, example, parse, unframe, write_records

SKIP = {"on_error": "skip", "on_problem": lambda problem: None}


def test_damage_to_scalars_that_have_settled(tmp_path, tune):
    tune(CHUNK_BYTES=8 << 10)
    draw, compared = random.Random(0), 0

    def features():
        text = "".join(draw.choices("ab é日😀", k=draw.choice([0, 1, 5, 17])))
        integer = draw.getrandbits(draw.randint(1, 64))
        return {"integer": number(integer), "float": floats(draw.random()), "text": strings(text.encode())}

    for _ in range(60):
        payloads, late = [record(features()) for _ in range(20)] * 20, features()
        name = draw.choice(list(late))
        kind, values = late[name][0] >> 3, late[name][2:]
        # The lengths around the damage are mended, so that it reaches the code that reads the values.
        late[name] = field(kind, draw.choice([mutated(draw, values), field(1, mutated(draw, values[2:]))]))
        at = draw.randrange(200, 400)
        payloads[at] = record(late)
        table = tfr.read_table(write_records(tmp_path / "data", payloads), threads=1, **SKIP)
        table.validate(full=True)
        try:
            compared += is_clean(payloads[at])
        except DecodeError:
            del payloads[at]
        rows = {payload: parse(payload)[0] for payload in set(payloads)}
        assert comparable(as_lists(table[name])) == comparable([rows[each][name] or None for each in payloads])
    assert 15 < compared < 55


def test_bytes_at_the_edges_of_utf8(tmp_path):
    draw = random.Random(0)
    edges = bytes.fromhex("00 09 0d 0e 1f 20 7e 7f 80 85 8f 90 9f a0 bf c0 c1 c2 df e0 ed ef f0 f4 f5 ff")

    def value():
        letters = draw.choice(["a", "aé", "a\x85\xa0\u0800\ud7ff\ue000\U00010000\U0010ffff"])
        data = bytearray("".join(draw.choices(letters, k=draw.randrange(140))).encode())
        at = draw.randrange(len(data) + 1)
        data[at : at + draw.choice([0, 0, 1, 1000])] = draw.choices(edges, k=draw.randrange(4))
        return bytes(data)

    values = {str(n): value() for n in range(3000)}
    row = {name: draw.choice([each, [b"a", each], [each, b""]]) for name, each in values.items()}
    schema = tfr.read_table(write_records(tmp_path / "example", [row])).schema
    assert {column.name: "string" in str(column.type) for column in schema} == {
        name: is_text(each) for name, each in values.items()
    }
    path = write_records(tmp_path / "messages", [delimited(1, each) for each in values.values()])
    texts = tfr.read_table(path, payload=message_class(Text=["string text=1"]), **SKIP)["text"].to_pylist()
    assert texts == [text for each in values.values() if (text := each.decode(errors="ignore")).encode() == each]


def flat(value):
    return [each for item in value for each in flat(item)] if isinstance(value, list) else [value] * (value is not None)


def test_edits_to_a_list_of_fixed_size_items_win_over_the_annex(tmp_path):
    tfr.write_tfrecord(ITEMS.select(["id", "frames"]), tmp_path / "own")
    draw, originals, kept_type = random.Random(0), unframe((tmp_path / "own").read_bytes()), 0

    def fill(feature):
        feature.int64_list.SetInParent()
        feature.int64_list.value[:] = draw.choices([3, 4, 300, -1], [9, 9, 1, 1], k=draw.choice([0, 1, 3, 4, 4, 8]))

    for _ in range(120):
        payloads, row = list(originals), draw.randrange(len(originals))
        message = SequenceExample.FromString(payloads[row])
        message.context.map.pop("frames", None)
        if draw.random() < 0.6:
            fill(message.context.map["frames"])
        for _ in range(draw.choice([0, 0, 1, 2])):
            fill(message.lists.map["frames"].feature.add())
        payloads[row] = message.SerializeToString(deterministic=True)
        table = tfr.read_table(write_records(tmp_path / "edited", payloads)).drop_columns("id")
        table.validate(full=True)
        kept_type += table.schema.types == [ITEMS["frames"].type]
        for found, payload in zip(table.to_pylist(), payloads, strict=True):
            stored = [part.get("frames") for part in parse(payload)]
            assert sorted(flat(list(found.values()))) == sorted(flat(stored))
    assert 10 < kept_type < 110


def test_any_name_of_a_tensor_type(tmp_path):
    draw, read = random.Random(0), 0
    values = [b"", bytes(4), b"\1" * 16, tensor_proto(1, [2], delimited(4, bytes(8))), tensor_proto(4, [2, 0])]

    def type_name():
        if draw.random() < 0.25:
            return draw.choice(["list<%s>", "fixed_size_list<%s, 2>", "dictionary<%s>", "%s[2]"]) % type_name()
        lengths = draw.choices(["-1", "1", "2", "4", "0", "-2", "99999999999"], [9, 3, 9, 3, 2, 1, 1], k=3)
        word = draw.choice(["float32", "float32", "uint8", "uint8", "bool", "string", "null", "date32"])
        return f"{word}[{','.join(lengths[: draw.randrange(4)])}]"

    for _ in range(300):
        name, value = type_name(), draw.choice(values)
        name = mutated(draw, name.encode()).decode("latin1") if draw.random() < 0.1 else name
        payload = draw.choice([example({"x": value}), example({"x": [value] * 2}), example({}, {"x": [value] * 2})])
        try:
            table = tfr.read_table(write_records(tmp_path / "data", [payload, {"y": 1}]), tensors={"x": name})
        except tfr.SchemaError as error:
            assert error.record == 0
        except ValueError as error:
            assert type(error) is ValueError  # One of Arrow's own errors would be a subclass.
        else:
            table.validate(full=True)
            read += 1
    assert 15 < read < 270


def test_damaged_hyperparameters(tmp_path):
    draw, compared = random.Random(0), 0
    logged = Struct()
    logged.update({"rate": 1.5, "zero": -0.0, "nan": math.nan, "bias": False, "name": "é", "sizes": [1, {"k": None}]})
    for _ in range(300):
        body = mutated(draw, logged.SerializeToString(deterministic=True))
        write_log(tmp_path / NAME, [session_start(delimited(3, body))])
        try:
            expected = Struct.FromString(body)
        except DecodeError:
            with pytest.raises(tfr.DecodeError, match="record 1"):
                tfr.read_hparams(tmp_path)
            continue
        [row] = tfr.read_hparams(tmp_path).to_pylist()
        for name, value in expected.fields.items():
            if (kind := value.WhichOneof("kind")) in ("number_value", "string_value", "bool_value"):
                assert comparable(row[name]) == comparable(getattr(value, kind))
                compared += 1
    assert compared > 50


def test_features_json_of_any_structure(tmp_path):
    draw, read, folder = random.Random(0), 0, shutil.copytree(SAMPLE, tmp_path / "sample")
    oddities = [None, -1, math.inf, "0", "-7", "2147483647", "", "zlib", "bool", [], {}, ["-1", "-1"], "\ud800"]

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node) if isinstance(node, list) else 0):
            yield node, key
            yield from places(node[key])

    for _ in range(80):
        root = json.loads((SAMPLE / "features.json").read_text())
        node, key = draw.choice(list(places(root)))
        alike = [json.loads(json.dumps(other[key])) for other, other_key in places(root) if other_key == key]
        node[key] = draw.choice([draw.choice(alike), draw.choice(oddities), sequence(node[key])])
        (folder / "features.json").write_text(json.dumps(root))
        with contextlib.suppress(tfr.TFRecordError):
            table = tfr.read_table(folder)
            table.validate(full=True)
            read += len(table) == 7
    assert 10 < read < 75
