"""Find the entries that catalogs have for a listing's files, and put them to use in the opened source."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from tfr_arrow._core.decoder import Decoder
from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._payloads.example.survey import Survey
from tfr_arrow._scan.catalog.cache import AUTOMATIC, cached_names
from tfr_arrow._scan.catalog.container import Catalogued
from tfr_arrow._scan.catalog.folders import Folder, cached_folders_for
from tfr_arrow._scan.catalog.parts import Alarm, DamagedCatalog, Entry, Part
from tfr_arrow._scan.catalog.stamps import keys_of, stamp_of
from tfr_arrow._scan.catalog.surveys import annex_types, is_sound, parse_survey, with_survey
from tfr_arrow._scan.opening.tfds import FEATURES, TfdsListing
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.journal import digest
from tfr_arrow._storage.listing import Listing
from tfr_arrow.errors import SchemaError


def recipe_of(listing: Listing, options: ReadOptions) -> str:
    """A digest of all that decides how a record is decoded, but for declared types, which are compared by column."""
    payload = options.payload
    if not isinstance(payload, str):
        payload = [payload.name, hashlib.sha256(payload.descriptor_set).hexdigest()]
    sidecars = listing.sidecars if isinstance(listing, TfdsListing) else {}
    described = {name: stamp_of(file) for name, file in sidecars.items() if name == FEATURES or name.endswith(".txt")}
    return digest([payload, options.scalars, options.max_depth, options.max_record_bytes, described])


def entries_in(parts: Iterable[Part], files: Sequence[DataFile], recipe: str, options: ReadOptions) -> dict[int, Entry]:
    """By file number, the newest entry that was made from that very file. One made by this recipe is preferred."""
    by_key: dict[str, list[DataFile]] = {}
    for key, file in zip(keys_of(files), files, strict=True):
        by_key.setdefault(key, []).append(file)
    stamps: dict[int, str | None] = {}
    entries: dict[int, Entry] = {}
    for part in sorted(parts, key=lambda part: (part.index["recipe"] == recipe, part.name)):
        index, is_decoded = part.index, part.index["recipe"] == recipe
        # Under another recipe a record may be undecodable, and a count must leave out what a read would skip.
        if index["max_record_bytes"] > options.max_record_bytes or (options.on_error == "skip" and not is_decoded):
            continue
        for place, (key, stamp, kind) in enumerate(
            zip(index["keys"], index["stamps"], index["compressions"], strict=True)
        ):
            for file in by_key.get(key, ()):
                if file.number not in stamps:
                    stamps[file.number] = stamp_of(file)
                is_same = stamp and stamp == stamps[file.number] and stamp.startswith(f"{file.size} ")
                if is_same and options.compression in (kind, index["compression"]):
                    entries[file.number] = Entry(part, place, is_decoded)
    return entries


def find_entries(listing: Listing, options: ReadOptions, alarm: Alarm) -> dict[int, Entry]:
    is_cached = options.catalog in AUTOMATIC
    if is_cached:
        names = cached_names()
        folders = cached_folders_for(keys_of(listing.files), names) if names else []
    else:
        folders = [Folder.at(options.catalog, options.filesystem)]
    parts: list[Part] = []
    for folder in folders:
        try:
            found, damaged = folder.parts()
        except OSError as error:
            found, damaged = [], {"": DamagedCatalog(f"{folder.shown} cannot be read ({error})")}
        if not (found or damaged or is_cached):
            alarm.ring(DamagedCatalog(f"{folder.shown} has none"))
        for damage in damaged.values():
            alarm.ring(damage)
        parts += found
    entries = entries_in(parts, listing.files, recipe_of(listing, options), options) if parts else {}
    # Where the catalog cannot confirm a manifest's count, the files are read, so that the count is checked as ever.
    for claim in listing.claims if entries else ():
        known = [entries[file.number].rows for file in claim.files if file.number in entries]
        if len(known) < len(claim.files) or sum(known) != claim.records:
            for file in claim.files:
                entries.pop(file.number, None)
    return entries


def first_survey_in(entries: Mapping[int, Entry]) -> str | None:
    """The survey of the source's first record, if that record was of the payload that this read expects."""
    return entries[0].survey("first_surveys") if 0 in entries and entries[0].is_decoded else None


def with_entries(source: Source, entries: Mapping[int, Entry], alarm: Alarm, first_text: str | None) -> Source:
    """`first_text` is the survey of the source's first record, if opening did not read that record."""
    decoder = source.decoder
    if first_text:
        decoder = decoder.learn(parse_survey(first_text, source.files[0]), 0)
    first_survey, survey = decoder.findings, None
    if isinstance(first_survey, Survey) and (joined := _joined(decoder, source.files, entries)):
        decoder, survey = joined, joined.findings
    return replace(
        source,
        container=Catalogued(source.options, entries, alarm, survey, first_survey),
        decoder=decoder,
        known_counts={**source.known_counts, **{number: entry.rows for number, entry in entries.items()}},
        claims=[claim for claim in source.claims if not claim.files or claim.files[0].number not in entries],
    )


def surveys_of(files: Sequence[DataFile], entries: Mapping[int, Entry]) -> list[Survey | None]:
    """The distinct surveys of the files that have records, in the source's order."""
    texts: dict[str | None, DataFile] = {}
    for file in files:
        if (entry := entries.get(file.number)) and entry.is_decoded and entry.rows:
            texts.setdefault(entry.survey("surveys"), file)
    return [parse_survey(text, file) if text else None for text, file in texts.items()]


def _joined(decoder: Decoder, files: Sequence[DataFile], entries: Mapping[int, Entry]) -> Decoder | None:
    """The decoder that has learnt every entry's survey, or None if only the records can settle the schema."""
    surveys = surveys_of(files, entries)
    with suppress(SchemaError):  # The read will raise it, if it wants those columns.
        for survey in surveys:
            if survey is None:
                return None
            decoder = decoder.learn(survey, 0)
        if len(entries) == len(files) and all(entry.is_decoded for entry in entries.values()):
            decoder = with_survey(decoder, decoder.findings, exact=True)
        # One file's values may break another's annex, and neither's survey shows that.
        types = annex_types(decoder.findings)
        if surveys and is_sound(decoder) and all(survey and annex_types(survey) == types for survey in surveys):
            return decoder
    return None
