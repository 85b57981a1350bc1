"""The SQLite index beside a shard: where each row is, and a copy of its index fields. MindSpore needs it."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from tfr_arrow._formats.mindrecord.fields import FieldSpec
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
APPLICATION_ID = int.from_bytes(b"tfrA", "big")  # Marks an index whose strings are whole: MindSpore cuts them at a NUL.


def why_not_indexable(field: FieldSpec, others: Sequence[str]) -> str | None:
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
            quoted = field.replace('"', '""')
            columns += [f"INC_{number} INT", f'"{quoted}_0" {types[field][0]}']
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


def has_current_index(shard: Shard) -> bool:
    """Whether a shard has an index on local disk that bears its name and ends where it does."""
    file, header = index_of(shard.file), shard.header
    if file is None or isinstance(file.origin, Borrowed) or not isinstance(store := file.origin[0], LocalStore):
        return False
    address = Path(store.absolute(file.origin[1].path)).as_uri()
    with closing(sqlite3.connect(f"{address}?mode=ro&immutable=1", uri=True)) as db, suppress(sqlite3.DatabaseError):
        # A view in a table's place could run for ever.
        if {("INDEXES",), ("SHARD_NAME",)} <= set(db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")):
            last = db.execute(
                "SELECT ROW_ID, PAGE_ID_RAW, PAGE_OFFSET_RAW_END, PAGE_ID_BLOB, PAGE_OFFSET_BLOB_END"
                " FROM INDEXES ORDER BY ROW_ID DESC LIMIT 1"
            ).fetchall()
            ends = [(header.rows - 1, raw.page, raw.end, blob.page, blob.end) for *_, raw, blob in header.groups[-1:]]
            return last == ends and db.execute("SELECT NAME FROM SHARD_NAME").fetchall() == [(name_of(shard.file),)]
    return False
