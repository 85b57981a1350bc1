"""Aligned columns. Cells are users' text, so they are escaped, and never taken for markup."""

import shutil
from collections.abc import Collection, Iterable, Sequence

from rich.cells import cell_len, set_cell_size

from tfr_arrow.errors import printable

GAP = "  "


def screen_width() -> int:
    return shutil.get_terminal_size((160, 24)).columns


def clipped(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def grid(rows: Iterable[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """The lines of a table. The columns whose numbers are in `right` are aligned to the right."""
    columns = []
    for number, column in enumerate(zip(*rows, strict=True)):
        cells = [printable(cell) for cell in column]
        widths = [cell_len(cell) for cell in cells]
        widest = max(widths)
        pads = [" " * (widest - width) for width in widths]
        columns.append([pad + cell if number in right else cell + pad for cell, pad in zip(cells, pads, strict=True)])
    return [GAP.join(cells).rstrip() for cells in zip(*columns, strict=True)]
