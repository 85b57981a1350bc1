"""The `catalog` command: make, list and remove catalogs."""

import dataclasses
import shutil
from typing import Annotated, Any

import typer

import tfr_arrow as tfr
from tfr_arrow._cli.commands import ENGINE
from tfr_arrow._cli.options import AsJson, names_in, reads, source_of
from tfr_arrow._cli.output import print_grid, print_json
from tfr_arrow._core.wording import counted, size_text
from tfr_arrow.errors import printable

DEST = "A folder for a catalog to share, which readers name with --catalog. By default, your cache."
COLUMNS = "The columns to copy. By default, those that average at most 256 bytes a row."
REMOVE = "Remove the catalogs of SOURCE, or the one in --dest, or with --all every one in the cache."


@reads()
def catalog(
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="[SOURCE]...", help="TFRecord files, folders or globs.")
    ] = None,
    dest: Annotated[str | None, typer.Option(metavar="FOLDER", help=DEST)] = None,
    columns: Annotated[list[str] | None, typer.Option("--columns", "-c", metavar="A,B", help=COLUMNS)] = None,
    engine: Annotated[str, typer.Option(metavar="NAME", help=ENGINE)] = "threads",
    listing: Annotated[bool, typer.Option("--list", help="List the catalogs, with their sizes.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help=REMOVE)] = False,
    everything: Annotated[bool, typer.Option("--all", help="With --remove: the whole cache.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Save a source's schema and small columns, so that later queries of them need not read the records."""
    if listing and remove:
        raise ValueError("pass --list or --remove, not both")
    if not (listing or sources or (remove and (dest or everything))):
        raise ValueError("name a SOURCE" + (", or pass --dest or --all" if remove else ", or pass --list"))
    if listing or remove:
        _list_or_remove(sources or [], dest, remove, as_json)
        return
    result = tfr.write_catalog(source_of(sources or []), dest, columns=names_in(columns), engine=engine, **options)
    if as_json:
        print_json(dataclasses.asdict(result))
        return
    covered = f"{counted(result.rows, 'row')} in {counted(len(result.files), 'file')} ({len(result.read):,} read now)"
    kept = f"{counted(len(result.columns), 'column')}, {size_text(result.bytes)}"
    print(f"catalogued {covered}: {kept} in {printable(result.folder)}")


def _list_or_remove(sources: list[str], dest: str | None, remove: bool, as_json: bool) -> None:
    from tfr_arrow._scan.catalog.cache import cached_names
    from tfr_arrow._scan.catalog.folders import Folder, cached_folder
    from tfr_arrow._scan.catalog.summaries import covers, summary_of

    folders = [Folder.at(dest)] if dest else [cached_folder(name) for name in sorted(cached_names())]
    folders = [folder for folder in folders if folder.contents() and (not sources or covers(folder, sources))]
    summaries = list(map(summary_of, folders))
    for folder in folders if remove else ():
        # A shared folder may hold other things too.
        folder.remove_all_but(()) if dest else shutil.rmtree(folder.path)
    if as_json:
        print_json([summary._asdict() for summary in summaries])
    elif remove:
        print(f"removed {counted(len(folders), 'catalog')} ({size_text(sum(each.bytes for each in summaries))})")
    elif not summaries:
        print("there are no catalogs")
    else:
        rows = [
            (each.source, f"{each.files:,}", f"{each.rows:,}", size_text(each.bytes), each.folder) for each in summaries
        ]
        print_grid([("source", "files", "rows", "size", "catalog"), *rows])
