"""An SQLite database with one large table, written page by page, since inserting its rows would be most of a write.

SQLite itself makes the database with that table empty. Its leaves go after those pages, and then the levels above them.
"""

import sqlite3
import struct

import numpy as np

from tfr_arrow._core.arrays import allocate
from tfr_arrow._formats.mindrecord.patched_file import PatchedFile
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.mindrecord import sqlite_pages as kernels
from tfr_arrow._kernels.mindrecord.sqlite_pages import LOCK_PAGE, PAGE

# A child takes at most 2 + 4 + 8 bytes of the page above it.
MOST_CHILDREN = (PAGE - 12) // 14
PAGE_COUNT_AT = 28


def new_database() -> sqlite3.Connection:
    database = sqlite3.connect(":memory:", isolation_level=None)
    database.executescript(f"PRAGMA page_size = {PAGE}; PRAGMA auto_vacuum = NONE; PRAGMA encoding = 'UTF-8'")
    return database


class TableWriter:
    """`table` is in a `new_database`, and is empty. Its INTEGER PRIMARY KEY counts the rows from 0."""

    def __init__(self, file: PatchedFile, database: sqlite3.Connection, table: str) -> None:
        self._file = file
        (self._root,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table]).fetchone()
        empty = database.serialize()
        file.write_at(0, empty)
        self._pages = len(empty) // PAGE
        self._leaves: list[np.ndarray] = []
        self._first_leaf = b""
        self._rows = 0

    def add(self, columns: np.ndarray, values: np.ndarray, data: np.ndarray) -> None:
        """Add one or more rows. The arguments are those of `fill_leaves`."""
        rows = values.shape[1]
        text_slots = columns[columns[:, 0] == kernels.TEXT, 1]
        text = (values[text_slots + 1] - values[text_slots]).sum(axis=0)
        fixed = (len(columns) + 4) * (kernels.TYPE_BYTES + kernels.VALUE_BYTES)
        # Any two leaves in a row hold more than one page's worth, and so do a cell and its last page of overflow.
        pages = 3 * (int(text.sum()) + rows * fixed) // PAGE + 4
        out, leaves = np.zeros(pages * PAGE, np.uint8), np.empty((pages, 2), np.int64)
        scratch = allocate(int(text.max()) + 2 * fixed + PAD)
        count, pages = kernels.fill_leaves(out, leaves, scratch, self._pages + 1, self._rows, values, data, columns)
        self._file.write_at(self._pages * PAGE, out[: pages * PAGE])
        self._first_leaf = self._first_leaf or out[:PAGE].tobytes()
        self._leaves.append(leaves[:count].copy())
        self._pages += pages
        self._rows += rows

    def finish(self) -> None:
        if not self._leaves:
            return
        level, free_page = np.concatenate(self._leaves), 0
        while len(level) > MOST_CHILDREN:
            parts = np.array_split(level, -(-len(level) // MOST_CHILDREN))
            level = np.array([(self._append(_above(part)), part[-1, 1]) for part in parts], np.int64)
        if len(level) == 1:  # The only leaf has to be the root, and the page that it leaves goes on the free list.
            free_page = int(level[0, 0])
            self._put(free_page, bytes(PAGE))
        self._put(self._root, self._first_leaf if free_page else _above(level))
        self._file.write_at(PAGE_COUNT_AT, struct.pack(">3I", self._pages, free_page, free_page > 0))

    def _append(self, page: bytes) -> int:
        self._pages += 2 if self._pages + 1 == LOCK_PAGE else 1
        self._put(self._pages, page)
        return self._pages

    def _put(self, number: int, page: bytes) -> None:
        self._file.write_at((number - 1) * PAGE, page)


def _above(children: np.ndarray) -> bytes:
    page = allocate(PAGE)
    kernels.fill_interior(page, children)
    return page.tobytes()
