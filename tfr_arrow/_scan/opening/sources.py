"""From a user's source and options to a `Source`: list the files, and find out what they hold."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from tfr_arrow._core.decoder import Decoder
from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.partitions import folder_values
from tfr_arrow._core.passes import Outcome, Pass
from tfr_arrow._core.records import Records
from tfr_arrow._formats.registry import format_of_file, format_of_source
from tfr_arrow._payloads.detect import choose_decoder, telling_records
from tfr_arrow._scan.opening.event_logs import FIRST_EVENT, LogListing, holds_named_log, log_listing, log_source
from tfr_arrow._scan.opening.tfds import FEATURES, TfdsListing, restoring_decoder, tfds_listing, with_splits
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Found, Listing, list_source

RECORDS_ASKED = 16
FILES_ASKED = 8


def open_source(source: Any, options: ReadOptions) -> Source:
    return open_listed(list_files(source, options).without_gaps(), options)


def list_files(source: Any, options: ReadOptions) -> Listing:
    """The files to read, numbered, with their folders' values."""
    listing = list_source(source, options.filesystem, format_of_file)
    for found in listing.found:
        found.file.partition = folder_values(found.below)
    look = partial(_first_payload, options)
    if tfds := tfds_listing(listing, options):
        if options.split is None:  # The shards of other splits were not asked for, which is another matter.
            tfds.passed_over = [
                *tfds.passed_over,
                *(each for each in listing.found if each.file.path not in tfds.splits),
            ]
        listing = tfds
    elif options.payload == "event" or (options.payload == "auto" and holds_named_log(listing, look)):
        listing = log_listing(listing, look, was_asked_for=options.payload == "event")
    return _numbered(listing)


def open_listed(listing: Listing, options: ReadOptions) -> Source:
    """Open what `list_files` found, whatever shards are missing."""
    if not isinstance(options.payload, str):
        from tfr_arrow._payloads.message.descriptors import DescribedMessage

        options = options.changed(payload=DescribedMessage.of(options.payload))
    if options.tensors:
        from tfr_arrow._scan.opening.tensors import open_with_tensors

        return open_with_tensors(partial(_open, listing), options)
    return _open(listing, options)


def _open(listing: Listing, options: ReadOptions) -> Source:
    raw = raw_source(listing, options)
    if isinstance(listing, LogListing):
        return log_source(listing, raw)
    if not raw.format.holds_records:
        return raw
    first, has_records = (None, False) if options.payload == "raw" else first_record(raw)
    is_auto = options.payload == "auto"
    if is_auto and first is not None and FIRST_EVENT.match(_head_of(first)):
        return _open(_numbered(log_listing(listing, partial(_first_payload, options), was_asked_for=False)), options)
    if not isinstance(options.payload, str):
        from tfr_arrow._scan.opening.messages import message_source

        source = message_source(raw, first)
    elif isinstance(listing, TfdsListing) and FEATURES in listing.sidecars and is_auto and options.scalars:
        source = replace(raw, decoder=restoring_decoder(listing, first, options))
    else:
        source = replace(raw, decoder=_detected_decoder(raw, first, has_records))
    return with_splits(source, listing) if isinstance(listing, TfdsListing) else source


def _numbered(listing: Listing) -> Listing:
    for number, file in enumerate(listing.files):
        file.number = number
    return listing


def _head_of(first: Records) -> bytes:
    return first.data[first.starts[0] : first.ends[0]][:64].tobytes()


def _first_payload(options: ReadOptions, file: DataFile) -> bytes | None:
    """How a file's first intact record begins, or None if it has none or is of another format."""
    file = replace(file, may_grow=True)
    if not ((format := format_of_file(file)) and format.holds_records):
        return None
    # The read proper reports any damage.
    first, _ = first_record(_alone(format, file, options.changed(on_error="skip", max_errors=None)))
    return None if first is None else _head_of(first)


def _alone(format: Format, file: DataFile, options: ReadOptions) -> Source:
    return format.open(Listing([Found(file, "path")]), options)


def _detected_decoder(raw: Source, first: Records | None, has_records: bool) -> Decoder:
    """A first record that is no Example may be a bad one, or in a stray file. So others are asked before going raw."""
    options = raw.options
    decoder = choose_decoder(first, has_records, options)
    if first is None or options.payload != "auto" or decoder.payload != "raw":
        return decoder
    lenient = options.changed(on_error="skip", max_errors=None)
    later = raw.files[1:]
    spread = later[:: max(len(later) // FILES_ASKED, 1)][:FILES_ASKED]
    samples = [
        (replace(raw, options=lenient, claims=()), RECORDS_ASKED),
        *((_alone(raw.format, file, lenient), 2) for file in spread),
    ]
    for source, count in samples:
        records = _leading_records(source, count)
        examples = [record for record in records if choose_decoder(record, True, options).payload != "raw"]
        # Now and then another message passes for an Example, so a few among many prove nothing.
        if examples and 2 * len(examples) >= len(records):
            return choose_decoder(examples[0], True, options)
    return decoder


def raw_source(listing: Listing, options: ReadOptions) -> Source:
    """The listed files as their format opens them. Serialized records are not yet decoded."""
    return format_of_source(listing, options).open(listing, options)


def first_record(source: Source) -> tuple[Records | None, bool]:
    """The first record that is not empty, and whether there are any records."""
    has_records = False
    with closing(_first_chunks(source)) as chunks:
        for records in chunks:
            has_records |= len(records) > 0
            if (first := next(telling_records(records), None)) is not None:
                return first, True
    return None, has_records


def _leading_records(source: Source, count: int) -> list[Records]:
    """Up to `count` of the first records that are not empty."""
    with closing(_first_chunks(source)) as chunks:
        return list(islice(chain.from_iterable(map(telling_records, chunks)), count))


def _first_chunks(source: Source) -> Generator[Records, None, None]:
    """The source's records in small chunks, each numbered within its file."""
    scan_pass = Pass(source.quietly(), chunk_bytes=64 << 10, threads=1)
    with closing(scan_pass.run(lambda rows: Outcome(len(rows), rows))) as outcomes:
        for outcome in outcomes:
            yield replace(outcome.value, numbers=outcome.value.numbers + (outcome.first_record or 0))
