"""Read CSV. Arrow splits the fields, and a column becomes numbers or bools only if that keeps all of its values."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tfr_arrow._core.arrays import batch_of
from tfr_arrow._core.formats import Format, Source
from tfr_arrow._core.options import ReadOptions
from tfr_arrow._formats.text.blocks import LINE_BREAK, Block, Parsed, Parser, TextContainer
from tfr_arrow._formats.text.csv_header import NAME_THEM, NO_QUOTING, Header, header_of
from tfr_arrow._formats.text.decoder import TextDecoder, parsed_type, text_source
from tfr_arrow._kernels.delimited import (
    BARE_EXPONENT,
    EMPTY,
    FRACTION,
    INTEGER,
    LONG_INTEGER,
    NEGATIVE,
    TEXT,
    WORD,
    last_row_end,
    spellings,
)
from tfr_arrow._storage.listing import Listing
from tfr_arrow.errors import CorruptRecordError, DecodeError, TFRecordError

# These add to the kernel's flags. An UNSIGNED integer is too large for int64.
BOOL, UNSIGNED, NOT_FINITE = 256, 512, 1024
WORDS = dict.fromkeys(["true", "True", "TRUE", "false", "False", "FALSE"], BOOL) | dict.fromkeys(
    ["nan", "NaN", "inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity"], NOT_FINITE
)


def open_csv(format: Format, listing: Listing, options: ReadOptions) -> Source:
    for name, value in (("separator", options.separator), ("quote_char", options.quote_char or None)):
        if value is not None and (len(value.encode()) != 1 or value in "\0\r\n"):
            raise ValueError(f"{name} must be one ASCII character, not {value!r}")
    if options.decimal_point not in (None, ".", ","):
        raise ValueError(f"decimal_point must be '.' or ',', not {options.decimal_point!r}")
    decoder = _DecimalCommaDecoder if options.decimal_point == "," else _CsvDecoder
    return text_source(format, listing, _CsvContainer(options), decoder)


class _CsvContainer(TextContainer):
    def parser(self, head: Block, *, is_whole: bool) -> Parser:
        parser = _CsvParser(header_of(head, self.options, is_whole=is_whole), self.options.quote_char)
        # Python's reader, which found the header, accepts quotes that do not pair up. This call raises for those.
        parser.last_row_end(head._replace(text=head.text[: parser.header_bytes] + b"\n"), is_last=True)
        return parser


@dataclass
class _CsvParser(Parser):
    header: Header
    quote: str

    def __post_init__(self) -> None:
        self.header_bytes = self.header.size

    def last_row_end(self, block: Block, *, is_last: bool) -> int:
        """This checks the quotes too. Arrow would drop a stray one, and read all after an open one as one value."""
        text = block.text
        if not self.quote or self.quote.encode() not in text:
            return max(text.rfind(b"\n"), text.rfind(b"\r"), 0)
        end = last_row_end(np.frombuffer(text, np.uint8), ord(self.header.separator), ord(self.quote))
        if end < 0:
            reason = f"line {block.line_at(-end):,} has text after a closing quote, or a quote before it is not closed"
            raise CorruptRecordError(f"{reason}; {NO_QUOTING}")
        if is_last and end < len(text) - 1:
            raise CorruptRecordError(f"a quote in line {block.line_at(end + 1):,} is never closed; {NO_QUOTING}")
        return end

    def parse(self, block: Block) -> Parsed:
        separator, names, _ = self.header
        if not names:
            return Parsed(pa.record_batch([]))
        uneven = []

        def note(row: csv.InvalidRow) -> str:
            if row.text.replace(separator, "").strip():
                uneven.append(row)
            return "skip"

        numbers = list(map(str, range(len(names))))
        # Arrow refuses empty text, and would drop a byte order mark that is part of the first value.
        text = block.text if block.text.startswith((b"\n", b"\r")) else b"\n" + block.text
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(column_names=numbers, use_threads=False, block_size=len(text) + 1),
            csv.ParseOptions(
                delimiter=separator, quote_char=self.quote or False, newlines_in_values=True, invalid_row_handler=note
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(numbers, pa.string()), check_utf8=False,
                null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False,
            ),
        )  # fmt: skip
        if all(column.null_count for column in table.columns):  # Spreadsheets save an empty row as only separators.
            table = table.filter(reduce(pc.or_, map(pc.is_valid, table.columns)))
        columns = {}
        for index, (name, column) in enumerate(zip(names, table.columns, strict=True)):
            if name or not index:
                columns[name] = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            elif pc.max(pc.binary_length(column)).as_py():
                reason = f"column {index + 1} has values but no name; skip the header with skip_rows= and {NAME_THEM}"
                raise TFRecordError(reason, block.path)
        batch = batch_of(list(columns.values()), pa.schema(dict.fromkeys(columns, pa.string())), len(table))
        return Parsed(batch, _problems(block, uneven))


def _problems(block: Block, uneven: list[csv.InvalidRow]) -> list[DecodeError]:
    """An error for each row with the wrong number of fields. Arrow gives no line number, so the text is searched."""
    problems, position, line = [], 0, block.line
    text = b"\n%b\n" % LINE_BREAK.sub(b"\n", block.text) if uneven else b""
    for row in uneven:
        found = max(text.find(b"\n%b\n" % LINE_BREAK.sub(b"\n", row.text.encode()), position), position)
        line, position = line + text.count(b"\n", max(position - 1, 0), found), found + 1
        reason = f"line {line:,} has {row.actual_columns} fields, not {row.expected_columns}: {row.text[:80]!r}"
        problems.append(DecodeError(f"{reason}; mend it, or pass over it with on_error='skip'", block.path))
    return problems


class _CsvDecoder(TextDecoder):
    """It describes a column by the flags of all its values, from `_kernels/delimited.py`."""

    def held_in(self, array: pa.Array) -> int:
        if array.null_count == len(array):
            return 0
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, np.int32)[array.offset : array.offset + len(array) + 1]
        flags = spellings(np.frombuffer(data or b"", np.uint8), bounds)
        if flags & WORD and not flags & TEXT:
            for word in array.filter(pc.invert(pc.match_substring_regex(array, r"^(-?[0-9.]|$)"))).unique().to_pylist():
                flags |= WORDS.get(word, TEXT)
        if flags & LONG_INTEGER and _type_of(flags) != pa.string():
            flags |= _size_of_integers(array.filter(pc.binary_length(array).cast(pa.bool_())), flags)
        return TEXT if flags & TEXT else flags

    def joined(self, first: int, later: int) -> int:
        return TEXT if (first | later) & TEXT else first | later

    def type_of(self, held: int, declared: pa.DataType | None) -> pa.DataType:
        return parsed_type(declared) or _type_of(held)


class _DecimalCommaDecoder(_CsvDecoder):
    def held_in(self, array: pa.Array) -> int:
        return super().held_in(_with_decimal_points(array))

    def converted(self, array: pa.Array, target: pa.DataType) -> pa.Array:
        has_fractions = pa.types.is_floating(target) or pa.types.is_decimal(target)
        return super().converted(_with_decimal_points(array) if has_fractions else array, target)


def _with_decimal_points(array: pa.Array) -> pa.Array:
    """A point that was there before may group thousands, so it becomes a space, which no number has."""
    if array.null_count == len(array):
        return array
    return pc.replace_substring(pc.replace_substring(array, ".", " "), ",", ".")


def _size_of_integers(text: pa.Array, flags: int) -> int:
    """The flag to add for integers that may not fit int64. A cast that fails is slow, so only one is tried."""
    try:
        largest = pc.max(text.cast(pa.int64() if flags & NEGATIVE else pa.uint64())).as_py()
    except pa.ArrowInvalid:
        return TEXT
    return UNSIGNED if largest >= 2**63 else 0


def _type_of(flags: int) -> pa.DataType:
    values = flags & ~(EMPTY | WORD)
    if not values:
        return pa.string() if flags else pa.null()
    if values == BOOL:
        return pa.bool_()
    if not values & ~(INTEGER | LONG_INTEGER | NEGATIVE):
        return pa.int64()
    if not values & ~(INTEGER | LONG_INTEGER | UNSIGNED):
        return pa.uint64()
    codes = 0 if values & FRACTION else BARE_EXPONENT
    return pa.string() if values & (TEXT | BOOL | LONG_INTEGER | codes) else pa.float64()
