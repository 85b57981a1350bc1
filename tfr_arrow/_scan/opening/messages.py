"""Open TFRecords as messages of a type that the user gave."""

from dataclasses import replace

from tfr_arrow._core.formats import Source
from tfr_arrow._core.records import Records
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.detect import with_declared
from tfr_arrow._payloads.message.decoder import MessageDecoder
from tfr_arrow._payloads.message.descriptors import types_of

# Short records of a type with many fields come out far larger than they go in, so fewer are read at a time.
MOST_DECODED_BYTES = 32 << 20


def message_source(raw: Source, first: Records | None) -> Source:
    options = raw.options
    decoder = MessageDecoder.of(types_of(options.payload.DESCRIPTOR), options)
    # The first record may be far longer than the rest.
    record_bytes = 16 if first is None else min(first.size(0), 128)
    most = max(MOST_DECODED_BYTES * record_bytes // decoder.row_bytes, 4096)
    return replace(raw, decoder=with_declared(decoder, Declared.of(options)), most_chunk_bytes=most)
