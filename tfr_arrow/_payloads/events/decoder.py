"""The decoder for `payload="event"`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfr_arrow._core.arrays import array_of_numbers, batch_of, numbers_of
from tfr_arrow._core.decoder import Columns, Decoder, Located, narrowed
from tfr_arrow._core.records import Records, Rows
from tfr_arrow._payloads.events.messages import parser_of
from tfr_arrow._payloads.events.values import AUDIO, HISTOGRAM, IMAGE, Summaries
from tfr_arrow._payloads.nested import filled_rows, has_content, lengths_of, list_parts, picked, valid_rows

RUN = "run"
SCHEMA = pa.schema(
    {
        RUN: pa.string(),
        "tag": pa.string(),
        "step": pa.int64(),
        "wall_time": pa.float64(),
        "kind": pa.string(),
        "value": pa.float64(),
        "text": pa.string(),
        "histogram": HISTOGRAM,
        "image": IMAGE,
        "audio": AUDIO,
        "tensor": pa.binary(),
        "plugin_content": pa.binary(),
    }
)
# Takes a run and some tags, and returns the first plugin that the run names for each tag.
FindPlugins = Callable[[str, Collection[str]], Mapping[str, str]]


class Events:
    """A chunk's events, and their summary values end to end."""

    def __init__(self, records: Records, max_depth: int) -> None:
        self.batch, self.records, self.problems = parser_of("Event", max_depth).records(records)
        offsets, self.values = list_parts(self.batch["summary"].field("value"))
        # Mostly each event has one value, but for the first few of a file. Then nothing need be gathered.
        first = max(len(self.batch) - len(self.values), 0)
        lengths = np.diff(offsets)
        self.is_one_each = len(self.batch) >= len(self.values) and bool((lengths[first:] == 1).all())
        self.event_of_value = (
            np.arange(first, len(lengths)) if self.is_one_each else np.repeat(np.arange(len(lengths)), lengths)
        )
        self.plugins = self.values.field("metadata").field("plugin").field("name")

    def for_each_value(self, name: str) -> pa.Array:
        if self.is_one_each:
            return self.batch[name].slice(len(self.batch) - len(self.values))
        return array_of_numbers(numbers_of(self.batch[name])[self.event_of_value])

    @cached_property
    def tags(self) -> pa.Array:
        """Old tensor summaries have the name of a graph's node in place of a tag."""
        tags, node_names = self.values.field("tag"), self.values.field("node_name")
        if not has_content(node_names):
            return tags
        return pc.if_else(array_of_numbers(lengths_of(tags) == 0), node_names, tags)

    def first_plugins(self) -> dict[str, str]:
        """The plugin that is first named for each tag."""
        firsts = self.first_of_each_tag(filled_rows(self.plugins))
        return {tag: self.plugins[row].as_py() for tag, row in firsts.items()}

    def first_of_each_tag(self, rows: np.ndarray) -> dict[str, int]:
        """Each tag's first row among `rows`, which must be sorted."""
        numbers, tags = _numbered(picked(self.tags, rows))
        return dict(zip(tags, rows[np.unique(numbers, return_index=True)[1]].tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class EventDecoder(Decoder):
    """The `run` column is left null, to be filled from each file's partition."""

    find_plugins: FindPlugins
    max_depth: int

    payload = "event"
    one_row_per_record = False
    reads_events = from_features = True

    def schema(self, columns: Columns = None) -> pa.Schema:
        return narrowed(SCHEMA, columns)

    def locate(self, rows: Rows, columns: Columns) -> Located:
        assert isinstance(rows, Records)
        events = Events(rows, self.max_depth)
        good = events.records
        places = Rows(good.files, good.file_numbers, good.numbers, good.offsets)  # Less to gather for each value.
        return Located(places, events.problems, work=events, record_of_row=events.event_of_value)

    def build(self, located: Located, columns: Columns) -> pa.RecordBatch:
        events: Events = located.work
        schema, count = self.schema(columns), len(events.values)
        arrays, values = [], None
        for name in schema.names:
            if name == RUN:
                arrays.append(pa.nulls(count, pa.string()))
            elif name == "tag":
                arrays.append(events.tags)
            elif name in ("step", "wall_time"):
                arrays.append(events.for_each_value(name))
            else:
                values = values or Summaries(events.values, *self._plugins(events), self.max_depth)
                arrays.append(getattr(values, name)())
        return batch_of(arrays, schema, count)

    def _plugins(self, events: Events) -> tuple[np.ndarray, list[str]]:
        """Each value's plugin, as an index into names. Some writers name it on a tag's first value only."""
        plugins, names = np.zeros(len(events.values), np.int64), [""]
        if has_content(events.plugins):
            plugins, names = _numbered(events.plugins)
        rows = valid_rows(events.values.field("tensor"))
        rows = rows[plugins[rows] == names.index("")] if "" in names else rows[:0]
        if not len(rows):
            return plugins, names
        numbers = {name: number for number, name in enumerate(names)}
        file_numbers = events.records.file_numbers[events.event_of_value[rows]]
        for file_number in np.unique(file_numbers).tolist():
            in_file = rows[file_numbers == file_number]
            tag_numbers, tags = _numbered(picked(events.tags, in_file))
            found = self.find_plugins(events.records.files[file_number].partition[RUN], tags)
            of_tag = np.array([numbers.setdefault(found.get(tag, ""), len(numbers)) for tag in tags])
            plugins[in_file] = of_tag[tag_numbers]
        return plugins, list(numbers)


def _numbered(strings: pa.Array) -> tuple[np.ndarray, list[str]]:
    encoded = strings.dictionary_encode()
    return numbers_of(encoded.indices).astype(np.int64), encoded.dictionary.to_pylist()
