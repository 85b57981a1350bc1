"""Put samples of sound in WAV files, with their values unchanged. TFDS stores samples, and Hugging Face files."""

import struct

import numpy as np
import pyarrow as pa
from pyarrow import types

from tfr_arrow._core.types import is_list
from tfr_arrow.errors import SchemaError

# A longer list of fixed size is a whole clip, and not one sample of each channel.
MOST_CHANNELS = 8
INTEGER_FORMAT, FLOAT_FORMAT = 1, 3


def holds_samples(kind: pa.DataType) -> bool:
    """Whether a value of this type is one clip: a list of numbers, or of a number for each channel."""
    if not is_list(kind):
        return False
    sample = kind.value_type
    if types.is_fixed_size_list(sample) and sample.list_size <= MOST_CHANNELS:
        sample = sample.value_type
    return types.is_signed_integer(sample) or types.is_floating(sample)


def wav_files(name: str, clips: pa.Array, rate: int) -> pa.Array:
    channels = getattr(clips.type.value_type, "list_size", 1)
    files = [_wav(name, clip.values, channels, rate) if clip.is_valid else None for clip in clips]
    return pa.array(files, pa.binary())


def _wav(name: str, clip: pa.Array, channels: int, rate: int) -> bytes:
    values = clip.flatten() if is_list(clip.type) else clip
    if clip.null_count or values.null_count:
        raise SchemaError(f"column {name!r} has a null among its samples, which a WAV file cannot hold")
    samples = values.to_numpy()
    is_float = samples.dtype.kind == "f"
    # TFDS widens samples to int64 and does not say from what, so a clip gets the narrowest usual width that holds it.
    for dtype in ("<f4", "<f8") if is_float else ("<i2", "<i4"):
        with np.errstate(over="ignore"):
            stored = samples.astype(dtype)
        if np.array_equal(stored, samples, equal_nan=is_float):
            break
    else:
        raise SchemaError(f"column {name!r} has a sample of more than 32 bits, which a WAV file cannot hold")
    frame_bytes, tag = channels * stored.itemsize, FLOAT_FORMAT if is_float else INTEGER_FORMAT
    layout = struct.pack("<HHIIHH", tag, channels, rate, rate * frame_bytes, frame_bytes, 8 * stored.itemsize)
    chunks = b"fmt " + struct.pack("<I", len(layout)) + layout + b"data" + struct.pack("<I", stored.nbytes)
    return b"RIFF" + struct.pack("<I", 4 + len(chunks) + stored.nbytes) + b"WAVE" + chunks + stored.tobytes()
