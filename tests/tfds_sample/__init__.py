"""`prepared/` was written by TensorFlow Datasets itself from these examples: see `python -m tests.tfds_sample`."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "prepared"


def example(n):
    """Sequences are lists of their items. Some are empty."""
    return {
        "id": n,
        "big": np.uint64(2**64 - 1 - n),
        "flag": bool(n % 2),
        "half": np.float16(n / 4),
        "double": n + 0.5,
        "label": n % 3,
        "title": f"né\x10{n}",
        "blob": b"\xff" * n,
        "word": f"word {n}",
        "maybe": None if n % 2 else np.int16(-n),
        "grid": np.arange(6, dtype=np.int8).reshape(2, 3) - n,
        "tokens": np.arange(n, dtype=np.int32),
        "points": np.arange(2 * n, dtype=np.float32).reshape(n, 2),
        "wide": np.arange(2 * n, dtype=np.int64).reshape(2, n),
        "raw": np.full((2, 2), n + 0.1),
        "mask": np.arange(4).reshape(2, 2) > n,
        "scan": np.arange(2 * n, dtype=np.uint16).reshape(n, 2, 1),
        "pair": {"de": f"Hund {n}", "en": f"dog {n}"},
        "cube": [[[n, j, k][:k] for k in range(j)] for j in range(n % 4)],
        "steps": [
            {
                "action": np.array([n, step], np.float32),
                "is_last": step == n % 3 - 1,
                "seen": {"depth": np.full(step + 1, n, np.int16), "kind": step % 2},
                "boxes": [
                    {"corner": np.array([n, box], np.int32), "name": f"box {box}"} for box in range(step + n % 2)
                ],
            }
            for step in range(n % 3)
        ],
    }
