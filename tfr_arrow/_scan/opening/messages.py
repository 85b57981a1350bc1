"""Open TFRecords as messages of a type that the user gave."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.detect import with_declared
from tfr_arrow._payloads.message.decoder import MessageDecoder
from tfr_arrow._payloads.message.descriptors import types_of
from tfr_arrow._core.source import Source
from tfr_arrow._formats.tfrecord.container import TFRecordContainer
from tfr_arrow._core.records import Read, Records, Split

BATCH_BYTES = 32 << 20


@dataclass(frozen=True)
class SmallChunks(TFRecordContainer):
    """Short records of a type with many fields come out far larger than they go in, so fewer are read at a time."""

    most_bytes: int

    def streams(self, splits: Iterable[Split], chunk_bytes: int) -> Iterator[Iterator[Read]]:
        return super().streams(splits, min(chunk_bytes, self.most_bytes))


def message_source(raw: Source, first: Records | None) -> Source:
    options = raw.options
    decoder = MessageDecoder.of(types_of(options.payload.DESCRIPTOR), options)
    # The first record may be far longer than the rest.
    record_bytes = 16 if first is None else min(first.size(0), 128)
    container = SmallChunks(options, max(BATCH_BYTES * record_bytes // decoder.row_bytes, 4096))
    return replace(raw, container=container, decoder=with_declared(decoder, Declared.of(options)))
