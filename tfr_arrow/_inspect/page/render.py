"""Fill in the page's template. Every name and value is escaped, and every list is cut off at a size in bytes."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from tfr_arrow._core.wording import counted, size_text
from tfr_arrow._inspect import features as texts
from tfr_arrow._inspect.contents import SOUNDS, Contents
from tfr_arrow._inspect.features import Feature
from tfr_arrow.errors import needing, printable

with needing("tfr-arrow[report]", "the HTML report"):
    import jinja2
    from markupsafe import Markup

    from tfr_arrow._inspect.page import views
    from tfr_arrow._inspect.page.plots import plot

# The bytes that each list of the page may take. The table of features gets all that the others leave of the total,
# and what is outside any list takes under 250 kB.
ROOM = {
    "code": 400_000,
    "media": 1_900_000,
    "plots": 450_000,
    "other_curves": 200_000,
    "cards": 500_000,
    "differences": 150_000,
    "shards": 900_000,
    "names": 20_000,
    "total": 4_700_000,
}
MOST_CARDS = 200


class Page:
    """Keeps count of the bytes that the lists have taken."""

    def __init__(self) -> None:
        self.room_left = ROOM["total"]

    def fit(
        self, items: Iterable[Any], macro: Callable[..., Markup], room: int, *more: Any
    ) -> list[tuple[Any, Markup]]:
        """Each item with its markup, for as many of the first items as fit in `room` bytes."""
        found = []
        for item in items:
            markup = macro(item, *more)
            size = len(markup.encode())
            if (room := room - size) < 0:
                break
            self.room_left -= size
            found.append((item, markup))
        return found


def render(
    facts: Sequence[tuple[str, str]],
    features: Sequence[Feature],
    rows: int,
    complete: bool,
    passed_over: Sequence[str],
    contents: Contents,
) -> str:
    template = _environment().get_template("report.html")
    return template.render(
        page=Page(),
        facts=facts,
        features=[feature for feature in features if feature.present],
        absent=[feature.name for feature in features if not feature.present],
        rows=rows,
        complete=complete,
        passed_over=passed_over,
        contents=contents,
        curves=contents.log.curves(),
        sheets=list(views.picture_tiles(contents.galleries)),
        sounds=[gallery for gallery in contents.galleries if gallery.family == SOUNDS],
    )


def _text(text: str, most: int = 120) -> str:
    """Spell out control characters. A long text loses its middle, since both ends may tell names apart."""
    text = printable(text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}")
    return text or '""'


def _wrapping(name: str) -> Markup:
    """A long name may break after any separator."""
    return Markup("<wbr>").join(re.split(r"(?<=[/._])(?=[^/._])", name, maxsplit=12))


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader(__package__, "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(views=views, texts=texts, plot=plot, counted=counted, ROOM=ROOM, MOST_CARDS=MOST_CARDS)
    environment.filters.update(
        wrapping=_wrapping, text=_text, size=size_text, percent=texts.percent_text, thousands="{:,}".format
    )
    return environment
