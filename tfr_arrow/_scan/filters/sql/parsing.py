"""Parse a SQL condition into a tree. Every operator becomes a call, which `functions.py` looks up by name."""

import re
from collections import deque
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from tfr_arrow._scan.filters.sql.coercion import FALSE, NULL, TRUE, literal, typed_literal
from tfr_arrow._scan.filters.sql.functions import FUNCTIONS, Literals


class ColumnName(NamedTuple):
    name: str


class Call(NamedTuple):
    function: str
    arguments: tuple["Node", ...]


Node: TypeAlias = ColumnName | Call | pa.Scalar | Literals

TOKEN = re.compile(
    r"""\s+ | --.* | (
        '(?:[^']|'')*' | "(?:[^"]|"")*" | (?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?(?!\w) | \w+
        | <=> | <> | [<>!=]= | :: | \|\| | // | \S
    )""",
    re.VERBOSE | re.IGNORECASE,
)
# From the loosest binding to the tightest. The empty levels are those of the prefixes, NOT and the signs.
LEVELS = [
    ["or"],
    ["and"],
    [],
    ["is"],
    ["=", "==", "<>", "!=", "<", "<=", ">", ">=", "<=>"],
    ["between", "in", "like", "ilike", "not"],
    ["||", "&", "|"],
    ["+", "-"],
    ["*", "/", "//", "%"],
    [],
    ["::", "[", "."],
]
LEVEL_OF = {word: level for level, words in enumerate(LEVELS) for word in words}
NOT_LEVEL, SIGN_LEVEL = 2, 9
CONSTANTS = {"true": TRUE, "false": FALSE, "null": NULL}
OTHER_ROWS = "it depends on other rows than the one tested"


@lru_cache(maxsize=8)  # A filter is checked and then bound, and a long list of literals is slow to parse.
def parse(text: str) -> Node:
    """Raises `ValueError` for text that is no expression."""
    parser = _SqlParser(text)
    tree = parser.expression()
    parser.expect("")
    return tree


def _call(function: str, *arguments: Node) -> Call:
    return Call(function, arguments)


class _SqlParser:
    def __init__(self, text: str) -> None:
        self.tokens = deque(token for token in TOKEN.findall(text) if token)

    @property
    def next(self) -> str:
        return self.tokens[0].lower() if self.tokens else ""

    def take(self) -> str:
        if not self.tokens:
            raise self.surprise()
        return self.tokens.popleft()

    def accept(self, word: str) -> bool:
        """Pass over the next token if it is this word. The empty word stands for the end of the text."""
        if self.next != word:
            return False
        if word:
            self.take()
        return True

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise self.surprise()

    def surprise(self) -> ValueError:
        if self.next in ("select", "over"):
            return ValueError(OTHER_ROWS)
        return ValueError(f"unable to parse it at {self.tokens[0]!r}" if self.tokens else "unable to parse its end")

    def expression(self, level: int = 0) -> Node:
        """An expression whose operators bind at least as tightly as `level`."""
        left = self.operand()
        while LEVEL_OF.get(self.next, -1) >= level:
            left = self.operation(left, self.take().lower())
        return left

    def expressions(self) -> list[Node]:
        """The rest of a list in round brackets."""
        items = [] if self.next == ")" else [self.expression()]
        while self.accept(","):
            items.append(self.expression())
        self.expect(")")
        return items

    def operation(self, left: Node, operator: str) -> Node:
        tighter = LEVEL_OF[operator] + 1
        match operator:
            case "not" if self.next in ("between", "in", "like", "ilike"):
                return _call("not", self.operation(left, self.take().lower()))
            case "not":
                raise self.surprise()
            case "is":
                negated = self.accept("not")
                if self.accept("distinct"):
                    self.expect("from")
                    negated, right = not negated, self.expression(tighter)
                    test = _call("<=>", left, right)
                elif self.next in CONSTANTS:
                    word = self.take().lower()
                    test = _call("is null", left) if word == "null" else _call("is", left, CONSTANTS[word])
                else:
                    raise self.surprise()
                return _call("not", test) if negated else test
            case "between":
                low = self.expression(tighter)
                self.expect("and")
                return _call("between", left, low, self.expression(tighter))
            case "in":
                self.expect("(")
                items = self.expressions()
                if items and all(isinstance(item, pa.Scalar) for item in items):
                    return _call("in literals", left, Literals(items))
                return _call("in", left, *items)
            case "::":
                return self.cast(left)
            case ".":
                return _call(".", left, literal(self.name()))
            case "[":
                index = self.expression()
                self.expect("]")
                return _call("array_extract", left, index)
        right = self.expression(tighter)
        if LEVEL_OF[operator] == LEVEL_OF.get(self.next) == LEVEL_OF["="]:
            raise ValueError("comparisons do not chain; join them with AND")
        # A long chain of AND or OR stays flat, since Python's stack is short.
        if operator in ("and", "or") and isinstance(left, Call) and left.function == operator:
            return _call(operator, *left.arguments, right)
        return _call(operator, left, right)

    def operand(self) -> Node:
        word = self.next
        if word in CONSTANTS:
            return CONSTANTS[self.take().lower()]
        if re.match(r"'.", word, re.DOTALL):
            return literal(self.text())
        if re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", word):
            return _number(self.take().lower())
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return inner
        if self.accept("not"):
            return _call("not", self.expression(NOT_LEVEL))
        if word in ("-", "+"):
            sign, number = f"unary {self.take()}", self.expression(SIGN_LEVEL)
            return FUNCTIONS[sign](number) if isinstance(number, pa.Scalar) else _call(sign, number)
        if self.accept("case"):
            return self.case()
        is_quoted, name = word.startswith('"'), self.name()
        if self.next.startswith("'") and not is_quoted:
            return typed_literal(word, self.text())
        return self.function(word) if self.accept("(") else ColumnName(name)

    def function(self, name: str) -> Node:
        if name == "cast":
            value = self.expression()
            self.expect("as")
            call = self.cast(value)
        elif name == "extract":
            part = self.name().lower()
            self.expect("from")
            call = _call("date_part", literal(part), self.expression())
        elif name in LEVEL_OF:  # The operators are in the table of functions too.
            raise ValueError(f"unable to parse it at {name!r}")
        else:
            return _call(name, *self.expressions())
        self.expect(")")
        return call

    def cast(self, value: Node) -> Node:
        return _call("cast", value, literal(self.name().lower()))

    def case(self) -> Node:
        subject = None if self.next == "when" else self.expression()
        arguments = []
        while self.accept("when"):
            test = self.expression()
            self.expect("then")
            arguments += [test if subject is None else _call("=", subject, test), self.expression()]
        if not arguments:
            raise self.surprise()
        otherwise = self.expression() if self.accept("else") else NULL
        self.expect("end")
        return _call("case", *arguments, otherwise)

    def name(self) -> str:
        if len(self.next) > 1 and self.next[0] == '"':
            return self.take()[1:-1].replace('""', '"')
        if not self.next.isidentifier() or self.next == "select":
            raise self.surprise()
        return self.take()

    def text(self) -> str:
        if len(self.next) < 2:
            raise self.surprise()
        return self.take()[1:-1].replace("''", "'")


def _number(text: str) -> pa.Scalar:
    """As in DuckDB, a number is exact unless it has an exponent or too many digits."""
    if text.isdigit() and int(text) < 1 << 63:
        return literal(text, pa.int64())
    whole, _, fraction = text.partition(".")
    if "e" in text or len(whole + fraction) > 38 + text.isdigit():
        return literal(text, pa.float64())
    return literal(text, pa.decimal256(len(whole + fraction), len(fraction)))
