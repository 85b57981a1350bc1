"""Bring a catalog up to date: read the files that it lacks, in tasks that each write one part.

A part counts from the moment that its index is written. So a run that was killed needs no other notes: the next one
finds those parts, and reads the rest.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace

from filelock import FileLock

from tfr_arrow._core.decoder import Columns, Decoder
from tfr_arrow._core.options import ReadOptions, warn_of_problem
from tfr_arrow._core.passes import Outcome, Pass, check_claims
from tfr_arrow._core.records import Rows, Split
from tfr_arrow._core.run import Run
from tfr_arrow._payloads.example.survey import Survey
from tfr_arrow._scan.catalog.cache import cache_folder, cached_names
from tfr_arrow._scan.catalog.folders import Folder, cached_folder, cached_folders_for, cached_name, common_folder
from tfr_arrow._scan.catalog.opening import entries_in, first_survey_in, recipe_of, surveys_of
from tfr_arrow._scan.catalog.parts import INDEX, DamagedCatalog, Entry, LaterVersion, Part, index_bytes
from tfr_arrow._scan.catalog.stamps import keys_of, local_stamp, stamp_of
from tfr_arrow._scan.catalog.surveys import with_survey
from tfr_arrow._scan.catalog.writing import PartJob, parquet_keeps, value_bytes
from tfr_arrow._scan.dividing.tasks import Runner, grouped, run_tasks
from tfr_arrow._scan.inference import infer
from tfr_arrow._scan.opening.sources import list_files, open_files, with_described_payload
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.files import DataFile
from tfr_arrow._storage.listing import Listing
from tfr_arrow._storage.stores import LocalStore, join
from tfr_arrow.errors import TFRecordError, unknown_column

SMALL_COLUMN_BYTES = 256
SAMPLED_BYTES, SAMPLED_FILES = 4 << 20, 16
# Each part costs every query a little time, so there are few, but enough to keep a cluster busy.
PARTS_WANTED, LEAST_PART_BYTES, MOST_PART_BYTES = 4, 16 << 20, 4 << 30
# The first round copies what a sample shows. The second mends the types and adds the columns that the sample missed,
# and the third drops any of those that prove large.
MOST_ROUNDS = 3
DRAFT, LOCK = ".draft", ".lock"


@dataclass(frozen=True)
class CatalogResult:
    """The result of `write_catalog`.

    - `folder` is where the catalog is, and `bytes` is its size.
    - `files` are the files that it covers, and `rows` is their number of rows.
    - `columns` are the columns of which it has a copy.
    - `read` has the files that this call read, because the catalog did not have them yet.
    """

    folder: str
    files: list[str]
    rows: int
    columns: list[str]
    bytes: int
    read: list[str] = field(default_factory=list)


def make_catalog(source: object, dest: object, columns: Columns, options: ReadOptions, runner: Runner) -> CatalogResult:
    # The caller's callbacks stay behind, in the run, since a task may go to another process.
    run, options = Run(options), options.changed(progress=False, on_problem=warn_of_problem)
    listing = list_files(source, options).without_gaps()
    for file in listing.files:
        if stamp_of(file) is None:
            raise TFRecordError("a catalog could not tell when this changes; copy it to a disk or a bucket", file.path)
    keys = keys_of(listing.files)
    if dest is not None:
        folder = Folder.at(dest, options.filesystem)
    else:
        # A catalog of a folder above these files may already have some of them.
        above = cached_folders_for([f"{common_folder(keys)}/"], cached_names())
        folder = above[0] if above else cached_folder(cached_name(common_folder(keys)))
    _refuse_data_folder(folder, listing, keys)
    with _holding(folder, is_private=dest is None):
        making = _Making(folder, listing, options, run, runner, columns, is_private=dest is None)
        try:
            return making.finish()
        finally:
            making.tidy()


def _refuse_data_folder(folder: Folder, listing: Listing, keys: Sequence[str]) -> None:
    store = folder.store
    place = os.path.realpath(store.absolute(folder.path)) if isinstance(store, LocalStore) else folder.shown
    place = join(place.replace(os.sep, "/"), "")
    for found, key in zip(listing.found, keys, strict=True):
        top = key.removesuffix(found.below)
        is_searched = found.by == "folder" and place.startswith(top) and "/." not in place[len(top) - 1 :]
        if is_searched or place == key[: key.rfind("/") + 1]:
            raise ValueError(
                f"a catalog in {folder.shown!r} would be taken for data; give it a dest outside the source"
            )


@contextmanager
def _holding(folder: Folder, *, is_private: bool) -> Iterator[None]:
    """On a disk, a second run waits for the first, whose unfinished files it would otherwise remove."""
    if is_private:
        for path in (os.path.dirname(cache_folder()), cache_folder(), folder.path):
            os.makedirs(path, 0o700, exist_ok=True)
    folder.store.make_folder(folder.path)
    if isinstance(folder.store, LocalStore):
        with FileLock(folder.store.absolute(join(folder.path, LOCK)), mode=0o600 if is_private else 0o666):
            yield
    else:
        yield


class _Making:
    """One call's work. `fresh` names the parts that it has written, and `read` has the files that it read for them.

    `foreign` names the parts of later versions, which it must leave alone.
    """

    def __init__(
        self,
        folder: Folder,
        listing: Listing,
        options: ReadOptions,
        run: Run,
        runner: Runner,
        columns: Columns,
        *,
        is_private: bool,
    ) -> None:
        self.folder, self.runner, self.columns, self.is_private = folder, runner, columns, is_private
        self.files, self.claims = listing.files, listing.claims
        found, damaged = folder.parts()
        self.foreign = [name for name, damage in damaged.items() if isinstance(damage, LaterVersion)]
        self.parts = list(filter(_is_intact, found))
        self.fresh: set[str] = set()
        self.read: dict[int, DataFile] = {}
        self.options = options = with_described_payload(options)
        self.recipe = recipe_of(listing, options)
        self.source = open_files(listing, options, is_known=first_survey_in(self.entries) is not None).within(run)
        if self.source.format.name != "tfrecord" or not self.source.decoder.one_row_per_record:
            kind = "TensorBoard logs" if self.source.format.name == "tfrecord" else f"{self.source.format.title} files"
            raise TFRecordError(f"a catalog is for TFRecord data sets, not {kind}", self.files[0].path)
        decoder = self.source.decoder
        self.blank = decoder if decoder.findings is None else with_survey(decoder, Survey.blank(), exact=False)
        self.row_bytes: dict[str, float] = {}

    @property
    def entries(self) -> dict[int, Entry]:
        entries = entries_in(self.parts, self.files, self.recipe, self.options)
        return {number: entry for number, entry in entries.items() if entry.is_decoded}

    def finish(self) -> CatalogResult:
        entries = self.entries
        decoder = self._learnt(entries)
        if new := [file for file in self.files if file.number not in entries]:
            decoder = self._sampled(decoder, new)
        else:
            self._check_columns(decoder)
        for _ in range(MOST_ROUNDS):
            chosen = self._chosen(decoder, entries)
            if not (due := self._due(decoder, chosen, entries)):
                break
            self._catalogue(due, decoder, chosen)
            entries = self.entries
            decoder = self._learnt(entries)
            self._check_columns(decoder)
        counts = Counter({number: entry.rows for number, entry in entries.items()})
        covered = [file for file in self.files if file.number in entries]
        check_claims(replace(self.source, claims=self.claims), list(map(Split.whole, covered)), counts)
        parts = {entry.part for entry in entries.values()}
        held = [name for name in decoder.schema().names if all(part.holds(decoder.schema((name,))) for part in parts)]
        size = sum(file.size for part in parts for file in part.files.values())
        paths, read = ([file.path for file in files] for files in (covered, self.read.values()))
        return CatalogResult(self.folder.shown, paths, counts.total(), held if parts else [], size, read)

    def _learnt(self, entries: Mapping[int, Entry]) -> Decoder:
        """The decoder whose schema fits the files that the catalog has so far."""
        decoder = self.blank
        for survey in surveys_of(self.files, entries):
            decoder = decoder if survey is None else decoder.learn(survey, 0)
        return decoder

    def _sampled(self, decoder: Decoder, files: list[DataFile]) -> Decoder:
        """Guess the schema, and measure the columns, from the starts of some files."""
        files = files[:: -(-len(files) // SAMPLED_FILES)]
        source = replace(self.source, files=files, decoder=decoder, claims=()).quietly()
        decoder = infer(source, None, sample=SAMPLED_BYTES).source.decoder

        def measure(rows: Rows) -> Outcome:
            located = decoder.locate(rows, None)
            fitted = decoder.learn(located.findings)
            names = tuple(name for name in fitted.schema().names if name not in fitted.conflicts())
            batch = fitted.build(located, names)
            return Outcome(len(batch), dict(zip(batch.schema.names, map(value_bytes, batch.columns), strict=True)))

        sizes, rows = Counter[str](), 0
        samples = source.container.samples(files, SAMPLED_BYTES // len(files), spread=False)
        for outcome in Pass(source).sample(measure, samples) if self.columns is None else ():
            sizes.update(outcome.value)
            rows += outcome.rows
        self.row_bytes = {name: size / rows for name, size in sizes.items() if rows}
        return decoder

    def _check_columns(self, decoder: Decoder) -> None:
        schema = decoder.schema()
        for name in self.columns or ():
            if name not in schema.names and name not in self.source.partitions.types:
                raise unknown_column(name, schema.names)
        for conflict in decoder.conflicts(self.columns or ()).values():
            raise TFRecordError(f"{conflict.reason}; leave it out of columns", conflict.path)

    def _chosen(self, decoder: Decoder, entries: Mapping[int, Entry]) -> tuple[str, ...]:
        """The columns to copy. One that nothing has measured yet is taken to be small."""
        conflicts = decoder.conflicts(self.columns)
        schema = decoder.schema(self.columns)
        names = tuple(each.name for each in schema if each.name not in conflicts and parquet_keeps(each.type))
        if self.columns is not None:
            return names
        sizes, rows = Counter[str](), Counter[str]()
        for part in {entry.part for entry in entries.values()}:
            for name, size in part.index["row_bytes"].items():
                sizes[name] += size * part.first_rows[-1]
                rows[name] += part.first_rows[-1]
        unmeasured = [name for name in names if not rows[name] and name not in self.row_bytes]
        if unmeasured and not self.read and not self.row_bytes:  # The catalog was made with `columns`.
            self._sampled(decoder, list(self.files))
        self.row_bytes |= {name: sizes[name] / rows[name] for name in names if rows[name]}
        return tuple(name for name in names if self.row_bytes.get(name, 0) <= SMALL_COLUMN_BYTES)

    def _due(self, decoder: Decoder, chosen: tuple[str, ...], entries: Mapping[int, Entry]) -> list[DataFile]:
        """The files that no part covers, or whose part lacks a chosen column or was just made with one too many.

        A file that was read and still has no entry is damaged, and is left out.
        """
        schema = decoder.schema(chosen)
        good = {
            part
            for part in {entry.part for entry in entries.values()}
            if part.holds(schema) and (part.name not in self.fresh or part.positions.keys() <= set(chosen))
        }
        return [
            file
            for file in self.files
            if (entries[file.number].part not in good if file.number in entries else file.number not in self.read)
        ]

    def _catalogue(self, files: list[DataFile], decoder: Decoder, chosen: tuple[str, ...]) -> None:
        """Read these files, and add a part for each group of them."""
        source, store = replace(self.source, decoder=decoder, claims=()), self.folder.store
        assert source.run is not None
        share = sum(file.size for file in files) // max(PARTS_WANTED, self.runner.slots)
        # With some room to spare, shards that differ a little in size do not make an extra part.
        tasks = grouped(map(Split.whole, files), min(max(share + share // 16, LEAST_PART_BYTES), MOST_PART_BYTES))
        with closing(
            run_tasks(self.runner, PartJob(self.folder, self.blank, chosen), ScanPlan(source), tasks)
        ) as results:
            for task, (name, index, problems) in results:
                for problem in problems:
                    source.run.report(problem)
                index |= {"recipe": self.recipe, "row_bytes": self.row_bytes | index["row_bytes"]}
                path = join(self.folder.path, name)
                if any(store.entry(path + suffix) is None for suffix in index["sizes"]):
                    raise TFRecordError(
                        "a finished part is missing; give a dest that all machines share", store.shown(path)
                    )
                self._commit(path, index_bytes(index), list(index["sizes"]))
                self.parts.append(Part.load(name, self.folder.contents()[name]))
                self.fresh.add(name)
                self.read |= {split.file.number: split.file for split in task.splits}

    def _commit(self, path: str, index: bytes, suffixes: list[str]) -> None:
        """An object appears whole by itself. A file on a disk does so by being renamed."""
        store = self.folder.store
        with store.create(path + (DRAFT if store.is_local else INDEX)) as file:
            file.write(index)
        for suffix in [DRAFT, *suffixes] if self.is_private else ():
            os.chmod(path + suffix, 0o600)
        if store.is_local:
            store.sync(path + DRAFT)
            store.move(path + DRAFT, path + INDEX)

    def tidy(self) -> None:
        """Remove what is unfinished or damaged, and the parts whose every file has changed or has a newer entry."""
        current = dict(zip(keys_of(self.files), map(stamp_of, self.files), strict=True))
        newest: dict[tuple[str, str], str] = {}
        for part in sorted(self.parts, key=lambda part: part.name):
            for key, stamp in zip(part.index["keys"], part.index["stamps"], strict=True):
                # Another machine may see files that this one cannot, so only the user's own cache forgets those.
                now = current.get(key) or (local_stamp(key) if self.is_private and os.path.isabs(key) else stamp)
                if stamp and stamp == now:
                    newest[key, part.index["recipe"]] = part.name
        with suppress(OSError):
            self.folder.remove_all_but([*newest.values(), *self.foreign])


def _is_intact(part: Part) -> bool:
    with suppress(DamagedCatalog):
        part.check()
        return True
    return False
