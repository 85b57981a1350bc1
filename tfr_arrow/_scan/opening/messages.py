"""Apply the `messages` option to a source of any kind."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._payloads.message.decoder import MessageDecoder
from tfr_arrow._payloads.message.descriptors import DescribedMessage, types_of
from tfr_arrow._payloads.message.embedded import EmbeddedMessage, WithMessages
from tfr_arrow._scan.opening.embedded import open_embedded

# Zlib data can inflate to about this many times its size. Chunks are small enough to stay near `max_record_bytes` even
# then, and to fit in one batch, but not so small that reading crawls.
MOST_GROWTH, SMALLEST_CHUNK, LARGEST_CHUNK = 1024, 64 << 10, 1 << 20
# What a short record with a short message in it takes.
SHORT_RECORD_BYTES = 32


def described(messages: Any) -> dict[str, DescribedMessage]:
    """The option in a form that can be pickled."""
    if not isinstance(messages, Mapping):
        raise TypeError(f"messages must be a dict from a column's name to a protobuf message class, not {messages!r}")
    return {name: DescribedMessage.of(kind, f"messages[{name!r}]") for name, kind in messages.items()}


def open_with_messages(open_with: Callable[[ReadOptions], Source], options: ReadOptions) -> Source:
    """A message may lie in a bytes field of another that the option names. It is then decoded after that one."""
    targets = {name: _target(name, kind, options) for name, kind in options.messages.items()}
    paths = {name: name.replace(".", "/") for name in targets}
    depths = {name: sum(path.startswith(other + "/") for other in paths.values()) for name, path in paths.items()}
    wrapper = partial(WithMessages, skips=options.on_error == "skip")
    for depth in sorted(set(depths.values())):
        layer = {name: target for name, target in targets.items() if depths[name] == depth}
        open_with = partial(open_embedded, open_with, targets=layer, wrapper=wrapper)
    source = open_with(options)
    limits = [target.decoder.most_chunk_bytes(SHORT_RECORD_BYTES) for target in targets.values()]
    limits.append(max(options.max_record_bytes // MOST_GROWTH, SMALLEST_CHUNK))
    return replace(source, most_chunk_bytes=min(source.most_chunk_bytes, LARGEST_CHUNK, *limits))


def _target(name: str, kind: DescribedMessage, options: ReadOptions) -> EmbeddedMessage:
    decoder = MessageDecoder.of(types_of(kind.DESCRIPTOR), options)
    if not decoder.schema().names:
        raise ValueError(f"messages[{name!r}] is {decoder.payload}, which has no fields to make a struct of")
    return EmbeddedMessage(decoder, options.max_record_bytes)
