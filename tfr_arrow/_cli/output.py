"""Print values as JSON, and as text that is safe on a terminal, or save them in a file.

pyarrow is imported only when there is something to print, so that help comes at once.
"""

import json
import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich.cells import cell_len

from tfr_arrow._core.wording import counted
from tfr_arrow._inspect.grids import GAP, clipped, grid, screen_width
from tfr_arrow._storage.locating import store_for
from tfr_arrow.errors import printable

CELL_WIDTH = 40
NARROWEST_CELL_WIDTH = 20
ROWS_CONVERTED_AT_ONCE = 256
IN_ASCII = str.maketrans("█▉▊▋▌▍▎▏▁▂▃▄▅▆▇…", "#####|||_.-=+*#~")


def saver(flag: str, dest: str, overwrite: bool) -> Callable[[bytes], None]:
    """A function that writes the file whole. A destination that cannot be used is an error now, before the work."""
    from tfr_arrow._storage.outputs import OutputSet

    store, path = store_for(dest)
    folder, name = posixpath.split(path)
    if not name:
        raise ValueError(f"{flag} must name a file, not the folder {store.shown(path)!r}")

    def locked() -> OutputSet:
        return OutputSet(store, folder, name, re.escape(name), overwrite=overwrite)

    def save(content: bytes) -> None:
        with locked() as outputs:
            temporary = outputs.temporary()
            with store.create(temporary) as file:
                file.write(content)
            [shown] = outputs.publish({name: temporary})
        print(printable(f"wrote {counted(len(content), 'byte')} to {shown}"), file=sys.stderr)

    with locked():  # The lock is not kept, since its file may lie in the folder that is about to be read.
        return save


def print_text(text: str) -> None:
    """What the output's encoding lacks is escaped."""
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.translate(IN_ASCII)
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def json_line(value: Any) -> str:
    from tfr_arrow._inspect.display import jsonable

    return json.dumps(jsonable(value))


def print_json(value: Any) -> None:
    print(json_line(value), flush=True)


def print_grid(rows: Iterable[Sequence[str]]) -> None:
    if lines := grid(rows):
        print_text("\n".join(lines))


def print_table(table: Any, as_json: bool) -> None:
    """An Arrow table or batch as JSON lines, as a grid, or, if it is too wide for that, a row at a time."""
    import pyarrow as pa

    from tfr_arrow._inspect.display import brief

    if as_json:
        _print_json_lines(table)
        return
    names = [name or '""' for name in table.schema.names]
    screen = screen_width()
    numbers = [
        number
        for number, kind in enumerate(table.schema.types)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    ]
    roomy = max(screen // max(len(names), 1) - len(GAP), CELL_WIDTH)
    for width in (roomy, NARROWEST_CELL_WIDTH) if len(names) <= screen // len(GAP) else ():
        # Only nested values, text and bytes are shortened, so that no number or time ever is.
        rows = zip(*([brief(value, width - 10) for value in column] for column in table.columns), strict=True)
        lines = grid([names, *rows], right=numbers)
        if all(cell_len(line) <= screen for line in lines):
            print_text("\n".join(lines))
            return
    if not len(table):
        print_grid([name] for name in names)
    room = max(screen - max(map(cell_len, names)) - len(GAP), CELL_WIDTH)
    for row in range(len(table)):
        cells = [clipped(brief(column[row], room - 12), room) for column in table.columns]
        print_text("\n" * bool(row) + f"row {row}")
        print_grid(zip(names, cells, strict=True))


def _print_json_lines(table: Any) -> None:
    from tfr_arrow._inspect.display import plain_values

    names = table.schema.names
    for start in range(0, len(table), ROWS_CONVERTED_AT_ONCE):
        part = table.slice(start, min(ROWS_CONVERTED_AT_ONCE, len(table) - start))
        columns = [plain_values(column) for column in part.columns]
        rows = ({name: column[row] for name, column in zip(names, columns, strict=True)} for row in range(len(part)))
        print("\n".join(map(json_line, rows)), flush=True)
