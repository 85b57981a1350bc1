"""The sizes that set how much is read, held and written at a time."""

# A chunk is the stored bytes that one thread reads and decodes in one go. This size fits in a core's cache.
CHUNK_BYTES = 4 << 20
# A streamed batch should come to about this much in memory.
BATCH_BYTES = 12 << 20
# A batch of very many columns is larger, up to a limit, since Python works once a column for each batch.
BATCH_BYTES_A_COLUMN, WIDE_BATCH_BYTES = 8 << 10, 96 << 20
# A chunk whose batch would be larger than this is decoded in slices.
LARGEST_BATCH_BYTES = 112 << 20
# A file in a folder of parts ends at this size, unless the options set a limit.
FILE_BYTES = 512 << 20


def widened(size: int, columns: int) -> int:
    """Raise `size` for a wide table, or Python's work would grow with the square of the number of columns."""
    return max(size, min(BATCH_BYTES_A_COLUMN * columns, WIDE_BATCH_BYTES))
