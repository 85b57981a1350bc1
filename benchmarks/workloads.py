"""The benchmark files. They are encoded here by hand, so they owe nothing to the code that they measure."""

import gzip
import random
import shutil
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
from crc32c import crc32c

from benchmarks.click_keys import ROUGH_CLICK_KEYS


@cache
def varint(value: int) -> bytes:
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value >> 7)


def nested(number: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return varint(8 * number + 2) + varint(len(body)) + body


def bytes_list(values: Iterable[bytes]) -> bytes:
    return nested(1, *(nested(1, value) for value in values))


def float_list(values: Iterable[float]) -> bytes:
    return nested(2, nested(1, np.asarray(values, "<f4").tobytes()))


def int_list(values: Iterable[int]) -> bytes:
    return nested(3, nested(1, *map(varint, values)))


def named(key: str, feature: bytes) -> bytes:
    return nested(1, nested(1, key.encode()), nested(2, feature))


def features(by_key: dict[str, bytes], section: int = 1) -> bytes:
    return nested(section, *(named(key, feature) for key, feature in by_key.items()))


def framed(payload: bytes) -> bytes:
    def check(data: bytes) -> bytes:
        crc = crc32c(data)
        return struct.pack("<I", ((crc << 17 | crc >> 15) + 0xA282EAD8) % (1 << 32))

    length = struct.pack("<Q", len(payload))
    return b"".join([length, check(length), payload, check(payload)])


def clicks() -> Iterator[bytes]:
    """A label, 13 counts and 26 hashed categories; some are missing."""
    draw = random.Random(0)
    counts = [[named(f"I{n}", float_list([round(draw.expovariate(0.05))])) for _ in range(2000)] for n in range(13)]
    categories = [
        [named(f"C{n}", bytes_list([b"%08x" % draw.getrandbits(32)])) for _ in range(10 ** (1 + n % 4))]
        for n in range(26)
    ]
    for _ in range(250_000):
        row = [named("label", int_list([int(draw.random() < 0.25)]))]
        row.extend(draw.choice(choices) for choices in counts if draw.random() > 0.1)
        row.extend(choices[int(len(choices) * draw.random() ** 3)] for choices in categories if draw.random() > 0.05)
        yield nested(1, *row)


def rough_clicks() -> Iterator[bytes]:
    """33 scalars in random order, some missing: negative and hashed integers, floats, and text, not all ASCII."""
    draw = random.Random(14)

    def text() -> bytes:
        letters = "abcdefghijklmnopqrstuvwxyz_0123456789" if draw.random() < 0.8 else "aeinrstéüßжд日本"
        return "".join(draw.choices(letters, k=25)).encode()[: draw.randint(1, 25)].decode(errors="ignore").encode()

    makers = {
        "label": lambda: int_list([int(draw.random() < 0.25)]),
        "count": lambda: int_list([round(draw.lognormvariate(4, 3))]),
        "delta": lambda: int_list([draw.randrange(-500, 2000)]),
        "hash": lambda: int_list([draw.getrandbits(58)]),
        "score": lambda: float_list([draw.random()]),
        "text": lambda: bytes_list([text() or b"?"]),
    }
    label, *others = (
        [named(key, makers[kind]()) for _ in range(10 ** (2 + index % 3))]
        for index, (key, kind) in enumerate(ROUGH_CLICK_KEYS.items())
    )
    for _ in range(185_000):
        row = [draw.choice(label), *(draw.choice(choices) for choices in others if draw.random() > 0.08)]
        draw.shuffle(row)
        yield nested(1, *row)


def tiny() -> Iterator[bytes]:
    draw = random.Random(1)
    for _ in range(1_500_000):
        user, item = draw.randrange(10**6), draw.randrange(50_000)
        yield features({"user": int_list([user]), "item": int_list([item]), "ev": bytes_list([b"click"])})


def tokens() -> Iterator[bytes]:
    draw = np.random.default_rng(2)
    for row in range(60_000):
        length = int(draw.integers(100, 513))
        ids = (30_000 * draw.random(length) ** 3).astype(int).tolist()
        yield features({
            "input_ids": int_list(ids + [0] * (512 - length)),
            "input_mask": int_list([1] * length + [0] * (512 - length)),
            "segment_ids": int_list([0] * (length // 2) + [1] * (512 - length // 2)),
            "label": int_list([row % 2]),
        })  # fmt: skip


def rough_tokens() -> Iterator[bytes]:
    """Ragged lists of ids, which take one, two or three bytes in no pattern."""
    draw = np.random.default_rng(15)
    for row in range(80_000):
        ids = (50_000 * draw.random(draw.integers(16, 1000)) ** 2).astype(int).tolist()
        yield features({"input_ids": int_list(ids), "label": int_list([row % 2])})


def embeddings() -> Iterator[bytes]:
    draw = np.random.default_rng(3)
    for row in range(80_000):
        yield features({"emb": float_list(draw.standard_normal(768)), "id": int_list([row])})


def images() -> Iterator[bytes]:
    draw = np.random.default_rng(4)
    for row in range(4_000):
        yield features({
            "image/encoded": bytes_list([draw.bytes(int(draw.integers(50_000, 170_000)))]),
            "image/class/label": int_list([int(draw.integers(1000))]),
            "image/filename": bytes_list([b"n%08d.JPEG" % row]),
            "image/object/bbox/xmin": float_list(draw.random(draw.integers(6))),
        })  # fmt: skip


def sequences() -> Iterator[bytes]:
    draw = random.Random(5)
    for row in range(40_000):
        steps = draw.randint(10, 90)
        item = b"".join(nested(1, int_list([draw.randrange(50_000)])) for _ in range(steps))
        position = b"".join(nested(1, float_list([draw.random(), draw.random()])) for _ in range(steps))
        yield features({"user": int_list([row])}) + features({"item": item, "position": position}, section=2)


def sparse() -> Iterator[bytes]:
    draw = random.Random(6)
    choices = [named(f"feature_{n}", float_list([draw.random()])) for n in range(5_000)]
    for _ in range(50_000):
        yield nested(1, *draw.sample(choices, 30))


def _words(draw: random.Random, alphabet: str) -> list[str]:
    return ["".join(draw.choices(alphabet, k=draw.randint(1, 9))) for _ in range(5_000)]


def non_ascii() -> Iterator[bytes]:
    draw = random.Random(10)
    languages = [_words(draw, letters) for letters in ("абвгдежзиклмнопрст", "日本語文字列検索結果", "aeéèüßnrst")]
    for row in range(100_000):
        text = " ".join(draw.choices(languages[row % 3], k=80))
        yield features({"text": bytes_list([text.encode()]), "id": int_list([row])})


def short_strings() -> Iterator[bytes]:
    draw = random.Random(11)
    words = [word.encode() for word in _words(draw, "abcdefghijklmnopqrstuvwxyz")]
    for _ in range(60_000):
        yield features({"words": bytes_list(draw.choices(words, k=draw.randint(50, 300)))})


def ragged_sequences() -> Iterator[bytes]:
    draw = random.Random(12)
    steps = [nested(1, int_list(draw.choices(range(30_000), k=draw.randrange(20)))) for _ in range(5_000)]
    for row in range(60_000):
        sentences = b"".join(draw.choices(steps, k=draw.randrange(60)))
        yield features({"id": int_list([row])}) + features({"sentences": sentences}, section=2)


def _write(payloads: Callable[[], Iterable[bytes]], path: Path, compressed: bool = False) -> None:
    with gzip.open(path, "wb", compresslevel=6) if compressed else open(path, "wb") as file:
        file.writelines(map(framed, payloads()))


def _repeat(name: str, times: int, path: Path) -> None:
    with open(path, "wb") as file:
        for _ in range(times):
            with open(path_of(path.parent, name), "rb") as part:
                shutil.copyfileobj(part, file)


def _small_files(path: Path) -> None:
    path.mkdir()
    payloads = clicks()
    for index in range(5_000):
        _write(partial(islice, payloads, 10), path / f"part-{index:05d}-of-05000")


_PAYLOADS = [
    *(rough_clicks, rough_tokens, clicks, tiny, tokens, embeddings, images, sequences, sparse),
    *(non_ascii, short_strings, ragged_sequences),
]
WRITERS: dict[str, Callable[[Path], None]] = {
    **{payloads.__name__: partial(_write, payloads) for payloads in _PAYLOADS},
    "clicks.gz": partial(_write, clicks, compressed=True),
    "clicks_2gb": partial(_repeat, "clicks", 11),
    "images_2gb": partial(_repeat, "images", 5),
    "one_kilobyte": partial(_write, lambda: islice(tiny(), 15)),
    "small_files": _small_files,
}


def ensure(path: Path, write: Callable[[Path], object]) -> Path:
    """Make a file or folder unless it exists. It gets its name only when it is complete."""
    if not path.exists():
        draft = path.with_name(f"draft-{path.name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)
        write(draft)
        draft.rename(path)
    return path


def path_of(folder: Path, name: str) -> Path:
    return ensure(folder / name, WRITERS[name])


def framed_records(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while header := file.read(12):
            yield header + file.read(struct.unpack_from("<Q", header)[0] + 4)


def write_part(source: str, share: float, files: int, path: Path) -> None:
    """The first `share` of a file's records, as one file or as a folder of several."""
    records = list(framed_records(source))
    each = round(len(records) * share / files)
    for number in range(files):
        file = path if files == 1 else path / f"part-{number:05d}-of-{files:05d}"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(b"".join(records[number * each : (number + 1) * each]))
