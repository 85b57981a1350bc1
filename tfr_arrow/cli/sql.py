"""The sql command."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow.cli.options import AsJson, Sources, reads, source_of
from tfr_arrow.cli.output import print_table
from tfr_arrow.storage.workers import Workers

# A grid is measured before it is printed, so a long result is printed as several.
ROWS_AT_A_TIME = 10_000


@reads()
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="DuckDB's SQL. The source is the table `data`.")],
    sources: Sources,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Run a SQL query on the source, in place. With --json, one object a line."""
    try:
        import duckdb
    except ImportError:
        raise ImportError("the sql command needs DuckDB: pip install duckdb") from None

    options["progress"] = False
    data = tfr.dataset(source_of(sources), **options)
    _require_distinct_names(data.schema.names)
    for field in data.schema:
        if re.search(r"\bhalffloat\b(?!:)", str(field.type)):
            fix = "make it float32 with --schema-overrides, or name the other columns in --schema"
            raise ValueError(f"column {field.name!r} holds float16, which DuckDB cannot read; {fix}")
    # A query should not fetch and run code from the network unless it says INSTALL.
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    if options["threads"]:
        settings["threads"] = options["threads"]
    # The query runs on another thread, so that Ctrl-C comes here and can cancel it.
    with duckdb.connect(config=settings) as connection, Workers(1) as thread:
        try:
            result = thread.submit(connection.register("data", data).sql, query).result()
            if result is not None:
                reader = thread.submit(result.to_arrow_reader, ROWS_AT_A_TIME).result()
                _print_result(iter(lambda: thread.submit(next, reader, None).result(), None), reader.schema, as_json)
        except (duckdb.Error, OSError) as error:
            raise _brief(error) from None
        finally:
            connection.interrupt()


def _require_distinct_names(names: list[str]) -> None:
    """DuckDB ignores letter case, and would answer for `A` with the values of `a`."""
    seen: dict[bytes, str] = {}
    for name in names:
        other = seen.setdefault(name.encode().lower(), name)
        if other != name:
            raise ValueError(f"SQL cannot tell the columns {other!r} and {name!r} apart; name those wanted in --schema")


def _print_result(batches: Iterable[Any], schema: Any, as_json: bool) -> None:
    from tfr_arrow.reading import rebatched

    if as_json and len(set(schema.names)) < len(schema):
        raise ValueError("a JSON object cannot hold two columns of one name; rename one with AS")
    is_empty = True
    for batch in rebatched(batches, ROWS_AT_A_TIME):
        print_table(batch, as_json)
        is_empty = False
    if is_empty:
        print_table(schema.empty_table(), as_json)


def _brief(error: Exception) -> Exception:
    """DuckDB adds the query with a pointer, and to our own errors a traceback."""
    if isinstance(error, BrokenPipeError):
        return error
    return ValueError(" ".join(str(error).split("\n\n")[0].partition(". Detail: Python exception")[0].split()))


COMMANDS = [sql]
