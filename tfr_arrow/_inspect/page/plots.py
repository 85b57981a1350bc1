"""Draw curves with pygal. Only numbers go into a plot: tags and runs are written beside it, by the template."""

import re
from collections.abc import Sequence

import numpy as np
import pygal
from markupsafe import Markup
from pygal.style import Style

# The page has its own styles and no script, so all that pygal adds for those is cut, and coordinates are rounded.
_UNUSED = re.compile(r'<!--.*?-->|<(defs|title|desc)\b.*?</\1>| (?:id|xmlns(?::\w+)?)="[^"]*"', re.DOTALL)
_PATH, _DIGITS = re.compile(r' d="[^"]*"'), re.compile(r"(?<=\.\d)\d+")
_SERIES = re.compile(r'class="series serie-(\d+) color-\d+"')


def plot(curves: Sequence[np.ndarray], colours: Sequence[int]) -> Markup:
    """Each curve is the `points` of a `Curve`. `colours` has the number of each one's CSS class."""
    _, steps, values = np.concatenate(curves, axis=1)
    chart = pygal.XY(
        width=360, height=200, margin=8, margin_right=18, spacing=6, style=Style(label_font_size=11), css=[], js=[],
        show_legend=False, show_x_guides=False, disable_xml_declaration=True, min_scale=3, max_scale=6,
        xrange=_extent(steps, 1), range=_extent(values, 1e-30), x_label_rotation=0, truncate_label=-1,
        value_formatter=_tick_text, x_value_formatter=_tick_text, dots_size=3,
    )  # fmt: skip
    for curve in curves:
        chart.add("", list(zip(*curve[1:].tolist(), strict=True)), show_dots=curve.shape[1] == 1)
    svg = _PATH.sub(lambda path: _DIGITS.sub("", path[0]), _UNUSED.sub("", chart.render(is_unicode=True)))
    return Markup(_SERIES.sub(lambda series: f'class="series c{colours[int(series[1])]}"', svg))


def _extent(numbers: np.ndarray, least: float) -> tuple[float, float]:
    """An axis needs some length, also for a curve that is flat."""
    low, high = float(numbers.min()), float(numbers.max())
    if high - low >= max(abs(high) * 1e-6, least):
        return low, high
    room = max(abs(high) / 10, least) if abs(high) > least else 1
    return low - room, high + room


def _tick_text(number: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(number) < 1000 * size:
            return f"{number / size:.6g}{suffix}"
    return f"{number:.6g}"
