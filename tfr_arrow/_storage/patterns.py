"""The files that a folder, a glob or a `name@N` stands for. Hidden ones are left out unless a glob asks for them."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from glob import escape
from itertools import chain
from typing import NamedTuple

from tfr_arrow._storage.stores import Entry, Store, join
from tfr_arrow.errors import TFRecordError

SHARD = re.compile(r"(?P<stem>.*)-(?P<index>[0-9]{3,})-of-(?P<count>[0-9]{3,})(?P<suffix>[^/0-9][^/]*|)", re.DOTALL)
SHARD_SET = re.compile(r"(?P<stem>.+)@(?P<count>[0-9]{1,18})(?P<suffix>[^/*?[\]]*)", re.DOTALL)
WILDCARD = re.compile(r"[*?[]")
READ_THE_REST = "to read those that are there, pass partial=True (--partial)"
# Says of a name, and whether it is a folder's, if a wildcard may match it.
Visible = Callable[[str, bool], bool]


def shard_name(stem: str, index: int, count: int, suffix: str = "") -> str:
    return f"{stem}-{index:05d}-of-{count:05d}{suffix}"


class PartialSet(NamedTuple):
    """A set of shards of which some are missing. `total` is the N of `-of-N`, with its leading zeros."""

    stem: str
    total: str
    suffix: str
    indices: range
    present: set[int]

    def path_of(self, index: int) -> str:
        return f"{self.stem}-{index:0{len(self.total)}d}-of-{self.total}{self.suffix}"

    def error(self) -> TFRecordError:
        first_missing = next(index for index in self.indices if index not in self.present)
        counts = f"{int(self.total) - len(self.present)} of {int(self.total)} are"
        pattern = f"{escape(self.stem)}-*-of-{self.total}{escape(self.suffix)}"
        reason = f"this shard is missing ({counts}); {READ_THE_REST}, or use {pattern!r}"
        return TFRecordError(reason, self.path_of(first_missing))

    def missing_neighbours(self) -> list[str]:
        """The paths of the missing shards that come just before or after one that is there."""
        beside = {index + step for index in self.present for step in (-1, 1)} - self.present
        return [self.path_of(index) for index in sorted(beside) if index in self.indices]


def partial_sets(paths: Iterable[str]) -> Iterator[PartialSet]:
    """Each shard set that these paths hold only part of."""
    sets: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    for match in filter(None, (SHARD.fullmatch(path) for path in paths if "-of-" in path)):
        sets[match["stem"], match["count"], match["suffix"]].add(int(match["index"]))
    # Some writers end each shard's name with a digest of its own, so each shard looks like a set by itself.
    lone: dict[tuple[str, str], set[int]] = defaultdict(set)
    for (stem, count, _), present in sets.items():
        if len(present) == 1:
            lone[stem, count] |= present
    for (stem, count, suffix), present in sets.items():
        if len(present) == 1 and len(lone[stem, count]) == int(count):
            continue
        first = 1 if 0 not in present and int(count) in present else 0  # Some writers count from 1.
        indices = range(first, first + int(count))
        present = {index for index in present if index in indices}
        if len(present) < int(count):
            yield PartialSet(stem, count, suffix, indices, present)


def is_visible(name: str, is_folder: bool = True) -> bool:
    # Hadoop's file systems mark a folder in a bucket with an empty object.
    is_hidden = name.startswith((".", "_")) or name.endswith("_$folder$")
    return not is_hidden or (is_folder and name.startswith("_") and "=" in name)


def glob_parts(pattern: str) -> list[str]:
    return [part for part in (pattern + "*" * pattern.endswith("/")).split("/") if part]


def glob(store: Store, root: str, pattern: str, visible: Visible = is_visible) -> list[Entry]:
    """The files below `root` that match, and those in the folders that do. `**` stands for any number of folders."""
    parts = glob_parts(pattern)
    # A walk needs its top folder's version, to notice a link back to it.
    matches = [(store.is_local and store.entry(root)) or Entry(root, True, None, None)]
    while parts and parts[0] != "**":
        folders = [entry for entry in matches if entry.is_folder]
        matches = list(chain.from_iterable(store.each(partial(_matching, store, visible, parts.pop(0)), folders)))
    files = [entry for entry in matches if not entry.is_folder and not parts]
    folders = [entry for entry in matches if entry.is_folder]
    return [*files, *chain.from_iterable(store.each(partial(_matching_below, store, visible, parts), folders))]


def shard_set(store: Store, wanted: re.Match[str]) -> list[Entry]:
    """`a@2.gz` and `a.gz@2` both find `a-00000-of-00002.gz`."""
    name, count = wanted["stem"] + wanted["suffix"], int(wanted["count"])
    shards = [
        (entry, match["stem"])
        for entry in store.entries(wanted["stem"][: wanted["stem"].rfind("/") + 1])
        if (match := SHARD.fullmatch(entry.path))
        and (match["stem"] + match["suffix"], int(match["count"]), entry.is_folder) == (name, count, False)
    ]
    return [entry for entry, stem in shards if stem == wanted["stem"]] or [entry for entry, _ in shards]


def globs_without(unwanted: str, paths: Sequence[str]) -> list[str]:
    """Globs that together match all of `paths` but one. There is one for each place where others begin to differ."""
    endings = defaultdict(list)
    for path in paths:
        if path != unwanted:
            shared = len(os.path.commonprefix([path, unwanted]))  # noqa: RUF071 (names may differ anywhere)
            # Letters and digits can share a [set]. A folder's name, or a whole path, stands for itself.
            first = path[shared : shared + 1]
            start = path[:shared] if first.isalnum() else path[: shared + 1]
            endings[start, first.isalnum()].append(path[len(start) :])
    globs = []
    for (start, is_set), rests in endings.items():
        if not is_set:
            globs.append(escape(start) + ("" if rests == [""] else _wildcard_for(rests)))
        else:
            firsts = "".join(sorted({rest[0] for rest in rests}))
            globs.append(f"{escape(start)}[{firsts}]{_wildcard_for([rest[1:] for rest in rests])}")
    return globs


def _wildcard_for(endings: list[str]) -> str:
    """A wildcard that keeps the endings' common suffix, so as to leave out what the user's own glob did."""
    if len({ending.count("/") for ending in endings}) > 1:
        return "*"
    columns = zip(*(ending.split("/") for ending in endings), strict=True)
    suffixes = (os.path.commonprefix([name[::-1] for name in names])[::-1] for names in columns)  # noqa: RUF071
    return "/".join(f"*{escape(suffix)}" for suffix in suffixes)


def _matching(store: Store, visible: Visible, part: str, folder: Entry) -> list[Entry]:
    if not WILDCARD.search(part):
        entry = store.entry(join(folder.path, part))
        return [entry] if entry else []
    named = {posixpath.basename(entry.path): entry for entry in store.entries(folder.path)}
    if part in named:
        return [named[part]]
    return [entry for name, entry in named.items() if _name_fits(name, part, entry.is_folder, visible)]


def _matching_below(store: Store, visible: Visible, parts: list[str], folder: Entry) -> list[Entry]:
    def enters(name: str) -> bool:
        return visible(name, True) or any(_name_fits(name, part, True, visible) for part in parts)

    start = len(join(folder.path, ""))
    found = store.files_below(folder, enters)
    return [entry for entry in found if path_fits(entry.path[start:].split("/"), parts, visible)]


def _name_fits(name: str, part: str, is_folder: bool, visible: Visible) -> bool:
    return name == part or (fnmatchcase(name, part) and (visible(name, is_folder) or part.startswith((".", "_"))))


def path_fits(names: list[str], parts: list[str], visible: Visible = is_visible) -> bool:
    if not parts:
        return all(visible(name, True) for name in names[:-1]) and (not names or visible(names[-1], False))
    if parts[0] == "**":
        can_descend = len(names) > 1 and visible(names[0], True)
        return path_fits(names, parts[1:], visible) or (can_descend and path_fits(names[1:], parts, visible))
    first_fits = bool(names) and _name_fits(names[0], parts[0], len(names) > 1, visible)
    return first_fits and path_fits(names[1:], parts[1:], visible)
