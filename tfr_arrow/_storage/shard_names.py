"""Names of the form `train.tfrecord-00003-of-00008.gz`."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable

from tfr_arrow.errors import TFRecordError

SHARD = re.compile(r"(?P<stem>.*)-(?P<index>[0-9]{3,})-of-(?P<count>[0-9]{3,})(?P<suffix>[^/0-9][^/]*|)", re.DOTALL)


def shard_name(stem: str, index: int, count: int, suffix: str = "") -> str:
    return f"{stem}-{index:05d}-of-{count:05d}{suffix}"


def find_gaps(paths: Iterable[str]) -> list[TFRecordError]:
    """An error for each shard set that these paths hold only part of."""
    sets: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    for match in filter(None, (SHARD.fullmatch(path) for path in paths if "-of-" in path)):
        sets[match["stem"], match["count"], match["suffix"]].add(int(match["index"]))
    gaps = []
    # Some writers end each shard's name with a digest of its own.
    lone: dict[tuple[str, str], set[int]] = defaultdict(set)
    for (stem, count, _), present in sets.items():
        if len(present) == 1:
            lone[stem, count] |= present
    for (stem, count, suffix), present in sets.items():
        if len(present) == 1 and len(lone[stem, count]) == int(count):
            continue
        # Some writers count from 1.
        first = 1 if 0 not in present and int(count) in present else 0
        missing = int(count) - sum(first <= index < first + int(count) for index in present)
        if missing > 0:
            index = next(index for index in range(first, first + int(count)) if index not in present)
            pattern = f"{glob.escape(stem)}-*-of-{count}{glob.escape(suffix)}"
            reason = f"this shard is missing ({missing} of {int(count)} are); to read those that exist, use {pattern!r}"
            gaps.append(TFRecordError(reason, f"{stem}-{index:0{len(count)}d}-of-{count}{suffix}"))
    return gaps
