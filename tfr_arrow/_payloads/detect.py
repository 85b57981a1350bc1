"""Choose the decoder for TFRecord payloads, from the options and the first record that is not empty."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tfr_arrow._core.decoder import Decoder, Located, RawDecoder
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.records import Records
from tfr_arrow._kernels.example.tape import ANNEX, SEEN
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.example.decoder import ExampleDecoder
from tfr_arrow._payloads.example.tape import TooManyColumns

# No bytes, or an Example or SequenceExample with no features: such a record says nothing of the rest.
EMPTY_PAYLOADS = (b"", b"\x0a\x00", b"\x12\x00", b"\x0a\x00\x12\x00")
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def telling_records(records: Records) -> Iterator[Records]:
    for row in range(len(records)):
        if records.ends[row] - records.starts[row] > 4 or records.payload(row) not in EMPTY_PAYLOADS:
            yield records.take(slice(row, row + 1))


def choose_decoder(first: Records | None, has_records: bool, options: ReadOptions) -> Decoder:
    """`first` is the source's first record that is not empty, numbered within its file."""
    declared = Declared.of(options)
    if options.payload == "raw":
        return with_declared(RawDecoder(), declared)
    decoder = ExampleDecoder(declared, options.scalars, options.payload != "example", options.max_columns)
    if first is None:
        is_raw = options.payload == "auto" and has_records and not declared.fields
        return RawDecoder() if is_raw else decoder
    try:
        located = replace(decoder, declared=Declared({}, False)).locate(first, None)
        irregular_payload = first.payload(0) if located.work.tape.rewritten else None
        if options.payload == "auto" and not _is_example(irregular_payload, located):
            return with_declared(RawDecoder(), declared)
        return decoder.learn(located.findings, 0)
    except TooManyColumns:  # A read of some columns works, and a read of all raises this again.
        return decoder


def with_declared(decoder: Decoder, declared: Declared) -> Decoder:
    """Apply `schema` and `schema_overrides` to a decoder that does not know of them."""
    if not declared.fields and not declared.complete:
        return decoder
    from tfr_arrow._payloads.retyped import Retyped  # pyarrow.compute is slow to load.

    return Retyped(decoder, declared)


def _is_example(irregular_payload: bytes | None, located: Located) -> bool:
    """Other messages often parse as an Example by accident, so parsing is not enough."""
    keys = [key for key in located.findings.keys.slots if located.findings.flags_of(key) & SEEN]
    if any(section == ANNEX for section, _ in keys):
        return True
    if not any(name for _, name in keys) or any(CONTROL_CHARACTER.search(name) for _, name in keys):
        return False
    if irregular_payload is None:
        return True
    from tfr_arrow._payloads.example.protos import has_unknown_inner_fields

    return not has_unknown_inner_fields(irregular_payload)
