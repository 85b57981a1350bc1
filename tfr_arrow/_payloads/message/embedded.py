"""The `messages` option: protobuf messages inside bytes values, plain or compressed with zlib."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tfr_arrow._core.arrays import array_of_numbers, bounds_of, enlarged, validity_of
from tfr_arrow._core.decoder import Columns, Located
from tfr_arrow._core.growth import GrowsTooLarge, limiting_growth
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._core.types import is_bytes
from tfr_arrow._kernels.jit import PAD
from tfr_arrow._kernels.wire import VARINT
from tfr_arrow._payloads.conform import conform
from tfr_arrow._payloads.embedded import Embedded, WithEmbedded
from tfr_arrow._payloads.inflating import InflatesTooFar, inflate_rows, zlib_rows
from tfr_arrow._payloads.message.decoder import MessageDecoder
from tfr_arrow._payloads.message.tables import WIRE_TYPES
from tfr_arrow._payloads.misfit import Misfit
from tfr_arrow._payloads.nested import bytes_parts
from tfr_arrow.errors import SchemaError

# See RFC 1950. Nearly every zlib stream begins with this byte, which is also the tag of an integer in field 15.
USUAL_ZLIB_START = 0x78


class OverTheLimit(Misfit):
    """The values together inflate to more than one record may."""


@dataclass(frozen=True, eq=False)
class EmbeddedMessage(Embedded):
    """The zlib values of one call may inflate to `most_bytes` in all."""

    decoder: MessageDecoder
    most_bytes: int

    @property
    def type(self) -> pa.DataType:
        return pa.struct(self.decoder.schema())

    def decoded(self, name: str, array: pa.Array) -> pa.Array:
        if not is_bytes(array.type) and not pa.types.is_null(array.type):
            raise SchemaError(f"`messages` names {name!r}, which holds {array.type}, not bytes")
        if array.null_count == len(array):
            return pa.nulls(len(array), self.type)
        # Inference takes a message for text if all its bytes happen to be so.
        offsets, content = bytes_parts(array if pa.types.is_string(array.type) else conform(array, pa.binary()))
        valid = validity_of(array)
        starts = offsets[:-1].astype(np.int64)
        batch = self.decoder.parser(None).all_of(*self._plain(content, starts, np.where(valid, offsets[1:], starts)))
        mask = array_of_numbers(~valid) if array.null_count else None
        return pa.StructArray.from_arrays(batch.columns, fields=list(batch.schema), mask=mask)

    def _plain(self, content: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, ...]:
        """A padded buffer in which nothing is compressed, and where each message starts and ends in it.

        A message may begin as zlib does, so a value counts as zlib only if it inflates and its checksum is right.
        """
        likely, most = zlib_rows(content, starts, ends), self.most_bytes
        try:
            inflated = inflate_rows(content, starts, ends, likely, most_each=most, most_in_all=most)
        except InflatesTooFar:
            limit = f"max_record_bytes={most}"
            raise OverTheLimit(f"has zlib data that inflates to more than the limit, {limit}; raise it") from None
        is_plain = ends > starts
        is_plain[inflated.rows] = False
        if not self._may_begin_as_zlib_does and (content[starts[likely[is_plain[likely]]]] == USUAL_ZLIB_START).any():
            raise Misfit("has damaged zlib data; on_error='skip' passes over such records")
        bounds = bounds_of(inflated.sizes)
        starts, ends = (starts + bounds[-1]) * is_plain, (ends + bounds[-1]) * is_plain
        starts[inflated.rows], ends[inflated.rows] = bounds[:-1], bounds[1:]
        used, plain = int(bounds[-1]), content if is_plain.any() else content[:0]
        data = enlarged(inflated.data, used, used + len(plain) + PAD)
        data[used : used + len(plain)] = plain
        return data[: used + len(plain) + PAD], starts, ends

    @cached_property
    def _may_begin_as_zlib_does(self) -> bool:
        types = self.decoder.unfolding.types
        return any(
            field.number << 3 == USUAL_ZLIB_START and WIRE_TYPES[field.kind] == VARINT
            for field in types.messages[types.root]
        )


@dataclass(frozen=True, eq=False)
class WithMessages(WithEmbedded):
    """With `skips`, a record whose message cannot be decoded is a problem to pass over, and not an error."""

    skips: bool = False

    def locate(self, rows: Rows, columns: Columns) -> Located:
        located = super().locate(rows, columns)
        if self.skips and (reasons := self._reasons_to_skip(located, columns)):
            places, kept = located.each_row, located.rows
            problems = [SchemaError(reason, *places.place(row)) for row, reason in reasons.items()]
            for row, problem in zip(reasons, problems, strict=True):
                problem.size = places.size(row) if isinstance(places, Records) else None
            bad = np.array(list(reasons)) if located.record_of_row is None else located.record_of_row[list(reasons)]
            located = super().locate(_without(rows, kept.take(bad)), columns)
            located.problems = sorted([*located.problems, *problems], key=lambda each: (each.path, each.offset))
        return located

    def _reasons_to_skip(self, located: Located, columns: Columns) -> dict[int, str]:
        """Why each row whose messages cannot be decoded is bad. They are found by halving."""
        names = tuple({path[0] for path in self.targets if columns is None or path[0] in columns})
        reasons: dict[int, str] = {}

        def search(field: pa.Field, array: pa.Array, first: int) -> None:
            try:
                with limiting_growth(len(array) > 1):
                    WithEmbedded._converted(self, field, array)
                return
            except (Misfit, GrowsTooLarge) as misfit:
                if len(array) == 1:
                    reasons[first] = f"feature {field.name!r} {misfit}"
                    return
            # This is outside the handler, where the exception would keep the failed attempt's buffers alive.
            search(field, array[: len(array) // 2], first)
            search(field, array[len(array) // 2 :], first + len(array) // 2)

        with suppress(SchemaError):  # Values of another kind than bytes are for `build` to refuse.
            batch = self.inner.learn(located.findings).build(located, names)
            for field, array in zip(batch.schema, batch.columns, strict=True):
                search(field, array, 0)
        return dict(sorted(reasons.items()))

    def _converted(self, field: pa.Field, array: pa.Array) -> pa.Array:
        """The limit on inflating is for each record, so rows that exceed it together are decoded in halves."""
        try:
            return super()._converted(field, array)
        except OverTheLimit:
            if len(array) == 1:
                raise
        halves = [self._converted(field, half) for half in (array[: len(array) // 2], array[len(array) // 2 :])]
        if halves[0].nbytes + halves[1].nbytes >= 2**31:
            raise Misfit("inflates, with the records just before it, to more than a batch can hold")
        return pa.concat_arrays(halves)


def _without(rows: Rows, unwanted: Rows) -> Rows:
    keys, unwanted_keys = ((each.file_numbers.astype(np.int64) << 32) + each.numbers for each in (rows, unwanted))
    return rows.take(np.flatnonzero(~np.isin(keys, unwanted_keys)))
