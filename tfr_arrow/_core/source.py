"""An opened source: its files, the container that reads them and the decoder for their records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from tfr_arrow._core.options import ReadOptions
from tfr_arrow._core.decoder import Decoder
from tfr_arrow._core.partitions import Partitions
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import CountClaim
from tfr_arrow._core.records import CHUNK_BYTES, Read, Split


class Container(Protocol):
    def can_split(self, file: DataFile) -> bool:
        """Whether a `Split` may cover part of this file."""

    def narrowed(self, files: Sequence[DataFile]) -> "Container":
        """One that holds nothing about other files."""

    def streams(self, splits: Iterable[Split], chunk_bytes: int) -> Iterator[Iterator[Read]]:
        """The reads of the splits, in order, in streams that may be drawn side by side. No I/O until one is drawn."""

    def samples(self, files: Sequence[DataFile], size: int, chunk_bytes: int) -> Iterator[Iterator[Read]]:
        """Streams of reads of about `size` bytes of each file's records. Only called for a decoder that infers."""


@dataclass(frozen=True)
class Source:
    """`known_counts` has the records in a file, by its number, where that is known without reading it.

    `passed_over` has the paths of the files that lay in the source's folders, or matched its globs, and are not data.
    """

    files: Sequence[DataFile]
    container: Container
    decoder: Decoder
    options: ReadOptions
    partitions: Partitions
    claims: Sequence[CountClaim] = ()
    known_counts: Mapping[int, int] = field(default_factory=dict)
    passed_over: Sequence[str] = ()

    @cached_property
    def splits(self) -> list[Split]:
        return [Split.whole(file) for file in self.files]

    @property
    def largest_chunk(self) -> int:
        """Python's share of the time falls as chunks grow, until they outgrow the cache or are too few to share."""
        local_bytes = sum(file.size for file in self.files if file.is_local)
        return min(max(local_bytes // (8 * self.options.workers), CHUNK_BYTES), 2 * CHUNK_BYTES)
