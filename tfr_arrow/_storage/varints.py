"""Base-128 varints in plain Python, as protobuf, Thrift and Snappy write them. Hot loops use the kernels."""


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def varint_at(data: bytes | bytearray | memoryview, position: int) -> tuple[int, int]:
    """A varint's value and the position after it. One that is cut or longer than ten bytes is an IndexError."""
    value = 0
    for index in range(10):
        byte = data[position + index]
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, position + index + 1
    raise IndexError("a varint is too long")
