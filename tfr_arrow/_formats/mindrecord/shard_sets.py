"""Find the other shards of a set, and the index beside each, even after they have been renamed."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable

from tfr_arrow._formats.mindrecord.header import Shard
from tfr_arrow._formats.mindrecord.identify import HEAD_BYTES, starts_with_header
from tfr_arrow._storage.files import Borrowed, DataFile
from tfr_arrow._storage.locating import optional_entry
from tfr_arrow._storage.patterns import READ_THE_REST
from tfr_arrow._storage.stores import join
from tfr_arrow.errors import TFRecordError


def shard_names(name: str, shards: int) -> tuple[str, ...]:
    """The names that MindSpore gives the shards of a set."""
    width = len(str(shards - 1))
    return (name,) if shards == 1 else tuple(f"{name}{number:0{width}d}" for number in range(shards))


def name_of(file: DataFile) -> str:
    return posixpath.basename(file.path if isinstance(file.origin, Borrowed) else file.origin[1].path)


def beside(file: DataFile, name: str) -> DataFile | None:
    """The file of that name in the same folder."""
    if isinstance(file.origin, Borrowed) or "\0" in name:
        return None
    store, own = file.origin
    entry = optional_entry(store, join(posixpath.dirname(own.path), name))
    if entry is None or entry.is_folder or entry.size is None:
        return None
    return DataFile.stored(store, entry)


def index_of(file: DataFile) -> DataFile | None:
    return beside(file, f"{name_of(file)}.db")


def whole_set(shard: Shard, *, partial: bool = False) -> list[Shard]:
    """The shards of the set that one belongs to, in order: all, unless `partial`. A file object has no others."""
    addresses = shard.header.addresses
    if len(addresses) == 1 or isinstance(shard.file.origin, Borrowed):
        return [shard]
    found = _found_by_names(shard)
    if len(found) < len(addresses) and name_of(shard.file) != addresses[shard.header.shard]:
        found = _found_by_headers(shard)
    for number, address in enumerate(addresses):
        if number not in found and not partial:
            reason = (
                f"this is one of {len(addresses)} shards, and shard {number} (written as {address!r}) cannot be found"
                f" beside it; {READ_THE_REST}"
            )
            raise TFRecordError(reason, shard.file.path)
    return [found[number] for number in sorted(found)]


def refuse_gaps(shards: Iterable[Shard]) -> None:
    """A folder that lacks a shard of a set has lost rows."""
    sets = defaultdict(list)
    for shard in shards:
        sets[posixpath.dirname(shard.file.path), shard.header.addresses].append(shard)
    for (_, addresses), members in sets.items():
        if missing := set(range(len(addresses))) - {member.header.shard for member in members}:
            reason = (
                f"the folder lacks {addresses[min(missing)]!r}, one of this set's {len(addresses)} shards;"
                f" {READ_THE_REST}"
            )
            raise TFRecordError(reason, members[0].file.path)


def _found_by_names(shard: Shard) -> dict[int, Shard]:
    """The shards whose names differ from this one's as their addresses differ from its address."""
    header = shard.header
    stem = len(os.path.commonprefix(header.addresses))  # noqa: RUF071
    own_part = header.addresses[header.shard][stem:]
    before, part, after = name_of(shard.file).rpartition(own_part) if own_part else (name_of(shard.file), "", "")

    def member(number: int) -> Shard | None:
        if number == header.shard:
            return shard
        file = beside(shard.file, before + header.addresses[number][stem:] + after) if part == own_part else None
        other = file and Shard.opened(file)
        return other if other and (other.header.addresses, other.header.shard) == (header.addresses, number) else None

    assert not isinstance(shard.file.origin, Borrowed)
    members = shard.file.origin[0].each(member, range(len(header.addresses)))
    return {number: found for number, found in enumerate(members) if found}


def _found_by_headers(shard: Shard) -> dict[int, Shard]:
    """Find the set's shards by reading every header in the folder. Two copies of one shard are an error."""
    assert not isinstance(shard.file.origin, Borrowed)
    store, own = shard.file.origin
    found: dict[int, Shard] = {}
    for entry in store.entries(posixpath.dirname(own.path)):
        if entry.is_folder or not entry.size or posixpath.basename(entry.path).startswith("."):
            continue
        file = DataFile.stored(store, entry)
        other = Shard.opened(file) if starts_with_header(file.read(0, HEAD_BYTES)) else None
        if other is None or other.header.addresses != shard.header.addresses:
            continue
        if found.setdefault(other.header.shard, other) is not other:
            reason = "this renamed shard's folder has two copies of a shard of its set; name the set's in a list"
            raise TFRecordError(reason, shard.file.path)
    return found
