"""The functions that put ordinary files, such as pictures, into a dataset and take them out again."""

import os
from collections.abc import Callable
from contextlib import closing
from typing import Any, Unpack

from tfr_arrow._core.options import ReadKeywords, ReadOptions, WriteKeywords, WriteOptions, public, require_at_least
from tfr_arrow._core.run import Run
from tfr_arrow._engines.files.extracting import Extraction, Selector
from tfr_arrow._engines.files.packing import SCHEMA, Folder
from tfr_arrow._formats.registry import format_to_write
from tfr_arrow._scan.exact import with_exact_plan
from tfr_arrow._scan.filters.conditions import Filter, check_filter
from tfr_arrow._scan.opening.sources import open_source
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.destinations import STANDARD_OUTPUT, destination, destination_store
from tfr_arrow._storage.locating import store_for
from tfr_arrow._storage.loose_files import LooseFiles
from tfr_arrow._storage.outputs import WriteResult
from tfr_arrow._write.plan import holding, output_at, publish, write_batches

ROW_COLUMN = "tfr_arrow.row"


@public
def pack(
    folder: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    to: str | None = None,
    progress: bool | Callable[[int, int], object] = False,
    **options: Unpack[WriteKeywords],
) -> WriteResult:
    """Write a row for each file in a folder and its subfolders, or for each file that a glob matches.

    The columns are `path` (the file's path within the folder), `folder` (that path without the file's name) and `data`
    (the file's bytes). Names that begin with a dot are left out.

    `dest` and `to` are as for `convert`, except that a `dest` that is a folder gets TFRecord files by default.
    """
    writing = WriteOptions(**options)
    place = destination(dest, writing.filesystem)
    output = output_at(format_to_write(to, place.path, for_folders="tfrecord"), place, writing)
    run = Run(ReadOptions(progress=progress, threads=writing.threads))
    found = Folder.listed(*store_for(folder, writing.filesystem))
    with holding(output) as (output, outputs, sink), closing(found.batches(run)) as batches:
        outputs.keep_out_of(found.files, output.likely_names)
        return publish(output, outputs, write_batches(output, SCHEMA, batches, sink, len(found.entries)))


@public
def extract(
    source: Any,
    dest: str | os.PathLike[str],
    *,
    column: str = "data",
    name_by: str | None = None,
    filter: "Filter | None" = None,
    n_rows: int | None = None,
    overwrite: bool = False,
    **options: Unpack[ReadKeywords],
) -> WriteResult:
    """Save each value of a column as a file in the folder `dest`. The files appear once all are complete.

    - `column` is the column of bytes or text to save.
    - `name_by` is a column that names the files. By default, each is named after its row's number. Names are made
      unique and safe, and get the extension that suits the content, such as `.jpg`.
    - `filter` and `n_rows` choose the rows, as in `read_table`.
    - `overwrite=True` replaces files that have the same names, and leaves all others.

    The result lists the files in row order, and counts the rows that gave at least one.
    """
    require_at_least(0, "n_rows", n_rows)
    check_filter(filter)
    if dest == STANDARD_OUTPUT:
        raise ValueError("extract writes a folder of files; the command `get` prints one value")
    reading = ReadOptions(**options)
    row_column = reading.row_index_name or ROW_COLUMN
    store, folder = destination_store(dest, reading.filesystem)
    if (entry := store.entry(folder.rstrip("/") or "/")) and not entry.is_folder:
        raise NotADirectoryError(f"{store.shown(entry.path)!r} is a file; name a folder to extract into")
    opened = open_source(source, reading.changed(row_index_name=row_column))
    names = None if name_by is None else Selector.of(name_by, opened)
    extraction = Extraction(Selector.of(column, opened), names, row_column)
    with LooseFiles(store, folder.rstrip("/") or "/", overwrite) as outputs:

        def write(plan: ScanPlan) -> WriteResult:
            outputs.discard()
            with closing(plan.batches(extraction.columns, plan.bound(filter), n_rows)) as batches:
                return extraction.write(plan, batches, outputs)

        return with_exact_plan(opened, extraction.columns, filter, write)
