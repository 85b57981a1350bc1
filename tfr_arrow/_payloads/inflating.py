"""Values that are compressed one by one with zlib, inside records."""

from isal import isal_zlib


def inflated(packed: memoryview, most_bytes: int) -> bytes | None:
    """None unless this is one whole zlib stream. It stops one byte past `most_bytes`, for the caller to refuse."""
    inflater = isal_zlib.decompressobj()
    try:
        content = inflater.decompress(packed, most_bytes + 1)
    except isal_zlib.error:  # type: ignore[misc]
        return None
    return content if len(content) > most_bytes or (inflater.eof and not inflater.unused_data) else None
