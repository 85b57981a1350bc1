"""From a user's source and options to a `Source`: list the files, and find out what they hold."""

from collections.abc import Generator
from contextlib import closing, nullcontext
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
from tfr_arrow._formats.registry import format_named, format_of_file, format_of_source
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.detect import choose_decoder, telling_records, with_declared
from tfr_arrow._scan.catalog.cache import AUTOMATIC, cached_names
from tfr_arrow._scan.opening import event_logs
from tfr_arrow._scan.opening.tfds import FEATURES, TfdsListing, restoring_decoder, tfds_listing, with_splits
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Found, Listing, list_source
from tfr_arrow.errors import TFRecordError

RECORDS_ASKED, FILES_ASKED = 16, 8


def open_source(source: Any, options: ReadOptions) -> Source:
    return open_listed(list_files(source, options).without_gaps(), options)


def list_files(source: Any, options: ReadOptions) -> Listing:
    """The files to read, numbered, with their folders' values."""
    listing = list_source(source, options.filesystem, format_of_file, partial=options.partial)
    for found in listing.found:
        found.file.partition = folder_values(found.below)
    look = partial(_first_payload, options)
    if tfds := tfds_listing(listing, options):
        if options.split is None:  # Otherwise the other splits' shards were left out on purpose.
            others = [found for found in listing.found if found.file.path not in tfds.splits]
            tfds.passed_over = [*tfds.passed_over, *others]
        listing = tfds
    elif options.payload == "event" or (options.payload == "auto" and event_logs.holds_named_log(listing, look)):
        listing = event_logs.log_listing(listing, look, was_asked_for=options.payload == "event")
    if options.partial and listing.gaps:
        if not listing.found:
            place = gap.path if isinstance(gap := listing.gaps[0], TFRecordError) else source
            raise FileNotFoundError(f"partial=True needs at least one shard, but none of the shards is there: {place}")
        listing.gaps = []
    return _numbered(listing)


def open_listed(listing: Listing, options: ReadOptions) -> Source:
    """Open what `list_files` found, whatever shards are missing."""
    options, open_with = with_described_payload(options), partial(_open, listing)
    if options.messages:
        from tfr_arrow._scan.opening.messages import described, open_with_messages

        options, open_with = (
            options.changed(messages=described(options.messages)),
            partial(open_with_messages, open_with),
        )
    if options.tensors:  # These come second, since a tensor may lie in a field of one of the messages.
        from tfr_arrow._payloads.tensors import tensor_targets
        from tfr_arrow._scan.opening.embedded import open_embedded

        return open_embedded(open_with, options, tensor_targets(options.tensors))
    return open_with(options)


def with_described_payload(options: ReadOptions) -> ReadOptions:
    if isinstance(options.payload, str):
        return options
    from tfr_arrow._payloads.message.descriptors import DescribedMessage

    return options.changed(payload=DescribedMessage.of(options.payload))


def _open(listing: Listing, options: ReadOptions) -> Source:
    if options.catalog is False or (options.catalog in AUTOMATIC and not cached_names()):
        return open_files(listing, options)
    from tfr_arrow._scan.catalog import opening, parts  # Most reads have no catalog, and need not load its code.

    alarm = parts.Alarm()
    entries = opening.find_entries(listing, options, alarm)
    first_survey = opening.first_survey_in(entries)
    source = open_files(listing, options, is_known=first_survey is not None)
    if not entries or source.format.name != "tfrecord" or not source.decoder.one_row_per_record:
        return source
    return opening.with_entries(source, entries, alarm, first_survey)


def open_files(listing: Listing, options: ReadOptions, *, is_known: bool = False) -> Source:
    """`is_known` says that a catalog vouches for the first file's format and payload, so that it need not be read."""
    first = None if is_known else next((file for file in listing.files if file.size), None)
    with first.holding_start() if first else nullcontext():
        return _opened_files(listing, options, is_known)


def _opened_files(listing: Listing, options: ReadOptions, is_known: bool) -> Source:
    raw = format_named("tfrecord").open(listing, options) if is_known else raw_source(listing, options)
    if isinstance(listing, event_logs.LogListing):
        return event_logs.log_source(listing, raw)
    if not raw.format.holds_records:
        return raw
    first, has_records = (None, False) if options.payload == "raw" or is_known else first_record(raw)
    is_auto = options.payload == "auto"
    if is_auto and first is not None and opens_a_log(first):
        logs = event_logs.log_listing(listing, partial(_first_payload, options), was_asked_for=False)
        return open_files(_numbered(logs), options)
    if not isinstance(options.payload, str):
        source = _message_source(raw, first)
    elif isinstance(listing, TfdsListing) and FEATURES in listing.sidecars and is_auto and options.scalars:
        source = replace(raw, decoder=restoring_decoder(listing, first, options))
    else:
        source = replace(raw, decoder=_detected_decoder(raw, first, has_records))
    return with_splits(source, listing) if isinstance(listing, TfdsListing) else source


def _message_source(raw: Source, first: Records | None) -> Source:
    """Read the records as messages of the protobuf type that the user gave."""
    from tfr_arrow._payloads.message.decoder import MessageDecoder
    from tfr_arrow._payloads.message.descriptors import types_of

    decoder = MessageDecoder.of(types_of(raw.options.payload.DESCRIPTOR), raw.options)
    record_bytes = 16 if first is None else min(first.size(0), 128)  # The first may be far longer than the rest.
    most = decoder.most_chunk_bytes(record_bytes)
    return replace(raw, decoder=with_declared(decoder, Declared.of(raw.options)), most_chunk_bytes=most)


def _numbered(listing: Listing) -> Listing:
    for number, file in enumerate(listing.files):
        file.number = number
    return listing


def opens_a_log(first: Records) -> bool:
    return bool(event_logs.FIRST_EVENT.match(_head_of(first)))


def _head_of(first: Records) -> bytes:
    return first.data[first.starts[0] : first.ends[0]][:64].tobytes()


def _first_payload(options: ReadOptions, file: DataFile) -> bytes | None:
    """How a file's first intact record begins, or None if it has none or is of another format."""
    file = replace(file, may_grow=True)
    if not ((format := format_of_file(file)) and format.holds_records):
        return None
    first, _ = first_record(_alone(format, file, event_logs.skipping_damage(options)))
    return None if first is None else _head_of(first)


def _alone(format: Format, file: DataFile, options: ReadOptions) -> Source:
    return format.open(Listing([Found(file, "path")]), options)


def _detected_decoder(raw: Source, first: Records | None, has_records: bool) -> Decoder:
    """Choose by the first record. If that is no Example it may be damaged or a stray, so look at others too."""
    options = raw.options
    decoder = choose_decoder(first, has_records, options)
    if first is None or options.payload != "auto" or decoder.payload != "raw":
        return decoder
    lenient = event_logs.skipping_damage(options)
    later = raw.files[1:]
    spread = later[:: max(len(later) // FILES_ASKED, 1)][:FILES_ASKED]
    samples = [
        (replace(raw, options=lenient, claims=()), RECORDS_ASKED),
        *((_alone(raw.format, file, lenient), 2) for file in spread),
    ]
    for source, count in samples:
        with closing(_first_chunks(source)) as chunks:
            records = list(islice(chain.from_iterable(map(telling_records, chunks)), count))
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


def _first_chunks(source: Source) -> Generator[Records, None, None]:
    """The source's records in small chunks, each numbered within its file."""
    scan_pass = Pass(source.quietly(), chunk_bytes=64 << 10, threads=1)
    with closing(scan_pass.run(lambda rows: Outcome(len(rows), rows))) as outcomes:
        for outcome in outcomes:
            yield replace(outcome.value, numbers=outcome.value.numbers + (outcome.first_record or 0))
