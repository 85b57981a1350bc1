"""Whatever a picture, a sound or a box holds, the report and its page are made. All cases are seeded."""

import io
import json
import math
import random
import wave

import pyarrow as pa
import pytest
from PIL import Image

import tfr_arrow as tfr
from tests.inspecting.shapes import encoded
from tests.storage.test_fuzzing import SEEDS, mutated

NUMBERS = {
    pa.float32(): [0, 0.25, 0.9, 1, 2, 300, -5, 16_000, 3e38, math.inf, -math.inf, math.nan],
    pa.float64(): [0.5, 5e-324, 1.7e308, -1.7e308, 8000.5, math.nan],
    pa.int64(): [0, 1, 7, 16_000, -1, 2**63 - 1, -(2**63)],
    pa.uint64(): [0, 44_100, 2**64 - 1],
    pa.int8(): [0, 127, -128],
    pa.bool_(): [True, False],
    pa.string(): ["", "cat", "<blink>", "0.5"],
    pa.binary(): [b"", b"cat", b"\xff"],
}
NAMES = ["ymin", "xmin", "ymax", "xmax", "bbox", "label", "class/text", "audio", "sample_rate", "id"]


def media_files():
    picture, sound = Image.radial_gradient("L").resize((60, 20)), io.BytesIO()
    with wave.open(sound, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(range(100)))
    kinds = ["RGB JPEG", "CMYK JPEG", "P PNG", "LA PNG", "I;16 PNG", "P GIF", "RGB WEBP", "F TIFF", "1 BMP"]
    others = [b"fLaC", b"OggS", b"ID3\4", b"\0\0\0\x18ftypM4A ", b"\x93NUMPY\1\0v\0{'descr': '<f4', 'shape': (2,)}"]
    tensor = bytes.fromhex("0801 1208 1202 0802 1202 0801 2208") + bytes(8)
    pictures = [encoded(picture.convert(mode), file_format) for mode, file_format in map(str.split, kinds)]
    return [*pictures, sound.getvalue(), tensor, *(head + bytes(20) for head in others)]


def odd_column(chance, rows):
    kind = chance.choice(list(NUMBERS))
    if chance.random() < 0.3:
        return pa.array(chance.choices([*NUMBERS[kind], None], k=rows), kind)
    lists = [chance.choices(NUMBERS[kind], k=chance.choice([0, 1, 3, 4, 8, 400])) for _ in range(rows)]
    return pa.array([chance.choice([values, values, None]) for values in lists], pa.list_(kind))


@SEEDS
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_damaged_media_and_odd_boxes(tmp_path, seed):
    chance, files, path = random.Random(seed), media_files(), tmp_path / "a.tfrecord"
    for _ in range(25):
        file = chance.choice(files)
        values = [file, *(mutated(chance, file) for _ in range(7))]
        columns = {"image": chance.choice([values, [[value, b"", file] for value in values]])}
        columns |= {name: odd_column(chance, len(values)) for name in NAMES if chance.random() < 0.85}
        tfr.write_tfrecord(pa.table(columns), path, overwrite=True)
        report = tfr.inspect(path)
        assert report["image"].sizes[1] == max(map(len, values))
        assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["rows"] == len(values)
        assert "image" in str(report)
        page = report.to_html()
        assert "<blink>" not in page and "nan%" not in page
