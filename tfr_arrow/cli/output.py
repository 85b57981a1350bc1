"""Values as JSON, and as text that is safe on a terminal."""

import base64
import json
import math
import shutil
import struct
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from tfr_arrow.errors import printable

CELL_WIDTH = 40
LIST_ITEMS_SHOWN = 20


def print_json(value: Any) -> None:
    """One line. Bytes become base64, and NaN and the infinities strings."""
    print(json.dumps(_jsonable(value), default=str))


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def brief(value: Any) -> str:
    """A value in a few words."""
    if isinstance(value, list | tuple):
        items = ", ".join(map(brief, value[:LIST_ITEMS_SHOWN]))
        return (
            f"[{items}]" if len(value) <= LIST_ITEMS_SHOWN and len(items) <= CELL_WIDTH else f"({len(value)}) [{items}…"
        )
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {brief(item)}" for key, item in value.items()) + "}"
    if isinstance(value, bytes):
        return repr(value) if len(value) <= 12 else f"({len(value):,} B) {value[:24]!r}…"
    if isinstance(value, float) and abs(value) < 3e38 and struct.unpack("f", struct.pack("f", value))[0] == value:
        import numpy as np

        return str(np.float32(value))
    return "null" if value is None else str(value)[: 4 * CELL_WIDTH]


def print_grid(rows: Iterable[Sequence[str]], widest: int | None = None) -> None:
    """Aligned columns. Cells are users' text, so they are escaped, and never taken for markup."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), widest or sys.maxsize) for column in zip(*cells, strict=True)]
    for row in cells:
        fitted = [
            set_cell_size(cell, width) if cell_len(cell) <= width else set_cell_size(cell, width - 1) + "…"
            for cell, width in zip(row, widths, strict=True)
        ]
        print("  ".join(fitted).rstrip())


def print_table(table: Any, as_json: bool = False) -> None:
    """An Arrow table or batch as JSON lines, as a grid, or, if it is too wide for that, a row at a time."""
    if as_json:
        for row in table.to_pylist():
            print_json(row)
        return
    names = table.schema.names
    columns = [[name, *map(brief, values.to_pylist())] for name, values in zip(names, table.columns, strict=True)]
    width = sum(min(max(map(cell_len, column)), CELL_WIDTH) + 2 for column in columns)
    screen = shutil.get_terminal_size((160, 24)).columns
    if width <= screen or not len(table):
        print_grid(zip(*columns, strict=True), CELL_WIDTH)
        return
    for row in range(len(table)):
        print(f"-- row {row} --")
        print_grid([(column[0], column[row + 1]) for column in columns], max(screen // 2, CELL_WIDTH))
