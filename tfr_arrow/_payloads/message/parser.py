"""Run the message kernels: from spans of bytes to a batch with a row for each good message."""

import secrets
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import BatchBlock, allocate, batch_of
from tfr_arrow._core.records import Records
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.message.fill import fill_columns, place_columns
from tfr_arrow._kernels.message.maps import mark_replaced_entries
from tfr_arrow._kernels.message.parse import parse_messages
from tfr_arrow._kernels.message.tables import ENUM, FRAME, GROUP, NOT_UTF8, PLACEMENT, TOO_DEEP
from tfr_arrow._payloads.message.tables import Tables, Unfolding
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow._payloads.nested import bytes_parts
from tfr_arrow.errors import DecodeError, SchemaError, TFRecordError

# Every instance takes a cell for each field of its type, so a few bytes of empty messages can stand for a great many.
MOST_CELL_BYTES, MOST_CELL_BYTES_A_BYTE = 1 << 30, 64
TOO_LARGE = "the messages from here on unfold to far more cells than they have bytes; read fewer `columns`"
NOTHING = np.zeros(0, np.uint8)


class Scratch(NamedTuple):
    arena: np.ndarray
    groups: np.ndarray
    placements: np.ndarray
    faults: np.ndarray


class MessageParser:
    """Threads may share one. The fields at the dotted paths in `omitted` are skipped, and their insides not checked."""

    def __init__(self, unfolding: Unfolding, max_depth: int, omitted: Collection[str] = ()) -> None:
        self.tables = Tables(unfolding, omitted)
        self.schema = self.tables.schema
        self.type_name, self.max_depth = unfolding.types.root, max_depth
        # Each group's scratch bytes per byte of the last input, as a guess for the next.
        self._usage = np.zeros(len(self.tables.widths))

    def records(self, records: Records) -> tuple[pa.RecordBatch, Records, list[TFRecordError]]:
        """The batch, the records that are in it, and an error for each other one."""
        try:
            batch, faults = self._parse(records.data, records.starts, records.ends)
        except SchemaError as error:
            raise SchemaError(error.reason, *records.place(0)) from None
        problems: list[TFRecordError] = [
            DecodeError(self._reason(fault), *records.place(row), records.size(row)) for row, fault in faults.items()
        ]
        return batch, records.take(np.delete(np.arange(len(records)), list(faults))) if faults else records, problems

    def all_of(self, data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.RecordBatch:
        """A row for each message, or a `Misfit` if any is bad. `data` ends with PAD spare bytes."""
        try:
            batch, faults = self._parse(data, starts, ends)
        except SchemaError:
            raise Misfit("unfolds to far more cells than it has bytes; leave it out of `messages`") from None
        for fault in faults.values():
            raise Misfit(f"cannot be decoded: {self._reason(fault, 'a value')}")
        return batch

    def values(self, serialised: pa.Array) -> pa.RecordBatch:
        """A row for each value of a binary array. One that is null or malformed reads as an empty message."""
        offsets, content = bytes_parts(serialised)
        data = allocate(len(content) + PAD)
        data[: len(content)] = content
        starts, ends = offsets[:-1].astype(np.int64), offsets[1:].astype(np.int64)
        batch, faults = self._parse(data, starts, ends)
        if not faults:
            return batch
        ends[list(faults)] = starts[list(faults)]
        return self._parse(data, starts, ends)[0]

    def _parse(self, data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[pa.RecordBatch, dict[int, int]]:
        """Return the good messages, and the fault of each other. `data` ends with PAD spare bytes."""
        scratch = self._walk(data, starts, ends, NOTHING)
        bad = np.flatnonzero(scratch.faults)
        faults = dict(zip(bad.tolist(), scratch.faults[bad].tolist(), strict=True))
        if len(replaced := self._replaced_entries(data, scratch)):
            scratch = self._walk(data, np.delete(starts, bad), np.delete(ends, bad), replaced)
        return self._batch(data, scratch, len(starts) - len(bad)), faults

    def _walk(self, data: np.ndarray, starts: np.ndarray, ends: np.ndarray, replaced: np.ndarray) -> Scratch:
        tables = self.tables
        size = int(ends.sum() - starts.sum()) + 1
        most = MOST_CELL_BYTES + MOST_CELL_BYTES_A_BYTE * size
        # A long input gets room for only its start, unless the guess is modest, as it is for packed numbers.
        guessed = size if self._usage.sum() <= 2 else min(size, 2 * CHUNK_BYTES)
        rooms = (self._usage * (1.1 * guessed)).astype(np.int64)
        rooms *= rooms.sum() < most // 4  # A guess from other messages must not get these refused.
        rooms[0] = len(starts) * tables.widths[0]
        bounds = np.cumsum(np.append(0, rooms + PAD))
        frames = allocate(min(self.max_depth, size), FRAME)
        spare = size + 512 * len(rooms)
        while bounds[-1] + spare <= most:
            arena = allocate(int(bounds[-1]) + spare)
            groups = np.zeros(len(bounds), GROUP)
            groups["start"] = groups["next"] = bounds
            groups["width"][:-1], groups["stop"][:-1], groups["stop"][-1] = tables.widths, bounds[1:] - PAD, len(arena)
            scratch = Scratch(arena, groups, np.zeros(len(tables.columns), PLACEMENT), np.zeros(len(starts), np.int64))
            if parse_messages(
                data, starts, ends, replaced, tables.lookup, tables.root_tags, tables.far_tags, tables.actions,
                tables.columns, tables.enums, arena, groups, scratch.placements, frames, scratch.faults,
            ) >= 0:  # fmt: skip
                self._usage = np.minimum((groups["next"] - groups["start"])[:-1] / size, 16)
                return scratch
            spare *= 4
        raise SchemaError(TOO_LARGE)

    def _replaced_entries(self, data: np.ndarray, scratch: Scratch) -> np.ndarray:
        tables, groups = self.tables, scratch.groups
        if not tables.maps:
            return NOTHING
        replaced, marked = np.zeros(len(data) // 8 + 1, np.uint8), 0
        for column, *closed_range in tables.maps:
            entries = groups[tables.columns[column]["child_group"]]
            if count := int(entries["next"] - entries["start"]) // int(entries["width"]):
                marked += mark_replaced_entries(
                    replaced, data, scratch.arena, groups, tables.columns, column, tables.enums, closed_range[0],
                    closed_range[1], allocate(4 * count, np.int64), secrets.randbits(63) | 1,
                )  # fmt: skip
        return replaced if marked else NOTHING

    def _batch(self, data: np.ndarray, scratch: Scratch, rows: int) -> pa.RecordBatch:
        tables, (arena, groups, placements, _) = self.tables, scratch
        if not len(tables.columns):
            return batch_of([], self.schema, rows)
        nodes, buffers = np.empty((len(placements), 2), np.int64), np.empty((3 * len(placements), 2), np.int64)
        count, size = place_columns(
            arena, groups, tables.columns, tables.enums, tables.name_starts, placements, nodes, buffers
        )
        if size >= 2**31 and (placements["size"][tables.columns["kind"] == ENUM] >= 2**31).any():
            raise SchemaError(TOO_LARGE)
        block = BatchBlock(rows, nodes, buffers[:count], size)
        fill_columns(
            block.body, data, arena, groups, tables.columns, placements, tables.by_group, tables.group_bounds,
            tables.enums, tables.name_starts, tables.names,
        )  # fmt: skip
        return block.finish(self.schema)

    def _reason(self, fault: int, subject: str = "the record") -> str:
        cause, name = fault & 255, self.tables.action_names[fault >> 8]
        if cause == TOO_DEEP:
            return f"the message is nested deeper than the limit, max_depth={self.max_depth}"
        if cause == NOT_UTF8:
            return f"field {name!r} of {self.type_name} is not UTF-8; scalars=False reads strings as bytes"
        where = f"field {name!r}" if name else "a field"
        return f"{subject} is not a valid {self.type_name}: {where} is cut short or malformed"
