"""Work out, for a message type, its Arrow schema and the tables that steer the kernels."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.message import tables as t
from tfr_arrow._kernels.wire import DELIMITED, FIXED32, FIXED64, GROUP_START, VARINT
from tfr_arrow._payloads.message.descriptors import Field, Types

# Arrow refuses to pass on types that are nested more than 64 deep, and Parquet takes two levels for a list.
DEEPEST_TYPE = 40
# Tags below this index a table. Larger ones are searched for.
DIRECT_TAGS = 8 * 512
SCALARS = {
    "double": (FIXED64, t.BITS64, pa.float64()),
    "float": (FIXED32, t.BITS32, pa.float32()),
    "int32": (VARINT, t.BITS32, pa.int32()),
    "int64": (VARINT, t.BITS64, pa.int64()),
    "uint32": (VARINT, t.BITS32, pa.uint32()),
    "uint64": (VARINT, t.BITS64, pa.uint64()),
    "sint32": (VARINT, t.ZIGZAG32, pa.int32()),
    "sint64": (VARINT, t.ZIGZAG64, pa.int64()),
    "fixed32": (FIXED32, t.BITS32, pa.uint32()),
    "fixed64": (FIXED64, t.BITS64, pa.uint64()),
    "sfixed32": (FIXED32, t.BITS32, pa.int32()),
    "sfixed64": (FIXED64, t.BITS64, pa.int64()),
    "bool": (VARINT, t.BOOL, pa.bool_()),
    "enum": (VARINT, t.ENUM, pa.string()),
    "string": (DELIMITED, t.SPAN, pa.string()),
    "bytes": (DELIMITED, t.SPAN, pa.binary()),
}
WIRE_TYPES = {kind: wire for kind, (wire, _, _) in SCALARS.items()}
WIRE_TYPES |= {"message": DELIMITED, "map": DELIMITED, "group": GROUP_START}
PACKED_WIDTHS = {VARINT: 0, FIXED32: 4, FIXED64: 8}
Item = dict[str, int]


class TooManyFields(Exception):
    """The type unfolds to more than `max_columns`."""


class Unfolding(NamedTuple):
    """A path of fields may come back to a type `recursions` times. Without `text`, strings and enums are as stored."""

    types: Types
    recursions: int = 0
    text: bool = True
    max_columns: int = 20_000


class Context(NamedTuple):
    """Where a message's fields go: their group, their dotted path, the types above them and their depth in Arrow."""

    group: int
    path: str
    above: tuple[str, ...]
    depth: int


class Tables:
    """The fields at the dotted paths in `omitted` are skipped. _kernels/message/tables.py explains the tables."""

    def __init__(self, unfolding: Unfolding, omitted: Collection[str] = ()) -> None:
        builder = _Builder(unfolding, omitted)
        self.schema = pa.schema(builder.fields(builder.tables[0], Context(0, "", (unfolding.types.root,), 0)))
        builder.add_checks()
        self.action_names, self.maps = builder.action_names, builder.maps
        self.lookup, self.far_tags, self.root_tags = builder.link()
        self.actions, self.columns = _array(builder.actions, t.ACTION), _array(builder.columns, t.COLUMN)
        self.widths = np.maximum(np.array(builder.widths, np.int64), 1)
        self.by_group = np.argsort(self.columns["group"], kind="stable")
        self.group_bounds = np.searchsorted(self.columns["group"][self.by_group], np.arange(len(self.widths) + 1))
        self.enums = np.array(builder.enum_numbers, np.int64)
        self.name_starts = np.cumsum([0, *map(len, builder.enum_names)])
        self.names = np.frombuffer(b"".join([*builder.enum_names, bytes(PAD)]), np.uint8)


def _array(items: list[Item], dtype: np.dtype) -> np.ndarray:
    return np.array([tuple(item.get(name, 0) for name in dtype.names or ()) for item in items], dtype)


def _shortcut(tag: int, action: Item) -> int:
    if action["flags"] & ~(t.CHECK_TEXT | t.SIZED) != t.MARK | t.STORE:
        return 0
    form = {VARINT: t.PLAIN_VARINT, DELIMITED: t.PLAIN_SPAN}.get(tag & 7, t.PLAIN_FIXED)
    return form | action["cell"] - action["present"] << 3 | action["cell"] << 4


class _Builder:
    def __init__(self, unfolding: Unfolding, omitted: Collection[str]) -> None:
        self.unfolding, self.omitted, self.types = unfolding, omitted, unfolding.types
        self.columns: list[Item] = []
        self.widths = [0]
        # Action 0 is for unknown fields. It leads to table 1, which knows no tags.
        self.actions: list[Item] = [{"table": 1}]
        self.action_names = [""]
        self.tables: list[dict[int, int]] = [{}, {}]
        self.check_tables: dict[str, int] = {}
        self.maps: list[tuple[int, int, int]] = []
        self.entry_types = {
            field.type_name for fields in self.types.messages.values() for field in fields if field.kind == "map"
        }
        self.leaves = 0
        self.enum_numbers: list[int] = []
        self.enum_names: list[bytes] = []
        self.enum_ranges: dict[str, Item] = {}
        for name, enum in self.types.enums.items():
            first = len(self.enum_numbers)
            self.enum_numbers += sorted(enum.names)
            self.enum_names += [enum.names[number].encode() for number in sorted(enum.names)]
            self.enum_ranges[name] = {"enum_first": first, "enum_stop": len(self.enum_numbers)}

    def fields(self, tags: dict[int, int], context: Context, is_entry: bool = False) -> list[pa.Field]:
        """Add the columns and actions of the message type that `context` ends in."""
        fields = self.types.messages[context.above[-1]]
        cases = {name: self._cell(context.group, 4) for name in dict.fromkeys(item.oneof for item in fields) if name}
        arrow_fields = []
        for field in fields:
            action = self._checks(field)
            if is_entry:  # A missing key or value takes its default. An unknown enum value drops the entry.
                field = field._replace(optional=False)
                action["flags"] &= ~t.CLOSED_ENUM
            if context.path + field.name in self.omitted:
                action["flags"] &= t.CLOSED_ENUM
            else:
                add = self._repeated if field.repeated else self._value
                arrow_fields.append(pa.field(field.name, add(field, action, context)))
            if field.oneof:
                action |= {"flags": action["flags"] | t.ONEOF, "case": cases[field.oneof]}
            if action["flags"]:
                self._add_action(tags, field, action, context.path + field.name)
        return arrow_fields

    def add_checks(self) -> None:
        """Fill the tables of the types that stay bytes, whose actions check everything and store nothing."""
        done: set[str] = set()
        while pending := [name for name in self.check_tables if name not in done]:
            for name in pending:
                done.add(name)
                for field in self.types.messages[name]:
                    action = self._checks(field)
                    if field.kind not in SCALARS:
                        action |= {"flags": t.ENTER, "table": self._check_table(field.type_name)}
                    self._add_action(self.tables[self.check_tables[name]], field, action, f"{name}.{field.name}")

    def link(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Join the tables into one lookup array, and point the actions into it."""
        sizes = [max((tag for tag in tags if tag < DIRECT_TAGS), default=0) + 1 for tags in self.tables]
        starts = np.cumsum([0, *sizes]).tolist()
        lookup, far = np.zeros((starts.pop(), 2), np.uint32), {}
        for start, tags in zip(starts, self.tables, strict=True):
            for tag, action_number in tags.items():
                if tag < DIRECT_TAGS:
                    lookup[start + tag] = _shortcut(tag, self.actions[action_number]), action_number
                else:
                    far[start << 32 | tag] = action_number
        for action in self.actions:
            action["table"], action["tags"] = starts[action["table"]], sizes[action["table"]]
        far_actions = np.array([(0, far[key]) for key in sorted(far)], np.uint32).reshape(-1, 2)
        return np.concatenate([lookup, far_actions]).ravel().view(np.uint8), np.array(sorted(far), np.int64), sizes[0]

    def _checks(self, field: Field) -> Item:
        action = {"flags": 0, "column": t.NONE, "table": 1}
        if field.kind == "string" and self.unfolding.text:
            action["flags"] = t.CHECK_TEXT
        if field.kind == "enum" and self.types.enums[field.type_name].closed:
            action |= {"flags": t.CLOSED_ENUM, **self.enum_ranges[field.type_name]}
        return action

    def _add_action(self, tags: dict[int, int], field: Field, action: Item, name: str) -> None:
        wire = WIRE_TYPES[field.kind]
        forms = {wire: action}
        if field.repeated and wire in PACKED_WIDTHS:
            forms[DELIMITED] = action | {"flags": action["flags"] | t.PACKED, "width": PACKED_WIDTHS[wire]}
        for wire, form in forms.items():
            tags[field.number << 3 | wire] = len(self.actions)
            self.actions.append(form)
            self.action_names.append(name)

    def _cell(self, group: int, size: int) -> int:
        self.widths[group] += size
        return self.widths[group] - size

    def _group(self, width: int = 0) -> int:
        self.widths.append(width)
        return len(self.widths) - 1

    def _table(self) -> int:
        self.tables.append({})
        return len(self.tables) - 1

    def _check_table(self, type_name: str) -> int:
        if type_name not in self.check_tables:
            self.check_tables[type_name] = self._table()
        return self.check_tables[type_name]

    def _column(self, group: int, **items: int) -> Item:
        defaults = {"group": group, "child_group": t.NONE, "present": t.NONE, "first_cell": self.widths[group]}
        self.columns.append(defaults | items)
        return self.columns[-1]

    def _repeated(self, field: Field, action: Item, context: Context) -> pa.DataType:
        number, group = len(self.columns), self._group()
        column = self._column(context.group, kind=t.LIST, child_group=group)
        column["cell"] = self._cell(context.group, 4)
        action |= {"flags": action["flags"] | t.APPEND, "group": group, "count": column["cell"]}
        item = self._value(field, action, context._replace(group=group, depth=context.depth + 2))
        if field.kind != "map":
            return pa.list_(item)
        value = self.types.messages[field.type_name][1]
        checks = self._checks(value)
        self.maps.append((number, checks.get("enum_first", 0), checks.get("enum_stop", 0)))
        return pa.map_(item.field(0).type, item.field(1).type)

    def _value(self, field: Field, action: Item, context: Context) -> pa.DataType:
        """Add the column of a singular field, or of a repeated field's items."""
        action["column"], group = len(self.columns), context.group
        column = self._column(group)
        if field.optional:
            action["present"] = column["present"] = self._cell(group, 1)
            action["flags"] |= t.MARK
        if field.kind in SCALARS:
            arrow_type = self._scalar(field, action, column)
        elif field.kind != "map" and self._stays_bytes(field, context):
            column |= {"kind": t.JOINED, "child_group": self._group(1), "cell": self._cell(group, 4)}
            action |= {"flags": action["flags"] | t.ENTER | t.JOIN, "table": self._check_table(field.type_name)}
            action |= {"cell": column["cell"], "joined": column["child_group"]}
            arrow_type = pa.binary()
        else:
            column["kind"] = t.STRUCT
            action |= {"flags": action["flags"] | t.ENTER, "table": self._table()}
            if field.kind == "map":  # An entry keeps its span, in case it has to be left out.
                action["cell"] = column["cell"] = self._cell(group, 8)
                action["flags"] |= t.MAP_ENTRY | t.STORE
            inner = Context(group, f"{context.path}{field.name}.", (*context.above, field.type_name), context.depth + 1)
            arrow_type = pa.struct(self.fields(self.tables[action["table"]], inner, field.kind == "map"))
        column |= {"cell_stop": self.widths[group], "stop": len(self.columns)}
        self.leaves += column["kind"] != t.STRUCT
        if self.leaves > self.unfolding.max_columns:
            raise TooManyFields
        return arrow_type

    def _scalar(self, field: Field, action: Item, column: Item) -> pa.DataType:
        as_stored = {} if self.unfolding.text else {"string": "bytes", "enum": "int32"}
        wire, column["kind"], arrow_type = SCALARS[as_stored.get(field.kind, field.kind)]
        # Every store is of 8 bytes, but repeated 32-bit values lie as they do in a packed run.
        action["cell"] = column["cell"] = self._cell(column["group"], 4 if field.repeated and wire == FIXED32 else 8)
        # With no flag of its own, a field is marked in its cell, where the value then overwrites the mark.
        action.setdefault("present", action["cell"])
        action["flags"] |= t.MARK | t.STORE | (t.SIZED if column["kind"] == t.SPAN else 0)
        if column["kind"] == t.ENUM:
            column |= self.enum_ranges[field.type_name]
        return arrow_type

    def _stays_bytes(self, field: Field, context: Context) -> bool:
        """Parquet and DuckDB have no struct without fields, so a type that has none stays bytes too."""
        path = [name for name in (*context.above, field.type_name) if name not in self.entry_types]
        recursions = len(path) - len(set(path))
        too_deep = recursions > self.unfolding.recursions or context.depth >= DEEPEST_TYPE
        return field.stays_bytes or too_deep or not self.types.messages[field.type_name]
