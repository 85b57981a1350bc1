"""The sql command."""

import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import typer

from tfr_arrow._cli.commands import DEST, TO, print_written
from tfr_arrow._cli.options import AsJson, Overwrite, Sources, reads, source_of
from tfr_arrow._cli.output import print_table
from tfr_arrow._core.options import ReadOptions, WriteOptions
from tfr_arrow._threads.write_pool import Workers
from tfr_arrow.errors import needing

# A grid is measured before it is printed, so a long result is printed as several.
ROWS_AT_A_TIME = 10_000
MOST_BYTES_HELD = 128 << 20
# DuckDB passes on only the text of our errors. Every error that a sampled schema causes has this advice.
SAMPLE_MISLED = "infer_schema_bytes=None"
OUTPUT = f"Save the result here instead of printing it. {DEST}"


@reads()
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="DuckDB SQL, in which the source is named data.")],
    sources: Sources,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="DEST", help=OUTPUT)] = None,
    to: Annotated[str | None, typer.Option(metavar="FORMAT", help=TO)] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Run a SQL query on a source, without converting it first.

    This needs the sql extra. With --json, each row is printed as an object on its own line.
    """
    from tfr_arrow._formats.registry import format_to_write
    from tfr_arrow._scan.opening.sources import open_source
    from tfr_arrow._storage.destinations import destination
    from tfr_arrow._write.plan import holding, output_at, publish, write_batches

    with needing("tfr-arrow[sql]", "the sql command"):
        import duckdb  # noqa: F401
    options["progress"] = False
    reading = ReadOptions(**options)
    if output is None:
        if to or overwrite:
            raise ValueError("--to and --overwrite need -o DEST")
        return _answer(query, open_source(source_of(sources), reading), partial(_print_result, as_json))
    place, writing = destination(output), WriteOptions(overwrite=overwrite, threads=reading.threads)
    with holding(output_at(format_to_write(to, place.path), place, writing)) as (files, outputs, sink):
        source, attempts = open_source(source_of(sources), reading), []
        outputs.keep_out_of(source.files, files.likely_names)

        def write(batches: Iterable[Any], schema: Any, is_sampled: bool) -> None:
            if len(set(schema.names)) < len(schema):
                raise ValueError("the result has two columns of one name; rename one with AS")
            outputs.discard()
            attempts.append(write_batches(files, schema, batches, sink))

        _answer(query, source, write)
        if not attempts:
            raise ValueError("the query has no result to write; end it with a SELECT")
        result = publish(files, outputs, attempts[-1])
    return print_written(result, output, as_json)


# This takes a result's batches, their schema, and whether the query may yet have to run again.
Consume = Callable[[Iterable[Any], Any, bool], None]


def _answer(query: str, source: Any, consume: Consume) -> None:
    from tfr_arrow._scan.plan import ScanPlan

    plan = ScanPlan.for_engine(source, None, keeps=True)
    if not plan.exact and source.options.schema is None:
        with suppress(_NeedsExactSchema), warnings.catch_warnings():
            warnings.filterwarnings("error", f".*{SAMPLE_MISLED}")
            return _run(query, plan, consume, is_sampled=True)
        plan = ScanPlan.for_engine(plan.with_options(infer_schema_bytes=None).source, None)
    return _run(query, plan, consume, is_sampled=False)


class _NeedsExactSchema(Exception):
    """The query must run again with a schema from every record. Nothing has been printed yet."""


def _run(query: str, plan: Any, consume: Consume, *, is_sampled: bool) -> None:
    import duckdb

    from tfr_arrow._engines.dataset import FRAGMENT_BYTES
    from tfr_arrow._engines.dataset.datasets import RecordDataset
    from tfr_arrow._scan.dividing.parts import Parts

    data, threads = RecordDataset(Parts(plan, FRAGMENT_BYTES)), plan.source.options.threads
    _require_distinct_names(data.schema.names)
    for field in data.schema:
        if re.search(r"\bhalffloat\b(?!:)", str(field.type)):
            fix = "make it float32 with --schema-overrides, or name the other columns in --schema"
            raise ValueError(f"column {field.name!r} holds float16, which DuckDB cannot read; {fix}")
    # A query should not fetch and run code from the network unless it says INSTALL.
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    if threads:
        settings["threads"] = threads
    # The query runs on another thread, so that Ctrl-C comes here and can cancel it.
    with duckdb.connect(config=settings) as connection, Workers(1) as thread:
        try:
            result = thread.submit(connection.register("data", data).sql, query).result()
            if result is not None:
                reader = thread.submit(result.to_arrow_reader, ROWS_AT_A_TIME).result()
                batches = iter(lambda: thread.submit(next, reader, None).result(), None)
                consume(batches, reader.schema, is_sampled)
        except (duckdb.Error, OSError) as error:
            lacks_column = isinstance(error, duckdb.BinderException) and "column" in str(error).lower()
            if is_sampled and (lacks_column or SAMPLE_MISLED in str(error)):
                raise _NeedsExactSchema from None
            raise _brief(error) from None
        finally:
            connection.interrupt()


def _held(batches: Iterable[Any]) -> list[Any]:
    """What has been printed cannot be taken back, so a result under a sampled schema waits until it is whole."""
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) > MOST_BYTES_HELD:
            raise _NeedsExactSchema
    return held


def _require_distinct_names(names: list[str]) -> None:
    """DuckDB ignores letter case, and would answer for `A` with the values of `a`."""
    seen: dict[bytes, str] = {}
    for name in names:
        other = seen.setdefault(name.encode().lower(), name)
        if other != name:
            raise ValueError(f"SQL cannot tell the columns {other!r} and {name!r} apart; name those wanted in --schema")


def _print_result(as_json: bool, batches: Iterable[Any], schema: Any, is_sampled: bool) -> None:
    from tfr_arrow._api.reading import rebatched

    if as_json and len(set(schema.names)) < len(schema):
        raise ValueError("a JSON object cannot hold two columns of one name; rename one with AS")
    is_empty = True
    for batch in rebatched(_held(batches) if is_sampled else batches, ROWS_AT_A_TIME):
        print_table(batch, as_json)
        is_empty = False
    if is_empty:
        print_table(schema.empty_table(), as_json)


def _brief(error: Exception) -> Exception:
    """DuckDB adds the query with a pointer, and to our own errors a traceback."""
    if isinstance(error, BrokenPipeError):
        return error
    return ValueError(" ".join(str(error).split("\n\n")[0].partition(". Detail: Python exception")[0].split()))
