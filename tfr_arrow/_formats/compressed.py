"""Write files whose whole content is one stream, plain or compressed on all cores."""

from contextlib import closing
from typing import Any

from tfr_arrow._core.options import WriteOptions
from tfr_arrow._core.outputs import Files, Sink, map_files
from tfr_arrow._storage.compress import Compressor, in_blocks


def write_compressed(contents: Files[Any], options: WriteOptions, sink: Sink) -> None:
    """Each file's items are its plain bytes."""
    compressor = Compressor(options.compression, options.compression_level)
    if compressor.compression == "none":
        _write(contents, sink)
        return
    blocks = ((part, in_blocks(content)) for part, content in contents)
    with closing(map_files(compressor.block, blocks, sink.threads)) as compressed:
        _write(((part, compressor.stream(own)) for part, own in compressed), sink)


def _write(files: Files[Any], sink: Sink) -> None:
    for part, content in files:
        with sink.store.create(part.path) as file:
            for piece in content:
                file.write(piece)
