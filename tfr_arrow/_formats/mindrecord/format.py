"""Open listed files as MindRecord, if that is what they are. TFRecord sources pay one small read, and no imports."""

from tfr_arrow._formats.mindrecord.identify import is_mindrecord
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.source import Source
from tfr_arrow._storage.listing import Listing


def mindrecord_source(listing: Listing, options: ReadOptions) -> Source | None:
    first = next((file for file in listing.files if file.size), None)
    if first is None or not is_mindrecord(first, skips_damage=options.on_error == "skip"):
        return None
    from tfr_arrow._formats.mindrecord.opening import open_shards

    return open_shards(listing, options)
