"""Open listed files as MindRecord, if that is what they are."""

from tfr_arrow.options import ReadOptions
from tfr_arrow.plans.source import Source
from tfr_arrow.storage.listing import Listing


def mindrecord_source(listing: Listing, options: ReadOptions) -> Source | None:
    return None
