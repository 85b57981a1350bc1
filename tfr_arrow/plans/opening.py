"""From a user's source and options to a `Source`: list the files, and find out what they hold."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from tfr_arrow.options import ReadOptions
from tfr_arrow.payloads.decoder import RawDecoder
from tfr_arrow.payloads.detect import choose_decoder, first_telling_record
from tfr_arrow.plans.mindrecord_source import mindrecord_source
from tfr_arrow.plans.partitions import Partitions, folder_values
from tfr_arrow.plans.passes import Outcome, Pass
from tfr_arrow.plans.source import Source
from tfr_arrow.storage.listing import Listing, list_source
from tfr_arrow.tfrecord.container import TFRecordContainer
from tfr_arrow.tfrecord.identify import starts_with_record
from tfr_arrow.tfrecord.records import Records, Rows


def open_source(source: Any, options: ReadOptions) -> Source:
    listing = list_files(source, options)
    if listing.gaps:
        raise listing.gaps[0]
    if mindrecord := mindrecord_source(listing, options):
        return mindrecord
    raw = raw_source(listing, options)
    first, has_records = (None, False) if options.payload == "raw" else first_record(raw)
    return replace(raw, decoder=choose_decoder(first, has_records, options))


def list_files(source: Any, options: ReadOptions) -> Listing:
    """The files, numbered, with their folders' values."""
    listing = list_source(source, options.filesystem, partial(starts_with_record, named=options.compression))
    for number, found in enumerate(listing.found):
        found.file.number, found.file.partition = number, folder_values(found.below)
    return listing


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
