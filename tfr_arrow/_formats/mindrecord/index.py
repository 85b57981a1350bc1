"""The SQLite index beside a shard: where each row is, and a copy of its index fields. MindSpore needs it."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from tfr_arrow._formats.mindrecord.fields import MindField
from tfr_arrow._formats.mindrecord.header import Group, Header, Shard
from tfr_arrow._formats.mindrecord.patched_file import PatchedFile
from tfr_arrow._formats.mindrecord.scalars import ScalarTable
from tfr_arrow._formats.mindrecord.shard_sets import index_of, name_of
from tfr_arrow._formats.mindrecord.sqlite_table import TableWriter, new_database
from tfr_arrow._kernels.mindrecord.sqlite_pages import INTEGER, KEY, REAL, TEXT, ZERO
from tfr_arrow._storage.files import Borrowed
from tfr_arrow._storage.stores import LocalStore

PLACES = (
    *("PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END"),
    *("ROW_GROUP_ID", "PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END"),
)
SQL_TYPES = {"int": ("INTEGER", INTEGER), "float": ("REAL", REAL), "string": ("TEXT", TEXT)}
# The most that MindSpore is known to read.
MOST_INDEX_FIELDS = 150
APPLICATION_ID = int.from_bytes(b"tfrA", "big")


def column_of(name: str) -> str:
    """The quoted name of an index field's column."""
    return '"{}_0"'.format(name.replace('"', '""'))


def why_not_indexable(field: MindField, others: Sequence[str]) -> str | None:
    """MindSpore puts the names into SQL as they are."""
    if field.is_blob:
        return "only single numbers and strings can be"
    if not re.match(r"[A-Za-z_]", field.name) or field.name.lower() == "inc":
        return "MindSpore cannot use that name in SQL"
    if field.name.lower() in map(str.lower, others):
        return "SQL cannot tell its name from another index field's"
    return f"at most {MOST_INDEX_FIELDS} fields can be" if len(others) >= MOST_INDEX_FIELDS else None


def places_of(group: Group, raw_bounds: np.ndarray, blob_bounds: np.ndarray) -> np.ndarray:
    """The PLACES of some rows of a group, from their records' bounds in their pages."""
    raw = group.raw.page, raw_bounds[:-1], raw_bounds[1:]
    return np.stack(np.broadcast_arrays(*raw, group.id, group.blob.page, blob_bounds[:-1], blob_bounds[1:]))


class IndexWriter:
    """MindSpore's key is ROW_ID and some columns that are always 0. ROW_ID alone needs no second B-tree."""

    def __init__(self, file: PatchedFile, name: str, header: Header) -> None:
        types = {field.name: SQL_TYPES[field.type.rstrip("2346")] for field in header.fields if not field.is_blob}
        self._kinds = {field: types[field][1] for field in header.index_fields}
        columns = ["ROW_ID INTEGER NOT NULL PRIMARY KEY", *(f"{place} INT NOT NULL" for place in PLACES)]
        for number, field in enumerate(self._kinds):
            columns += [f"INC_{number} INT", f"{column_of(field)} {types[field][0]}"]
        with closing(new_database()) as database:
            database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            database.execute("CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL)")
            database.execute("INSERT INTO SHARD_NAME VALUES (?)", [name])
            database.execute(f"CREATE TABLE INDEXES({', '.join(columns)})")
            self._table = TableWriter(file, database, "INDEXES")

    def add(self, places: np.ndarray, scalars: ScalarTable) -> None:
        columns = [(KEY, 0), *((INTEGER, slot) for slot in range(len(PLACES)))]
        values = list(places)
        for field, kind in self._kinds.items():
            columns += [(ZERO, 0), (kind, len(values))]
            values += list(scalars.values[scalars.slots[field] :][: 2 if kind == TEXT else 1])
        self._table.add(np.array(columns, np.int64), np.stack(values), scalars.data)

    def finish(self) -> None:
        self._table.finish()


@contextmanager
def current_index(shard: Shard, *, named: bool = False) -> Iterator[sqlite3.Connection | None]:
    """A shard's index, if it is on local disk and ends where the shard does. With `named` it must have its name too."""
    file = index_of(shard.file)
    if file is None or isinstance(file.origin, Borrowed) or not isinstance(store := file.origin[0], LocalStore):
        yield None
        return
    address = Path(store.absolute(file.origin[1].path)).as_uri()
    with closing(sqlite3.connect(f"{address}?mode=ro&immutable=1", uri=True)) as database:
        try:
            is_current = _is_current(database, shard, named)
        except sqlite3.DatabaseError:
            is_current = False
        yield database if is_current else None


def has_whole_strings(database: sqlite3.Connection) -> bool:
    """Only an index that we wrote does. MindSpore cuts each string at its first NUL, and leaves no sign."""
    return database.execute("PRAGMA application_id").fetchall() == [(APPLICATION_ID,)]


def _is_current(database: sqlite3.Connection, shard: Shard, named: bool) -> bool:
    # A view in a table's place could run for ever.
    tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    if not {("INDEXES",), ("SHARD_NAME",)}.issubset(tables):
        return False
    last = database.execute(
        "SELECT ROW_ID, PAGE_ID_RAW, PAGE_OFFSET_RAW_END, PAGE_ID_BLOB, PAGE_OFFSET_BLOB_END"
        " FROM INDEXES ORDER BY ROW_ID DESC LIMIT 1"
    ).fetchall()
    header = shard.header
    expected = [(header.rows - 1, raw.page, raw.end, blob.page, blob.end) for *_, raw, blob in header.groups[-1:]]
    names = database.execute("SELECT NAME FROM SHARD_NAME").fetchall()
    return last == expected and (not named or names == [(name_of(shard.file),)])
