"""Open a folder that TensorFlow Datasets prepared: its splits, shards and features."""

import json
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tfr_arrow._core.decoder import Decoder
from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.partitions import Partitions
from tfr_arrow._core.records import Records
from tfr_arrow._formats.registry import FORMATS, format_named
from tfr_arrow._kernels.frame_layout import OVERHEAD
from tfr_arrow._payloads.declared import Declared
from tfr_arrow._payloads.detect import choose_decoder, with_declared
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import CountClaim, Found, Listing
from tfr_arrow._storage.patterns import READ_THE_REST
from tfr_arrow.errors import TFRecordError

INFO, FEATURES = "dataset_info.json", "features.json"
DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclass
class TfdsListing(Listing):
    """The wanted shards. `sidecars` is keyed by name, and `splits` and `lengths` by a shard's path."""

    sidecars: dict[str, DataFile] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    lacks_shards: bool = False


@contextmanager
def _parsing(file: DataFile) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError) as error:
        reason = f"this is not as TFDS writes it ({type(error).__name__}: {error}); a glob reads the shards without it"
        raise TFRecordError(reason, file.path) from None


def _class_names(listing: TfdsListing, name: str) -> str | None:
    if (file := listing.sidecars.get(name)) is None:
        return None
    with suppress(UnicodeDecodeError):
        text = file.read(0, file.size).decode("utf-8-sig")
        if "\0" not in text:  # UTF-16 often decodes as UTF-8, but has zero bytes.
            return text
    raise TFRecordError("these class names are not UTF-8; save the file as UTF-8", file.path)


def _prepared_folders(listing: Listing) -> Iterator[tuple[DataFile, dict[str, Any]]]:
    for file, by, _ in listing.passed_over:
        if by == "folder" and posixpath.basename(file.path) == INFO:
            with _parsing(file):
                info = json.loads(file.read(0, file.size))
            # Other tools write a file of this name too, but its splits are not a list.
            if isinstance(info, dict) and isinstance(info.get("splits"), list) and info["splits"] and "name" in info:
                yield file, info


def tfds_listing(listing: Listing, options: ReadOptions) -> TfdsListing | None:
    """None unless the source is one prepared folder, or a folder that holds nothing else."""
    prepared = list(_prepared_folders(listing))
    if len(prepared) > 1 and (options.payload == "auto" or options.split is not None):
        names = " and ".join(repr(posixpath.dirname(file.path)) for file, _ in prepared[:2])
        raise ValueError(
            f"the source holds {len(prepared)} TFDS folders, such as {names}; name one, or read all their shards "
            "as plain Examples with payload='example'"
        )
    folder = prepared[0][0].path.removesuffix(INFO) if len(prepared) == 1 else None
    if folder is None or not all(file.path.startswith(folder) for file in listing.files):
        if options.split is not None:
            raise ValueError(f"split={options.split!r} needs a folder that TFDS prepared, with its {INFO}")
        return None
    [(info_file, info)] = prepared
    with _parsing(info_file):
        splits = {str(split["name"]): split for split in info["splits"]}
    stored_as = info.get("fileFormat", "tfrecord")
    if str(stored_as) not in FORMATS or not format_named(stored_as).holds_records:
        raise TFRecordError(f"the shards are in the format {stored_as!r}, not TFRecord or ArrayRecord", info_file.path)
    if options.split is not None and options.split not in splits:
        raise ValueError(f"no split {options.split!r}; the splits are {', '.join(map(repr, splits))}")
    sidecars = {file.path.removeprefix(folder): file for file, _, _ in listing.passed_over}
    chosen = TfdsListing(passed_over=listing.passed_over, sidecars=sidecars)
    present = {found.file.path.removeprefix(folder): found for found in listing.found}
    with _parsing(info_file):
        for name in splits if options.split is None else [options.split]:
            _add_split(chosen, present, info_file.path, info, splits[name])
    if not chosen.found and not chosen.gaps:
        raise TFRecordError("it lists no shards to read", info_file.path)
    return chosen


def _add_split(chosen: TfdsListing, present: dict[str, Found], info_path: str, info: Any, split: Any) -> None:
    lengths = [int(length) for length in split.get("shardLengths", ())]
    count = len(lengths) or int(split.get("numShards", 0))
    files, missing = [], []
    for index in range(count) if lengths else _likely_shards(present, count):
        name = _shard_name(split.get("filepathTemplate") or DEFAULT_TEMPLATE, info, split["name"], index, count)
        if name not in present:
            missing.append(name)
            continue
        file = present[name].file
        files.append(file)
        chosen.found.append(present[name])
        chosen.splits[file.path] = split["name"]
        if lengths:
            chosen.claims.append(CountClaim(f"{info_path}, on {name}", [file], lengths[index]))
    if missing:
        reason = f"this shard of split {split['name']!r} is missing; {READ_THE_REST}, or name a whole split"
        chosen.lacks_shards = True
        chosen.gaps.append(TFRecordError(reason, info_path.removesuffix(INFO) + missing[0]))
        return
    # The lengths are trusted only if the size is as recorded. Only old versions of TFDS count the framing.
    size = sum(file.size for file in files)
    if lengths and min(lengths) >= 0 and int(split.get("numBytes", 0)) in (0, size, size - OVERHEAD * sum(lengths)):
        chosen.lengths.update(zip((file.path for file in files), lengths, strict=True))


def _likely_shards(names: Collection[str], count: int) -> list[int]:
    """A false count may be huge, so these are only the numbers in the files' names, and enough others to show a gap."""
    numbers = {int(digits) for name in names for digits in re.findall(r"[0-9]+", name)}
    return sorted(index for index in {*numbers, *range(len(names) + 1)} if index < count)


def _shard_name(template: str, info: Any, split: str, index: int, count: int) -> str:
    digits = max(len(str(count)), 5)
    values = {"DATASET": info["name"], "SPLIT": split, "FILEFORMAT": info.get("fileFormat", "tfrecord")}
    values |= {"SHARD_INDEX": f"{index:0{digits}d}", "NUM_SHARDS": f"{count:0{digits}d}"}
    values["SHARD_X_OF_Y"] = f"{values['SHARD_INDEX']}-of-{values['NUM_SHARDS']}"
    return re.sub(r"\{(\w+)\}", lambda match: values[match[1]], template)


def restoring_decoder(listing: TfdsListing, first: Records | None, options: ReadOptions) -> Decoder:
    from tfr_arrow._payloads.tfds.decoder import TfdsDecoder, flat_types
    from tfr_arrow._payloads.tfds.features import read_features

    file = listing.sidecars[FEATURES]
    with _parsing(file):
        features = read_features(json.loads(file.read(0, file.size)), partial(_class_names, listing))
    flat_options = options.changed(payload="sequence_example", schema=None, schema_overrides=flat_types(features))
    decoder: Decoder = TfdsDecoder(choose_decoder(None, False, flat_options), features, options.max_record_bytes)
    if first is not None:
        decoder = decoder.learn(decoder.locate(first, None).findings, 0)
    return with_declared(decoder, Declared.of(options))


def with_splits(source: Source, listing: TfdsListing) -> Source:
    if source.options.split is None:
        column = "tfds_split" if source.decoder.has_seen("split") else "split"
        for file in source.files:
            file.partition = {**file.partition, column: listing.splits[file.path]}
        source = replace(source, partitions=Partitions.of(source.files, text_keys=[column]))
    if source.options.on_error == "skip" or not source.format.is_sequential:  # Damage or an index decides the count.
        return source
    counts = {file.number: listing.lengths[file.path] for file in source.files if file.path in listing.lengths}
    return replace(source, known_counts=counts)
