"""From a user's source and options to a `Source`: list the files, and find out what they hold."""

from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tfr_arrow.errors import CorruptRecordError
from tfr_arrow.options import ReadOptions
from tfr_arrow.payloads.decoder import RawDecoder
from tfr_arrow.payloads.detect import choose_decoder, first_telling_record
from tfr_arrow.plans.opening.event_logs import FIRST_EVENT, LogListing, holds_named_log, log_listing, log_source
from tfr_arrow.plans.opening.mindrecord import mindrecord_source
from tfr_arrow.plans.opening.tfds import FEATURES, TfdsListing, restoring_decoder, tfds_listing, with_splits
from tfr_arrow.plans.partitions import Partitions, folder_values
from tfr_arrow.plans.passes import Outcome, Pass
from tfr_arrow.plans.source import Source
from tfr_arrow.storage.files import DataFile
from tfr_arrow.storage.listing import Found, Listing, list_source
from tfr_arrow.tfrecord.container import TFRecordContainer
from tfr_arrow.tfrecord.identify import starts_with_record
from tfr_arrow.tfrecord.records import Records, Rows


def open_source(source: Any, options: ReadOptions) -> Source:
    return open_listed(list_files(source, options).without_gaps(), options)


def list_files(source: Any, options: ReadOptions) -> Listing:
    """The files to read, numbered, with their folders' values."""
    listing = list_source(source, options.filesystem, partial(starts_with_record, named=options.compression))
    for found in listing.found:
        found.file.partition = folder_values(found.below)
    look = partial(_first_payload, options)
    if tfds := tfds_listing(listing, options):
        listing = tfds
    elif options.payload == "event" or (options.payload == "auto" and holds_named_log(listing, look)):
        listing = log_listing(listing, look, was_asked_for=options.payload == "event")
    return _numbered(listing)


def open_listed(listing: Listing, options: ReadOptions) -> Source:
    """Open what `list_files` found, whatever shards are missing."""
    if not isinstance(options.payload, str):
        from tfr_arrow.payloads.message.descriptors import DescribedMessage

        options = replace(options, payload=DescribedMessage.of(options.payload))
    if options.tensors:
        from tfr_arrow.plans.opening.tensors import open_with_tensors

        source = open_with_tensors(partial(_open, listing), options)
    else:
        source = _open(listing, options)
    return replace(source, passed_over=[found.file.path for found in listing.passed_over])


def _open(listing: Listing, options: ReadOptions) -> Source:
    raw = raw_source(listing, options)
    if isinstance(listing, LogListing):
        return log_source(listing, raw)
    if mindrecord := mindrecord_source(listing, options):
        return mindrecord
    first, has_records = (None, False) if options.payload == "raw" else first_record(raw)
    is_auto = options.payload == "auto"
    if is_auto and first is not None and FIRST_EVENT.match(_head_of(first)):
        return _open(_numbered(log_listing(listing, partial(_first_payload, options), was_asked_for=False)), options)
    if not isinstance(options.payload, str):
        from tfr_arrow.plans.opening.messages import message_source

        source = message_source(raw, first)
    elif isinstance(listing, TfdsListing) and FEATURES in listing.sidecars and is_auto and options.scalars:
        source = replace(raw, decoder=restoring_decoder(listing, first, options))
    else:
        source = replace(raw, decoder=choose_decoder(first, has_records, options))
    return with_splits(source, listing) if isinstance(listing, TfdsListing) else source


def _numbered(listing: Listing) -> Listing:
    for number, file in enumerate(listing.files):
        file.number = number
    return listing


def _head_of(first: Records) -> bytes:
    return first.data[first.starts[0] : first.ends[0]][:64].tobytes()


def _first_payload(options: ReadOptions, file: DataFile) -> bytes | None:
    """How a file's first record begins, or None if it has none or is of another format."""
    first = None
    with suppress(CorruptRecordError):
        if starts_with_record(file, options.compression):
            first, _ = first_record(raw_source(Listing([Found(file, "path")]), options))
    return None if first is None else _head_of(first)


def raw_source(listing: Listing, options: ReadOptions) -> Source:
    """The listed files as raw TFRecords."""
    files = listing.files
    return Source(files, TFRecordContainer(options), RawDecoder(), options, Partitions.of(files), listing.claims)


def first_record(source: Source) -> tuple[Records | None, bool]:
    """The first record that is not empty, and whether there are any records."""

    def look(rows: Rows) -> Outcome:
        assert isinstance(rows, Records)
        return Outcome(len(rows), first_telling_record(rows))

    has_records = False
    with closing(Pass(source, chunk_bytes=64 << 10, threads=1, quiet=True).run(look)) as outcomes:
        for outcome in outcomes:
            has_records |= outcome.rows > 0
            if outcome.value is not None:
                return replace(outcome.value, numbers=outcome.value.numbers + (outcome.first_record or 0)), True
    return None, has_records
