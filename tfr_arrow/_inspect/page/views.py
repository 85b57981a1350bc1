"""Arrange a report's figures as the template shows them. Nothing here writes markup."""

import os
import statistics
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from tfr_arrow._core.wording import size_text
from tfr_arrow._inspect.contents import PICTURES, Box, Exhibit, Gallery, Medium, Shard
from tfr_arrow._inspect.curves import MOST_POINTS, Curve, thinned
from tfr_arrow._inspect.features import Feature, lengths_text, number_text, values_text
from tfr_arrow._inspect.histograms import Bin
from tfr_arrow._inspect.media_types import JSON, TEXT, UNKNOWN
from tfr_arrow._inspect.page.thumbnails import Thumbnail, Thumbnailer, data_uri
from tfr_arrow._payloads.file_types import file_type_of, looks_like_text
from tfr_arrow._storage.listing import natural_key

COLOURS = 10
PICTURE_SIDE, FRAME_SIDE = 280, 160
# Drawing takes about 4 ms a plot, and more for each curve and point.
MOST_PLOTS, MOST_RUNS, MOST_LINES, MOST_POINTS_DRAWN = 60, 60, 300, 12_000
MOST_BARS = 200
CAPTION_BYTES = 12_000
SOUND_TYPES = {"WAV": "audio/wav", "FLAC": "audio/flac", "Ogg": "audio/ogg", "MP3": "audio/mpeg", "M4A": "audio/mp4"}


class Panel(NamedTuple):
    """A histogram, or a ranking of the commonest values. Each bar has a label and a count, out of `total`."""

    title: str
    is_ranking: bool
    bars: list[tuple[str, int]]
    total: int
    is_sampled: bool
    ends: tuple[str, str] = ("", "")


def summary(feature: Feature, *, with_commonest: bool = False) -> str:
    """A line for the range and the lengths. Samples of text are left out where the commonest values say more."""
    has_ranking = bool(feature.sizes) and _has_ranking(feature)
    parts = [values_text(replace(feature, samples=[]) if has_ranking else feature)]
    if feature.lengths:
        parts.append(f"length {lengths_text(feature)}")
    if has_ranking and with_commonest:
        parts.append("commonest: " + ", ".join(value_text(value, feature) for value, _ in feature.commonest[:3]))
    if feature.tensor_type:
        parts.append(f"decode as {feature.tensor_type}")
    is_conflict = " or " in feature.type
    return "; ".join(filter(None, parts)) or (
        "No one type holds its values: see Files." if is_conflict else "No values"
    )


def panels(feature: Feature) -> list[Panel]:
    """What is worth drawing of a feature: its values or else their sizes, and the lengths of its lists."""
    found = []
    total = feature.sampled.get("commonest", feature.values)
    if _has_ranking(feature):
        bars = [(value_text(value, feature), count) for value, count in feature.commonest]
        found.append(Panel("commonest values", True, bars, total, "commonest" in feature.sampled))
    elif feature.histogram:
        found.append(_histogram("values", feature.histogram, "histogram" in feature.sampled, number_text))
    elif feature.size_histogram:
        found.append(_histogram("sizes", feature.size_histogram, "size_histogram" in feature.sampled, size_text))
    if feature.length_histogram:
        is_sampled = "length_histogram" in feature.sampled
        found.append(_histogram("lengths", feature.length_histogram, is_sampled, number_text))
    return found


def _has_ranking(feature: Feature) -> bool:
    """A ranking says less than a histogram where no value comes twice, or where the values are whole files."""
    if set(feature.holds) - {TEXT, JSON, UNKNOWN}:
        return False
    has_histogram = len(feature.histogram or feature.size_histogram) > 1
    return bool(feature.commonest and (feature.commonest[0][1] > 1 or feature.class_names or not has_histogram))


def _histogram(title: str, bins: list[Bin], is_sampled: bool, text: Any) -> Panel:
    bars = [(text(low) if low == high else f"{text(low)} to {text(high)}", count) for low, high, count in bins]
    ends = text(bins[0][0]), text(bins[-1][1])
    return Panel(title, False, bars, sum(count for _, count in bars), is_sampled, ends)


def value_text(value: Any, feature: Feature) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace") or '""' if looks_like_text(value) else value[:16].hex(" ")
    if isinstance(value, int) and 0 <= value < len(feature.class_names):
        return f"{feature.class_names[value]} ({value})"
    return number_text(value) or '""'


class Tile(NamedTuple):
    exhibit: Exhibit
    frames: list[tuple[int, Thumbnail]]


def picture_tiles(galleries: Sequence[Gallery]) -> Iterator[tuple[Gallery, list[Tile]]]:
    """The galleries take turns, so that each gets some pictures if there is too much work for all."""
    galleries = [gallery for gallery in galleries if gallery.family == PICTURES]
    turns = [
        (turn, number, exhibit, medium)
        for number, gallery in enumerate(galleries)
        for turn, (exhibit, medium) in enumerate((each, medium) for each in gallery.exhibits for medium in each.media)
    ]
    thumbnailer = Thumbnailer()
    tiles: list[dict[int, Tile]] = [{} for _ in galleries]
    for _, number, exhibit, medium in sorted(turns, key=lambda turn: turn[:2]):
        if thumbnail := thumbnailer.thumbnail(medium, PICTURE_SIDE if exhibit.total == 1 else FRAME_SIDE):
            tiles[number].setdefault(exhibit.row, Tile(exhibit, [])).frames.append((medium.item, thumbnail))
    return ((gallery, list(found.values())) for gallery, found in zip(galleries, tiles, strict=True))


def usual_ratio(tiles: Sequence[Tile]) -> float:
    """The width over the height that suits most of these pictures."""
    ratios = [each.width / each.height for tile in tiles for _, each in tile.frames if each.address]
    return round(min(max(statistics.median(ratios or [1]), 0.6), 2.5), 3)


def box_style(box: Box, picture: Thumbnail) -> str:
    """The CSS that puts a box on its picture. A side that lies outside is drawn at the edge."""
    height, width = (picture.height, picture.width) if box.in_pixels else (1, 1)
    top, bottom = sorted(min(max(side / height, 0), 1) for side in (box.top, box.bottom))
    left, right = sorted(min(max(side / width, 0), 1) for side in (box.left, box.right))
    label_place = ";--label:auto" if top < 0.1 else ""  # The label goes inside if there is no room above.
    return f"top:{top:.1%};left:{left:.1%};height:{bottom - top:.1%};width:{right - left:.1%}{label_place}"


def colour_of(label: str) -> int:
    return zlib.crc32(label.encode(errors="replace")) % COLOURS


def cut_to_fit(sound: Medium, room: int) -> Medium:
    """The start of a sound that takes at most `room` bytes in base64, with its caption."""
    assert isinstance(sound.content, bytes)
    start = sound.content[: (room - CAPTION_BYTES) * 3 // 4]
    return sound._replace(content=start, is_cut=sound.is_cut or len(start) < len(sound.content))


def sound_address(medium: Medium) -> str:
    """Empty for what is no sound. The start of a file plays by itself, except in M4A, whose index may come last."""
    assert isinstance(medium.content, bytes)
    file_type = file_type_of(medium.content)
    if file_type is None or file_type.name not in SOUND_TYPES or (file_type.name == "M4A" and medium.is_cut):
        return ""
    return data_uri(SOUND_TYPES[file_type.name], medium.content)


class Plot(NamedTuple):
    """One tag. Each of `curves` comes with its run's colour, and `more_runs` are not drawn."""

    tag: str
    curves: list[tuple[Curve, int]]
    more_runs: int

    @property
    def is_thinned(self) -> bool:
        return any(curve.points.shape[1] < curve.total - curve.left_out for curve, _ in self.curves)


def plots(curves: Sequence[Curve]) -> tuple[list[Plot], list[Curve]]:
    """The plots to draw, and all other curves. A tag with a short name is likelier to be a main one."""
    runs = {run: number % COLOURS for number, run in enumerate(dict.fromkeys(curve.run for curve in curves))}
    by_tag = {tag: list(same) for tag, same in groupby(sorted(curves, key=lambda c: c.tag), lambda c: c.tag)}
    tags = sorted(by_tag, key=lambda tag: (tag.count("/"), len(tag), natural_key(tag)))[:MOST_PLOTS]
    totals = [total for total in accumulate(min(len(by_tag[tag]), MOST_RUNS) for tag in tags) if total <= MOST_LINES]
    most_points = min(MOST_POINTS_DRAWN // totals[-1], MOST_POINTS)
    found = []
    for tag in sorted(tags[: len(totals)], key=natural_key):
        same, by_tag[tag] = by_tag[tag][:MOST_RUNS], by_tag[tag][MOST_RUNS:]
        drawn = [(curve._replace(points=thinned(curve.points, most_points)), runs[curve.run]) for curve in same]
        found.append(Plot(tag, drawn, len(by_tag[tag])))
    return found, [curve for same in by_tag.values() for curve in same]


def shared_folder(shards: Sequence[Shard]) -> str:
    prefix = os.path.commonprefix([shard.path for shard in shards])  # noqa: RUF071 (it is cut back to a folder)
    return prefix[: prefix.rfind("/") + 1]


def shard_bars(shards: Sequence[Shard]) -> list[Shard]:
    """A bar for each file. With very many, neighbours share one, which shows the most unusual of them."""
    step = -(-len(shards) // MOST_BARS)
    usual_rows = sorted(shard.rows for shard in shards)[len(shards) // 2]
    sizes = group_sizes(shards)
    return [
        min(shards[start : start + step], key=lambda shard: (sizes[shard.group], -abs(shard.rows - usual_rows)))
        for start in range(0, len(shards), step)
    ]


def group_sizes(shards: Sequence[Shard]) -> Counter[int | None]:
    return Counter(shard.group for shard in shards)
