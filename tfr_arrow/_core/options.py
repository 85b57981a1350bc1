"""Every option, declared once: its type, default and help, in the group of formats that it applies to.

A group is a `TypedDict`, so a function that takes `**options: Unpack[Group]` shows its keywords to editors and to mypy.
The option objects and the command's flags are made from the same groups, and each format names those that it takes.
"""

import difflib
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    NamedTuple,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
)

from tfr_arrow._threads.cores import usable_cores
from tfr_arrow.errors import TFRecordError

PAYLOADS = ("auto", "raw", "example", "sequence_example", "event")
WRITE_PAYLOADS = ("auto", "example", "sequence_example", "raw")
COMPRESSIONS = ("auto", "none", "gzip", "zlib", "zstd", "snappy", "deflate")
# The last two are read, and never written.
READ_COMPRESSIONS = (*COMPRESSIONS, "bzip2", "hadoop_snappy")
MAX_RECORD_BYTES = 1 << 30
# A batch's offsets are 32-bit, and it holds the largest record beside a chunk of others.
LARGEST_RECORD_LIMIT = 2**31 - 2**26

Names = str | Sequence[str] | None


class Option(NamedTuple):
    """An option with no `help` is not a flag of the command. One that `changes_rows` must stay the same on a resume."""

    default: Any
    help: str = ""
    metavar: str | None = None
    changes_rows: bool = True


def warn_of_problem(problem: TFRecordError) -> None:
    warnings.warn(f"skipped {problem}", stacklevel=2)


class MachineKeywords(TypedDict, total=False):
    """For reading and for writing."""

    filesystem: Annotated[Any, Option(None, changes_rows=False)]
    threads: Annotated[int | None, Option(None, "How many threads to use. By default, one a usable core.", None, False)]


class TableKeywords(MachineKeywords, total=False):
    """For reading any format."""

    payload: Annotated[Any, Option("auto", "What records hold: auto, raw, example, sequence_example or event.", "KIND")]
    schema: Annotated[Any, Option(None, "All the columns that are wanted, with their types.", "NAME=TYPE")]
    schema_overrides: Annotated[Any, Option(None, "Other types for some columns.", "NAME=TYPE")]
    infer_schema_bytes: Annotated[int | None, Option(64 << 20, "How much a lazy reader samples.", "BYTES|all", False)]
    include_file_paths: Annotated[str | None, Option(None, "Name of an extra column with each row's file.")]
    row_index_name: Annotated[str | None, Option(None, "Name of an extra column with each row's number.")]
    tensors: Annotated[Mapping[str, Any] | None, Option(None, "Types for bytes that hold arrays.", "NAME=uint8[28,28]")]
    messages: Annotated[Mapping[str, Any] | None, Option(None, "Types for bytes that hold protobufs.", "NAME=pkg.Type")]
    partial: Annotated[bool, Option(False, "Read the shards that are there, though others are missing.", None, False)]
    catalog: Annotated[Any, Option("auto", "A shared catalog's folder, or none to use no catalog.", "FOLDER", False)]
    on_error: Annotated[str, Option("raise", "raise, or skip to pass over damaged and undecodable records.")]
    max_errors: Annotated[int | None, Option(None, "Stop after skipping this many problems.", changes_rows=False)]
    on_problem: Annotated[Callable[[TFRecordError], object], Option(warn_of_problem, changes_rows=False)]
    progress: Annotated[bool | Callable[[int, int], object], Option(False, "Show a progress bar.", changes_rows=False)]


class RowKeywords(TableKeywords, total=False):
    """For reading formats that store records one after another."""

    compression: Annotated[
        str | None, Option("auto", "The input's: auto, none, gzip, zlib, zstd, bzip2, snappy or deflate.")
    ]
    scalars: Annotated[bool, Option(True, "Give single values as scalars and text as strings, not as lists.")]
    offset_name: Annotated[str | None, Option(None, "Name of an extra column with each record's byte offset.")]
    split: Annotated[str | None, Option(None, "The split of a TFDS folder to read.")]
    max_record_bytes: Annotated[int, Option(MAX_RECORD_BYTES, "Refuse a longer record.")]
    max_columns: Annotated[int, Option(20_000, "Refuse a source with more features.", changes_rows=False)]
    max_depth: Annotated[int, Option(100, "Refuse a message that is nested deeper.")]


class TextKeywords(TableKeywords, total=False):
    """For reading CSV and JSON Lines."""

    encoding: Annotated[str | None, Option(None, "CSV and JSON Lines: the text's encoding, if not UTF-8.", "NAME")]
    skip_rows: Annotated[int, Option(0, "CSV and JSON Lines: lines to pass over at the top of each file.")]


class CsvKeywords(TextKeywords, total=False):
    """For reading CSV."""

    separator: Annotated[str | None, Option(None, "CSV: what is between fields. By default it is detected.", "CHAR")]
    quote_char: Annotated[str, Option('"', "CSV: what quotes a field, or '' for nothing.", "CHAR")]
    decimal_point: Annotated[str | None, Option(None, "CSV: what stands before a fraction, . or ,", "CHAR")]
    column_names: Annotated[Names, Option(None, "CSV: the columns of a file that has no header.", "A,B")]


class ReadKeywords(RowKeywords, CsvKeywords, total=False):
    """All the reading options."""


class OutputKeywords(MachineKeywords, total=False):
    """For writing any format."""

    shards: Annotated[int | None, Option(None, "Write this many files, of even length.")]
    shuffle: Annotated[int | None, Option(None, "Shuffle all rows, through the disk.", "SEED")]
    partition_by: Annotated[Names, Option((), "Write key=value folders for these columns.", "A,B")]
    overwrite: Annotated[bool | Literal["partitions"], Option(False, changes_rows=False)]


class FileKeywords(OutputKeywords, total=False):
    """For writing formats whose files are compressed, and need not know how many others there are."""

    compression: Annotated[str | None, Option(None, "The output's. For TFRecord, by default from DEST's name.")]
    compression_level: Annotated[int | None, Option(None, "Its level.")]
    max_rows_per_file: Annotated[int | None, Option(None, "Start a new file after this many rows.")]
    max_bytes_per_file: Annotated[int | None, Option(None, "The same, in bytes before compression.")]


class RecordKeywords(FileKeywords, total=False):
    """For writing formats that hold serialized records."""

    payload: Annotated[Any, Option("auto")]
    feature_lists: Annotated[Names, Option((), "Store these lists a value a step.", "A,B")]
    plain: Annotated[bool, Option(False, "Write no annex: types are not kept, and float64 is rounded.")]


class MindRecordKeywords(OutputKeywords, total=False):
    """For writing MindRecord."""

    index_fields: Annotated[Names, Option(None, "MindRecord: the fields to index.", "A,B")]
    page_size: Annotated[int | None, Option(None, "MindRecord: the size of a page.", "BYTES")]
    header_size: Annotated[int | None, Option(None, "MindRecord: the room for the header.", "BYTES")]
    description: Annotated[str | None, Option(None, "MindRecord: the schema's description.")]
    statistics: Annotated[Sequence[Mapping[str, Any]] | None, Option(None, "MindRecord: header statistics.", "JSON")]
    fill_null: Annotated[Mapping[str, Any] | None, Option(None, "MindRecord: a value for nulls.", "NAME=VALUE")]
    append: Annotated[bool, Option(False, "MindRecord: add to an existing set.")]


class WriteKeywords(RecordKeywords, MindRecordKeywords, total=False):
    """All the writing options."""


def declared_in(keywords: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in keywords.__annotations__.items()}


class _Options:
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def changed(self, **changes: Any) -> Self:
        options: Any = self
        return replace(options, **changes)

    def refuse_all_but(self, keywords: type, doing: str) -> None:
        """An option that a format does not take is an error, so that none is ever ignored in silence."""
        for name, value in vars(self).items():
            if name not in keywords.__annotations__ and value != getattr(type(self), name):
                raise ValueError(f"{name} does not apply to {doing}")

    @property
    def workers(self) -> int:
        return self.threads or usable_cores()


Options = TypeVar("Options", bound=type[_Options])


def _with_fields_of(keywords: type) -> Callable[[Options], Options]:
    """Make a class a frozen dataclass with a field for each option of a group."""

    def decorate(cls: Options) -> Options:
        cls.__annotations__ = {name: hint.__origin__ for name, hint in keywords.__annotations__.items()}
        for name, option in declared_in(keywords).items():
            setattr(cls, name, option.default)
        dataclass(frozen=True, kw_only=True)(cls)
        return cls

    return decorate


@_with_fields_of(ReadKeywords)
class ReadOptions(_Options):
    """How to read a source. Each field is a keyword of every reading function."""

    if TYPE_CHECKING:

        def __init__(self, **options: Unpack[ReadKeywords]) -> None: ...

    def __post_init__(self) -> None:
        named = "auto" if self.compression is None else self.compression
        vars(self)["compression"] = compression_named(named, READ_COMPRESSIONS)
        if self.payload not in PAYLOADS and not hasattr(self.payload, "DESCRIPTOR"):
            raise ValueError(f"payload must be {', '.join(PAYLOADS)} or a protobuf message class, not {self.payload!r}")
        if self.on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {self.on_error!r}")
        for name in ("infer_schema_bytes", "max_record_bytes", "max_columns", "max_depth", "threads"):
            require_at_least(1, name, getattr(self, name))
        require_at_least(0, "max_errors", self.max_errors)
        if self.max_record_bytes > LARGEST_RECORD_LIMIT:
            raise ValueError(f"max_record_bytes can be at most {LARGEST_RECORD_LIMIT}")


@_with_fields_of(WriteKeywords)
class WriteOptions(_Options):
    """How to write an output. `partition_by` and `feature_lists` hold tuples of names."""

    if TYPE_CHECKING:

        def __init__(self, **options: Unpack[WriteKeywords]) -> None: ...

    def __post_init__(self) -> None:
        values = vars(self)
        for name in ("partition_by", "feature_lists"):
            values[name] = (
                (values[name],) if isinstance(values[name], str) else tuple(dict.fromkeys(values[name] or ()))
            )
        if self.compression is not None:
            named = self.compression.lower() or "none"
            values["compression"] = None if named == "auto" else named
        for name in ("shards", "max_rows_per_file", "max_bytes_per_file", "shuffle", "threads"):
            value = values[name]
            if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__")):
                raise TypeError(f"{name} must be an integer{', the seed' * (name == 'shuffle')}, not {value!r}")
            # The limits on shards are each format's own.
            require_at_least(0 if name == "shuffle" else 1, name, None if name == "shards" else value)
        if self.shards and self.limits_files:
            raise ValueError("shards cannot be combined with max_rows_per_file or max_bytes_per_file")
        if self.payload not in WRITE_PAYLOADS:
            raise ValueError(f"payload must be one of {', '.join(WRITE_PAYLOADS)}, not {self.payload!r}")

    @property
    def limits_files(self) -> bool:
        return bool(self.max_rows_per_file or self.max_bytes_per_file)


def compression_named(name: str, known: Sequence[str] = COMPRESSIONS) -> str:
    """The canonical spelling of a compression's name."""
    canonical = name.lower() or "none"
    if canonical not in known:
        raise ValueError(f"compression must be one of {', '.join(known)}, not {name!r}")
    return canonical


def require_at_least(least: int, name: str, value: int | None) -> None:
    if value is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """The function's last parameter must be `**options: Unpack[a group of keywords]`."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    [keywords] = get_args(rest.annotation)
    options = [
        inspect.Parameter(name, rest.KEYWORD_ONLY, default=option.default, annotation=hint.__origin__)
        for (name, option), hint in zip(declared_in(keywords).items(), keywords.__annotations__.values(), strict=True)
    ]
    names = {parameter.name for parameter in (*own, *options)}

    @wraps(function)
    def call(*arguments: P.args, **given: P.kwargs) -> R:
        for name in given.keys() - names:
            nearest = difflib.get_close_matches(name, names, 1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"it takes {', '.join(sorted(names))}"
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}; {hint}")
        return function(*arguments, **given)

    call.__signature__ = signature.replace(parameters=[*own, *options])  # type: ignore[attr-defined]
    return call
