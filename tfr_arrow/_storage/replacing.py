"""Output sets for a job that may replace its own source, and so must not be done twice by mistake."""

import os
import posixpath
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice

from tfr_arrow._storage import commit
from tfr_arrow._storage.outputs import NamedOutputs, OutputSet
from tfr_arrow._storage.resumable import FinishedPart, ResumableOutputs
from tfr_arrow._storage.stores import LocalStore, Store, join

# This leaves room under the lowest usual limit on open files.
MOST_HELD_OPEN = 128


class Replacements(NamedOutputs):
    """Exactly these names. The set's id does not depend on them, since after a kill they may not all be listed.

    `job` is a digest of the work. It goes into the name of the commit's marker, for the next run to compare.
    """

    def __init__(self, store: Store, folder: str, names: Sequence[str], overwrite: bool, job: str) -> None:
        # One file shares its lock with any other write of it.
        name = names[0] if len(names) == 1 and "/" not in names[0] else ""
        OutputSet.__init__(self, store, folder, name, re.escape(name) or "/", overwrite=overwrite)
        self._wanted = set(names)
        self._job_id = f"{self.set_id}-{job}"
        self._write_id = self._job_id + secrets.token_hex(6)

    def publish(self, files: Mapping[str, str]) -> list[str]:
        """A disk frees a removed file's blocks when it is closed. That is slow, so it is kept out of the commit."""
        with ExitStack() as held:
            if isinstance(self.store, LocalStore) and os.name == "posix":
                for name in islice(files, MOST_HELD_OPEN):
                    with suppress(OSError):
                        descriptor = os.open(self.store.absolute(join(self.folder, name)), os.O_RDONLY | os.O_NONBLOCK)
                        held.callback(os.close, descriptor)
            return super().publish(files)

    def finish_interrupted(self) -> list[bool]:
        """Finish each commit that a kill left in the folder, and say for each whether it was of this same job."""
        write_ids = commit.unfinished_commits(self.store, self.folder, self.set_id)
        if write_ids:
            with self:
                pass
        return [write_id.startswith(self._job_id) for write_id in write_ids]


class ResumableReplacements(ResumableOutputs, Replacements):
    def _are_there(self, parts: Mapping[str, FinishedPart]) -> bool:
        """A task's part does not say which folder it goes to, so the folder is taken from the part's final name."""
        return super()._are_there({name: part._replace(below=posixpath.dirname(name)) for name, part in parts.items()})
