"""Write each file of a source again, edited, under its own name: in one process, or as tasks that can resume."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from tfr_arrow._core.formats import Source
from tfr_arrow._core.options import ReadOptions, WriteOptions, warn_of_problem
from tfr_arrow._core.outputs import Output, Part, Sink
from tfr_arrow._core.passes import Pass, check_claims
from tfr_arrow._core.run import Run
from tfr_arrow._core.sizes import CHUNK_BYTES
from tfr_arrow._kernels.frame_layout import OVERHEAD
from tfr_arrow._payloads.tfds.editing import updated_info
from tfr_arrow._scan.dividing.tasks import Notes, Runner, grouped, run_first_pass
from tfr_arrow._scan.exact import with_exact_plan
from tfr_arrow._scan.opening.sources import list_files, open_listed
from tfr_arrow._scan.opening.tfds import FEATURES, INFO, TfdsListing
from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.compress import compression_by_name
from tfr_arrow._storage.destinations import Destination
from tfr_arrow._storage.files import Borrowed, DataFile
from tfr_arrow._storage.listing import Listing
from tfr_arrow._storage.outputs import OutputSet, WriteResult
from tfr_arrow._storage.own_input import Inputs
from tfr_arrow._storage.replacing import Replacements, ResumableReplacements
from tfr_arrow._storage.resumable import FinishedPart
from tfr_arrow._storage.stores import join
from tfr_arrow._write.arranging import Block, write_blocks
from tfr_arrow._write.editing import Changes, Edit
from tfr_arrow._write.mirroring import Mirror
from tfr_arrow._write.tasks import Written, finished, job_digests, run_writes, task_bytes
from tfr_arrow.errors import TFRecordError


def rewrite_source(
    given: Any, place: Destination, changes: Changes, options: ReadOptions, runner: Runner | None,
    *, overwrite: bool, resume: bool,
) -> WriteResult:  # fmt: skip
    """With no `runner`, the files are written in turn, and the source is usually read only once."""
    store, job = place.store, changes.digest if overwrite or resume else ""
    # A source that a kill left half replaced cannot be listed until that commit is finished.
    is_set = overwrite and (place.shards or place.path.endswith("/"))
    were_ours = Replacements(store, posixpath.dirname(place.path), (), True, job).finish_interrupted() if is_set else []

    listing = list_files(given, options).without_gaps()
    # Tasks get options without the caller's callbacks, which cannot be sent to other processes.
    sent = options.changed(progress=False, on_problem=warn_of_problem) if runner else options
    source = open_listed(listing, sent).within(Run(options))
    if runner and any(isinstance(file.origin, Borrowed) for file in source.files):
        raise ValueError("clusters and resume need files that can be opened again by name")
    _refuse_other_sources(source)
    mirror = Mirror.of(listing, source, place)
    paths = [store.shown(join(mirror.folder, name)) for name in mirror.names]
    entries = store.each(store.entry, [join(mirror.folder, name) for name in mirror.names])
    in_place = Inputs(source.files).are_among(store, filter(None, entries))
    if in_place and were_ours:
        if not all(were_ours):
            reason = "another rewrite was interrupted here, and has now been finished; run this one again to add it"
            raise TFRecordError(reason, store.shown(mirror.folder))
        return WriteResult(paths, ScanPlan(source).count())

    tfds = _tfds_files(listing, mirror)
    if FEATURES in tfds and (changes.values or changes.dropped):
        if options.payload != "auto":
            raise ValueError("set and drop follow a TFDS folder's own features; leave payload out")
        changes = replace(changes, tfds_features=_content(mirror.beside[tfds[FEATURES]]))
    copies = mirror.companions(in_place=in_place)
    described = [name for kind, name in tfds.items() if kind == INFO or changes.tfds_features]
    outputs = Replacements(store, mirror.folder, [*{*mirror.names, *copies, *described}], overwrite, job)
    outputs.keep_out_of(source.files, mirror.names)
    work = _Rewriting(changes, outputs, mirror.names[0] if mirror.renamed else None, durable=resume)

    def publish(outputs: OutputSet, edit: Edit, parts: Sequence[FinishedPart], notes: Notes) -> WriteResult:
        contents = {name: _pieces(file) for name, file in copies.items()}
        contents |= {tfds[name]: [text] for name, text in _tfds_texts(listing, edit, parts).items()}
        others = finished(store, (_written(outputs, pieces) for pieces in contents.values()))
        notes["beside"] = {"parts": others}
        named = zip([*mirror.names, *contents], [*parts, *others], strict=True)
        outputs.publish({name: join(mirror.folder, part.temporary) for name, part in named})
        return WriteResult(paths, sum(part.rows for part in parts))

    def in_turn(plan: ScanPlan) -> WriteResult:
        outputs.discard()
        edit = Edit(plan, changes)
        return publish(outputs, edit, work.write(edit), {})

    def in_tasks(runner: Runner, outputs: OutputSet, notes: Notes) -> WriteResult:
        tasks = grouped(source.splits, task_bytes(source))
        plan, tasks = run_first_pass(source, tasks, None, runner, notes)
        edit = Edit(plan, changes)
        return publish(outputs, edit, run_writes(work, plan, plan.schema, tasks, runner, notes), notes)

    if not resume:
        with outputs:
            return in_tasks(runner, outputs, {}) if runner else with_exact_plan(source, None, None, in_turn)
    assert runner is not None
    digests = job_digests(source, {"set, drop or filter": job}, WriteOptions(), None)
    with ResumableReplacements(outputs, digests) as resumable:
        if resumable.finished:
            return WriteResult(paths, resumable.finished.rows)
        return in_tasks(runner, resumable, resumable.journal)


@dataclass(frozen=True)
class _Rewriting:
    """Writes a hidden, edited copy of each of a plan's files. `new_name` is set if the user chose the output's name."""

    changes: Changes
    outputs: OutputSet
    new_name: str | None
    durable: bool

    def __call__(self, plan: ScanPlan) -> Written:
        run = (plan.source.run or Run(plan.source.options)).rehearsal(keeps=True)
        return self.write(Edit(plan.within(run), self.changes)), run.problems

    def write(self, edit: Edit) -> list[FinishedPart]:
        plan, source = edit.plan, edit.plan.source
        assert source.run is not None
        sink = Sink(self.outputs.store, self.outputs.temporary, source.options.workers)
        outputs = [self._output_for(source, split.file) for split in plan.splits]
        whole = replace(plan.scan_pass(edit.columns, None, None), source=replace(source, claims=()))
        parts, counts = [], Counter[int]()
        with source.run.showing_progress(sum(split.file.size for split in plan.splits)):
            for split, output in zip(plan.splits, outputs, strict=True):
                scan_pass = replace(whole, splits=[split], chunk_bytes=source.largest_chunk)
                parts += write_blocks(_blocks(scan_pass, edit), output.copier(edit.opening, sink), output, sink)
                counts.update(scan_pass.counts)
                if self.durable:
                    sink.store.sync(parts[-1].path)
        check_claims(source, plan.splits, counts)
        return finished(sink.store, parts)

    def _output_for(self, source: Source, file: DataFile) -> Output:
        """A file keeps its compression, unless its new name ends in another compression's suffix."""
        compression = source.format.compression_of(file, source.options)
        if self.new_name and (named := compression_by_name(self.new_name)) != compression_by_name(file.path):
            compression = named if source.format.is_sequential else compression
        place, options = Destination(self.outputs.store, "part"), WriteOptions(compression=compression)
        try:
            return source.format.output_class().at(place, options)
        except ValueError as error:
            raise TFRecordError(f"its compression cannot be kept: {error}; convert it first", file.path) from None


def _blocks(scan_pass: Pass, edit: Edit) -> Generator[Block, None, None]:
    with closing(scan_pass.run(edit.work)) as outcomes:
        yield from (outcome.value for outcome in outcomes)


def _refuse_other_sources(source: Source) -> None:
    if not source.format.holds_records:
        raise ValueError(f"rewrite edits TFRecord and ArrayRecord; for {source.format.title}, use convert or sql -o")
    if not source.decoder.one_row_per_record:
        raise ValueError("rewrite does not edit TensorBoard logs; convert with a filter writes a smaller log")


def _tfds_files(listing: Listing, mirror: Mirror) -> dict[str, str]:
    """Where the files that describe a TFDS folder go."""
    if not isinstance(listing, TfdsListing):
        return {}
    if listing.lacks_shards:
        raise ValueError(f"rewrite needs all of a TFDS split's shards to keep {INFO} true; use convert for a part")
    if mirror.renamed:
        raise ValueError("a TFDS folder's shards must keep their names; name a folder as the destination")
    names = {file.path: name for name, file in mirror.beside.items()}
    return {name: names[listing.sidecars[name].path] for name in (INFO, FEATURES) if name in listing.sidecars}


def _tfds_texts(listing: Listing, edit: Edit, parts: Sequence[FinishedPart]) -> Mapping[str, bytes]:
    if not isinstance(listing, TfdsListing):
        return {}
    shards, framing = defaultdict(list), OVERHEAD * edit.plan.source.format.is_sequential
    for file, part in zip(listing.files, parts, strict=True):
        shards[listing.splits[file.path]].append((part.rows, max(part.size - framing * part.rows, 0)))
    gone = [name for name in edit.changes.dropped if name not in edit.changes.values]
    texts = {INFO: updated_info(_content(listing.sidecars[INFO]), shards, gone)}
    return texts | ({FEATURES: edit.description.text()} if edit.description else {})


def _content(file: DataFile) -> bytes:
    return b"".join(_pieces(file))


def _pieces(file: DataFile) -> Iterable[bytes]:
    return (file.read(start, CHUNK_BYTES) for start in range(0, file.size, CHUNK_BYTES))


def _written(outputs: OutputSet, pieces: Iterable[bytes]) -> Part:
    with outputs.store.create(path := outputs.temporary()) as file:
        file.writelines(pieces)
    return Part("", path)
