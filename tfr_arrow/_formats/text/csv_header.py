"""Find a CSV file's separator and column names, or say why its first row is no header."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from tfr_arrow._core.options import ReadOptions
from tfr_arrow._formats.text.blocks import Block
from tfr_arrow.errors import SchemaError, TFRecordError

SEPARATORS = ",;\t|"
ROWS_LOOKED_AT = 100
NUMBER = re.compile(r"\s*[-+]?[0-9.]+([eE][-+]?[0-9]+)?\s*")
NUMBER_WITH_COMMA = re.compile(r"-?[0-9]+(,[0-9]+)?([eE][-+]?[0-9]+)?")
NO_QUOTING = "if quotes in this file are ordinary text, pass quote_char='' (--quote-char '')"
NAME_THEM = "name the columns in column_names= (--column-names)"


class Header(NamedTuple):
    """`size` is the number of bytes before the header's line break."""

    separator: str
    names: list[str]
    size: int = 0


class _Row(NamedTuple):
    """`line` is the number of its first line, and `end` counts the characters up to the end of its last."""

    fields: list[str]
    line: int
    end: int


def header_of(head: Block, options: ReadOptions, *, is_whole: bool) -> Header:
    text = head.text.decode(errors="ignore")  # It may end within a character.
    if "\0" in text.partition("\n")[0]:
        reason = "this is not text in UTF-8; if it is text, name its encoding= (--encoding), such as 'utf-16-le'"
        raise TFRecordError(reason, head.path)
    separators = options.separator or ("\t" if re.search(r"(?i)\.tsv(\.\w+)?$", head.path) else SEPARATORS)
    readings = {each: _rows(text, head.line, each, options.quote_char, is_whole) for each in separators}
    # In a tie the first separator wins, so a file of one column is taken to have commas.
    separator = max(readings, key=lambda each: _fit(readings[each]))
    rows = readings[separator]
    if given := options.column_names:
        return Header(separator, _distinct([given] if isinstance(given, str) else list(given), head.path))
    if not rows and is_whole and set("".join(text.split())) <= {*separators, options.quote_char}:
        return Header(separator, [], len(head.text))
    if not rows or (rows[0].end == len(text) and not is_whole):
        reason = f"no header ends in the first {len(head.text):,} bytes; {NO_QUOTING}"
        raise TFRecordError(f"{reason}; or skip lines with skip_rows= (--skip-rows), or {NAME_THEM}", head.path)
    _refuse_title(rows, separator, head.path)
    names = rows[0].fields
    if all(map(NUMBER.fullmatch, names)) and names != list(map(str, range(len(names)))):
        reason = f"line {rows[0].line} has only numbers, so it seems to be data and not a header; {NAME_THEM}"
        raise TFRecordError(f"{reason}, and if it is a header also pass skip_rows={rows[0].line}", head.path)
    if separator == ";" and options.decimal_point is None:
        _refuse_decimal_commas(rows, head.path)
    return Header(separator, _distinct(names, head.path), len(text[: rows[0].end].rstrip("\r\n").encode()))


def _rows(text: str, first_line: int, separator: str, quote: str, is_whole: bool) -> list[_Row]:
    """The first rows that are not empty."""
    lines = io.StringIO(text, newline="")
    quoting = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quotechar=quote or None, quoting=quoting)  # type: ignore[arg-type]
    rows: list[_Row] = []
    line = first_line
    with suppress(csv.Error):  # Python's reader has a limit on a field's length. The rows before it will do.
        for fields in reader:
            if len(rows) == ROWS_LOOKED_AT or (rows and not is_whole and lines.tell() == len(text)):
                break
            if any(map(str.strip, fields)):
                rows.append(_Row(fields, line, lines.tell()))
            line = first_line + reader.line_num
    return rows


def _usual_width(rows: list[_Row]) -> int:
    """The number of fields that most rows have. In a tie, the larger."""
    counts = Counter(len(row.fields) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _fit(rows: list[_Row]) -> tuple[bool, int, int]:
    """How well a separator suits: whether it gives the header the usual width, in how many rows, and that width."""
    width = _usual_width(rows)
    if width == 1:
        return False, 0, len(rows[0].fields) if rows else 1
    return len(rows[0].fields) == width, sum(len(row.fields) == width for row in rows), width


def _refuse_title(rows: list[_Row], separator: str, path: str) -> None:
    """Raise if the first row is a title. A title has fewer fields than the table, or a spreadsheet's empty ones.

    The first column may lack a name even in a true header, as pandas' index does.
    """
    width, first = _usual_width(rows), rows[0]
    usual = [row for row in rows if len(row.fields) == width]
    used = [column for column in range(1, width) if any(row.fields[column].strip() for row in usual)]
    header = next((row for row in usual if all(row.fields[column].strip() for column in used)), usual[0])
    if header is not first and (width > 1 or len(rows) > 3):
        raise TFRecordError(
            f"line {first.line} does not name the {width} columns that {separator!r} separates in line {header.line}; "
            f"if that is the header and a title is above it, pass skip_rows={header.line - 1} (--skip-rows); "
            f"otherwise pass another separator=, or skip the header and {NAME_THEM}",
            path,
        )


def _refuse_decimal_commas(rows: list[_Row], path: str) -> None:
    """Spreadsheets use semicolons where fractions have commas. But "1,500" may also be a whole number, or a list."""
    for name, *fields in zip(*(row.fields for row in rows if len(row.fields) == len(rows[0].fields)), strict=True):
        with_comma = [field for field in fields if "," in field]
        if with_comma and all(map(NUMBER_WITH_COMMA.fullmatch, filter(None, fields))):
            raise TFRecordError(
                f"column {name!r} has numbers such as {with_comma[0]!r}; pass decimal_point=',' (--decimal-point ,) "
                "if those are fractions, or decimal_point='.' to keep them as text",
                path,
            )


def _distinct(names: list[str], path: str) -> list[str]:
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise SchemaError(f"two columns are named {twice[0]!r}; skip the header with skip_rows= and {NAME_THEM}", path)
    return names
