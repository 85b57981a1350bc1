"""Every option, declared once: its type, default and help, in the group of formats that it applies to.

A group is a `TypedDict`, so a function that takes `**options: Unpack[Group]` shows its keywords to editors and to mypy.
The option objects and the command's flags are made from the same groups, and each format names those that it takes.
"""

import difflib
import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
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
# A batch's offsets are 32-bit, and must have room for the largest record and for a chunk of other records.
LARGEST_RECORD_LIMIT = 2**31 - 2**26

Names = str | Sequence[str] | None


class Option(NamedTuple):
    """An option with no `help` is not a flag of the command. One that `changes_rows` must stay the same on a resume.

    `in_python` is more help that is true only in Python. The reference for functions prints it after `help`.
    """

    default: Any
    help: str = ""
    metavar: str | None = None
    changes_rows: bool = True
    in_python: str = ""


def warn_of_problem(problem: TFRecordError) -> None:
    warnings.warn(f"skipped {problem}", stacklevel=2)


# fmt: off
class MachineKeywords(TypedDict, total=False):
    """For reading and for writing."""

    filesystem: Annotated[Any, Option(
        None, changes_rows=False,
        in_python="A pyarrow or fsspec file system in which to look up paths. A URI needs none.",
    )]
    threads: Annotated[int | None, Option(
        None, "How many threads to use. By default, one for each core that the process may use.", "N",
        changes_rows=False,
    )]


class TableKeywords(MachineKeywords, total=False):
    """For reading any format."""

    payload: Annotated[Any, Option(
        "auto",
        "What the records hold: example, sequence_example, event (a TensorBoard log) or raw (bytes that "
        "are not decoded). auto finds out from the first records.", "NAME",
        in_python="It may also be a protobuf message class.",
    )]
    schema: Annotated[Any, Option(
        None, "Read only these columns, with these types, and infer nothing.", "NAME=TYPE",
        in_python="Give a `pyarrow.Schema`, or a dict from names to Arrow types, Polars types or their names.",
    )]
    schema_overrides: Annotated[Any, Option(
        None, "Use these types for some columns, and infer the others.", "NAME=TYPE",
        in_python="It takes the same forms as `schema`.",
    )]
    infer_schema_bytes: Annotated[int | None, Option(
        64 << 20, "How many bytes to sample for the schema, where it is needed before all records are read.",
        "BYTES|all", changes_rows=False, in_python="`None` reads them all.",
    )]
    include_file_paths: Annotated[str | None, Option(
        None, "Add a column of this name, with the file that each row came from.", "NAME",
    )]
    row_index_name: Annotated[str | None, Option(
        None, "Add a column of this name, with each row's number in the source, from 0.", "NAME",
    )]
    tensors: Annotated[Mapping[str, Any] | None, Option(
        None, "Decode a bytes feature as an array of this type and shape.", "NAME=uint8[28,28]",
        in_python='For example, `{"image": "uint8[28,28]"}`.',
    )]
    messages: Annotated[Mapping[str, Any] | None, Option(
        None, "Decode a bytes feature or field as a protobuf message of this type.", "NAME=pkg.Type",
        in_python="Give a dict from names to message classes.",
    )]
    partial: Annotated[bool, Option(
        False, "Read the shards that exist even if others of their set are missing.", changes_rows=False,
    )]
    catalog: Annotated[Any, Option(
        "auto", "The folder of a shared catalog. auto uses the one in your cache, if you have made one.", "FOLDER|none",
        changes_rows=False, in_python="`False` uses no catalog.",
    )]
    on_error: Annotated[str, Option(
        "raise",
        "What to do with a record that is damaged or cannot be decoded: raise an error, or skip the "
        "record.", "raise|skip",
    )]
    max_errors: Annotated[int | None, Option(
        None, "When skipping, allow this many problems, and fail at the next.", "N", changes_rows=False,
    )]
    on_problem: Annotated[Callable[[TFRecordError], object], Option(
        warn_of_problem, changes_rows=False,
        in_python="A function to call with the error for each problem that is skipped. By default, each gives a "
        "warning.",
    )]
    progress: Annotated[bool | Callable[[int, int], object], Option(
        False, "Show a progress bar on a terminal.", changes_rows=False,
        in_python="It may also be a function, which is called with the bytes done and their total.",
    )]


class RowKeywords(TableKeywords, total=False):
    """For reading formats that store records one after another."""

    compression: Annotated[str | None, Option(
        "auto",
        "The source's compression: none, gzip, zlib, zstd, bzip2, hadoop_snappy, snappy or deflate. auto "
        "recognises all but the last two.", "NAME",
    )]
    scalars: Annotated[bool, Option(
        True,
        "Read a feature that never has several values as a plain column, and text as strings. Turned off, "
        "every feature is a list of int64, float32 or bytes, as it is stored.",
    )]
    offset_name: Annotated[str | None, Option(
        None, "Add a column of this name, with the byte at which each record starts in its uncompressed file.", "NAME",
    )]
    split: Annotated[str | None, Option(
        None, "Which split of a TensorFlow Datasets (TFDS) folder to read, such as train.", "NAME",
    )]
    max_record_bytes: Annotated[int, Option(MAX_RECORD_BYTES, "Fail if a record is longer than this.", "BYTES")]
    max_columns: Annotated[int, Option(
        20_000, "Fail if the source has more features than this, unless you choose some columns.", "N",
        changes_rows=False,
    )]
    max_depth: Annotated[int, Option(100, "Fail if a protobuf message is nested deeper than this.", "N")]


class TextKeywords(TableKeywords, total=False):
    """For reading CSV and JSON Lines."""

    encoding: Annotated[str | None, Option(
        None, "CSV and JSON Lines: the text's encoding, such as cp1252, if it is not UTF-8.", "NAME",
    )]
    skip_rows: Annotated[int, Option(0, "CSV and JSON Lines: how many lines to skip at the top of each file.", "N")]


class CsvKeywords(TextKeywords, total=False):
    """For reading CSV."""

    separator: Annotated[str | None, Option(
        None, "CSV: the character between fields. By default it is detected.", "CHAR",
    )]
    quote_char: Annotated[str, Option(
        '"', "CSV: the character that quotes a field, or '' if quotes are ordinary text.", "CHAR",
    )]
    decimal_point: Annotated[str | None, Option(
        None, "CSV: the decimal separator, which is a point or a comma.", "CHAR",
    )]
    column_names: Annotated[Names, Option(None, "CSV: the names of the columns, for a file that has no header.", "A,B")]


class ReadKeywords(RowKeywords, CsvKeywords, total=False):
    """All the reading options."""


class OutputKeywords(MachineKeywords, total=False):
    """For writing any format."""

    shards: Annotated[int | None, Option(
        None, "Write this many files, with the rows divided evenly between them.", "N",
    )]
    shuffle: Annotated[int | None, Option(
        None,
        "Shuffle all rows with this seed. They go through a temporary file, so they need not fit in "
        "memory.", "SEED",
    )]
    partition_by: Annotated[Names, Option(
        (), "Write a folder for each value of these columns, named like day=3.", "A,B",
    )]
    overwrite: Annotated[bool | Literal["partitions"], Option(
        False, changes_rows=False,
        in_python='`True` replaces an existing output. `"partitions"` replaces only the `partition_by` folders that '
        "get rows.",
    )]


class FileKeywords(OutputKeywords, total=False):
    """For writing formats whose files are compressed, and need not know how many others there are."""

    compression: Annotated[str | None, Option(
        None,
        "The output's compression, such as gzip, zstd or none. For TFRecord, the default follows from the "
        "name's ending: .gz, .zz (zlib) or .zst.", "NAME",
    )]
    compression_level: Annotated[int | None, Option(
        None, "How hard to compress. A higher level is slower and gives smaller files.", "N",
    )]
    max_rows_per_file: Annotated[int | None, Option(None, "Start a new file after this many rows.", "N")]
    max_bytes_per_file: Annotated[int | None, Option(
        None, "Start a new file at this many bytes, counted before compression.", "BYTES",
    )]


class RecordKeywords(FileKeywords, total=False):
    """For writing formats that hold serialized records."""

    payload: Annotated[Any, Option(
        "auto",
        in_python='What the records are to hold. `"raw"` writes the bytes of a `record` column unchanged, '
        '`"example"` writes Examples, and `"sequence_example"` also allows feature lists. `"auto"` chooses'
        " by the columns.",
    )]
    feature_lists: Annotated[Names, Option(
        (), "Store these list columns as the feature lists of a SequenceExample, with one step for each item.", "A,B",
    )]
    plain: Annotated[bool, Option(
        False,
        "Leave out the annex, the extra field that keeps Arrow types. Columns then read back as TFRecord's"
        " own types, and float64 is rounded to float32.",
    )]


class MindRecordKeywords(OutputKeywords, total=False):
    """For writing MindRecord."""

    index_fields: Annotated[Names, Option(
        None, "MindRecord: the columns to copy into the index. By default, the integer columns.", "A,B",
    )]
    page_size: Annotated[int | None, Option(
        None, "MindRecord: the size of a page, which must hold a row. By default, 32 MiB.", "BYTES",
    )]
    header_size: Annotated[int | None, Option(
        None, "MindRecord: the space to reserve for the header. By default, 16 MiB, or more for many categories.",
        "BYTES",
    )]
    description: Annotated[str | None, Option(None, "MindRecord: a description to store in the header.", "TEXT")]
    statistics: Annotated[Sequence[Mapping[str, Any]] | None, Option(
        None, "MindRecord: a list of statistics to store in the header.", "JSON",
    )]
    fill_null: Annotated[Mapping[str, Any] | None, Option(
        None, "MindRecord: the value to write in place of a column's nulls, since the format has none.", "NAME=VALUE",
    )]
    append: Annotated[bool, Option(False, "MindRecord: add the rows after those that the destination already has.")]


class WriteKeywords(RecordKeywords, MindRecordKeywords, total=False):
    """All the writing options."""
# fmt: on


def declared_in(keywords: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in keywords.__annotations__.items()}


class _Options:
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def changed(self, **changes: Any) -> Self:
        options: Any = self
        return replace(options, **changes)

    def _check_types(self) -> None:
        """These mistakes would otherwise fail far from here, with an error that does not name the option."""
        for name, kind in type(self).__annotations__.items():
            if (value := getattr(self, name)) is None:
                if kind is int:
                    raise TypeError(f"{name} must be an integer, not None")
            elif kind == str | None and not isinstance(value, str):
                raise TypeError(f"{name} must be a string, not {value!r}")
            elif kind == Names and not isinstance(value, Iterable):
                raise TypeError(f"{name} must be a column's name or a list of names, not {value!r}")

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
    """A checked and frozen set of the reading options, with a field for each."""

    if TYPE_CHECKING:

        def __init__(self, **options: Unpack[ReadKeywords]) -> None: ...

    def __post_init__(self) -> None:
        self._check_types()
        named = "auto" if self.compression is None else self.compression
        vars(self)["compression"] = compression_named(named, READ_COMPRESSIONS)
        if self.payload not in PAYLOADS and not hasattr(self.payload, "DESCRIPTOR"):
            raise ValueError(f"payload must be {', '.join(PAYLOADS)} or a protobuf message class, not {self.payload!r}")
        for name in ("schema", "schema_overrides", "tensors"):
            if isinstance(value := getattr(self, name), str | int | float):
                raise TypeError(f"{name} must give a type for each column's name, as a dict does, not {value!r}")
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
        self._check_types()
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
    """The value must be None, or a whole number of at least this size."""
    if value is not None and (isinstance(value, str) or value % 1 > 0):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Spell out a function's options in its signature, and answer a misspelt keyword with the nearest one.

    The function's last parameter must be `**options: Unpack[a group of keywords]`.
    """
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
