"""Make file names of users' text, which stay inside their folder and differ from each other on every file system."""

import os
import posixpath
import re
import unicodedata

from tfr_arrow._storage.commit import MARKERS
from tfr_arrow._storage.outputs import LONGEST_NAME

# A longer path loses its folders, since it might be more than the system can open.
LONGEST_PATH = 700
LONGEST_EXTENSION = 16
OWN_PREFIX = MARKERS.partition("-")[0]
# Control characters, backslashes, bytes that are not UTF-8, a name of only dots, and the start of our own hidden names.
UNSAFE = rf"[\0-\x1f\x7f\\\udc80-\udcff]|^\.(?=\.*\Z)|^(?={re.escape(OWN_PREFIX)})."
UNSAFE_ON_WINDOWS = r'|[:*?"<>|]|[. ]\Z|^(?=(?:con|prn|aux|nul|com[0-9]|lpt[0-9]) *(?:\.|\Z)).'
_UNSAFE = re.compile(UNSAFE + UNSAFE_ON_WINDOWS * (os.name == "nt"), re.IGNORECASE)


def folded(name: str) -> str:
    """A form that is the same for any two names that some file system takes for one."""
    if not name.isascii():
        name = unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).upper().casefold())
        name = "".join(character for character in name if unicodedata.category(character) != "Cf")
    return name.lower().rstrip(". ")


def safe_path(text: str) -> str:
    """A relative path with no way upwards, or "" if the text names nothing. Unsafe characters become `%XX`."""
    names = [_UNSAFE.sub(_escaped, name) for name in text.split("/") if name not in ("", ".")]
    path = "/".join(names)
    return path if len(path.encode()) <= LONGEST_PATH else names[-1]


def _escaped(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogateescape"))


class UniqueNames:
    """Hands out paths below one folder. A file or folder whose name is taken gets `~2`, `~3` and so on."""

    def __init__(self) -> None:
        # For each name that is taken, folded, the last number that was tried for it.
        self._taken: dict[str, int] = {}
        self._folders = {"": ""}

    def take(self, path: str) -> str:
        """`path` must come from `safe_path`."""
        wanted_folder, _, name = path.rpartition("/")
        if wanted_folder not in self._folders:
            self._folders[wanted_folder] = self.take(wanted_folder) + "/"
        folder = self._folders[wanted_folder]
        candidate = folder + _fitted(name, "")
        first_key = key = folded(candidate)
        while key in self._taken:
            self._taken[first_key] += 1
            candidate = folder + _fitted(name, f"~{self._taken[first_key]}")
            key = folded(candidate)
        self._taken[key] = 1
        return candidate


def _fitted(name: str, mark: str) -> str:
    """The name with a mark before its extension, and cut short if it is too long for a file system."""
    if not mark and len(name.encode()) <= LONGEST_NAME:
        return name
    stem, extension = posixpath.splitext(name)
    if len(extension) > LONGEST_EXTENSION:
        stem, extension = name, ""
    room = LONGEST_NAME - len(f"{mark}{extension}".encode())
    return stem.encode()[:room].decode(errors="ignore") + mark + extension
