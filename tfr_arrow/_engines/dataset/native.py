"""The view that Arrow's C++ scans: a real dataset of IPC files, each decoded from a part when it is opened."""

import os
import tempfile
from contextlib import closing
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from tfr_arrow._core.decoder import RowFilter
from tfr_arrow._core.partitions import parsed, readable
from tfr_arrow._engines.handover import guarded, visit
from tfr_arrow._payloads.categories import with_one_dictionary
from tfr_arrow._scan.dividing.parts import Parts
from tfr_arrow._scan.filters.arrow import guarantee
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.files import DataFile


def native_dataset(parts: Parts, row_filter: RowFilter | None) -> ds.FileSystemDataset:
    view = _IpcView(parts, row_filter)
    folders = [tuple(cut.file.partition.items()) for cut in parts.cuts]
    one_of_each = dict(zip(folders, parts.cuts, strict=True))
    expressions = {key: partition_expression(parts.plan, cut.file) for key, cut in one_of_each.items()}
    partitions = [expressions[key] for key in folders]
    return ds.FileSystemDataset.from_paths(
        list(view.index_of), parts.plan.schema, ds.IpcFileFormat(), fs.PyFileSystem(view), partitions
    )


def partition_expression(plan: ScanPlan, file: DataFile) -> ds.Expression:
    return guarantee({key: parsed([text], plan.folder_types[key])[0] for key, text in plan.constants(file).items()})


class _IpcView(fs.FileSystemHandler):
    def __init__(self, parts: Parts, row_filter: RowFilter | None) -> None:
        self.parts, self.row_filter = parts, row_filter
        self.index_of: dict[str, int] = {}
        for index, cut in enumerate(parts.cuts):
            name = readable(cut.file.path)
            while name in self.index_of:
                name += f"#{index}"
            self.index_of[name] = index

    def open_input_file(self, path: str) -> pa.NativeFile:
        """Arrow reads only the columns and batches that it needs from a file, so the part waits on disk."""
        with visit(), tempfile.TemporaryDirectory(prefix="tfr_arrow-", ignore_cleanup_errors=True) as folder:
            plan, spool = self.parts.at(self.index_of[path]), os.path.join(folder, "part.arrow")
            if plan.source.container.uses_arrow_threads:  # This is one of them, and would wait for itself.
                plan = plan.with_options(threads=1)
            batches = guarded(plan.batches(None, self.row_filter))
            with closing(batches), pa.ipc.new_file(spool, plan.schema) as writer:
                for batch in with_one_dictionary(plan.schema, batches, folder):
                    writer.write_batch(batch)
            return pa.OSFile(spool)  # It stays readable once its name is gone.

    open_input_stream = open_input_file

    def get_type_name(self) -> str:
        return "tfr_arrow"

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: list[str]) -> list[fs.FileInfo]:
        return [
            fs.FileInfo(path, fs.FileType.File if path in self.index_of else fs.FileType.NotFound) for path in paths
        ]

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise NotImplementedError("this file system only shows a dataset's parts, for reading")

    get_file_info_selector = create_dir = delete_dir = delete_dir_contents = delete_root_dir_contents = _refuse
    delete_file = move = copy_file = open_output_stream = open_append_stream = _refuse
