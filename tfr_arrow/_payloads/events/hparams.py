"""Hyperparameters, as TensorBoard's hparams plugin stores them. The numbers are those of its plugin_data.proto."""

import json
import posixpath
import re
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from tfr_arrow._payloads.events.decoder import RUN
from tfr_arrow._payloads.message.descriptors import Field, make_class

SESSION_START_TAG = "_hparams_/session_start_info"
# PyTorch's add_hparams writes to a new subfolder of its run, which it names by the time.
PYTORCH_SUBFOLDER = re.compile(r"[0-9]{10}\.[0-9]+")
Hparams = dict[str, Any]

# The start of a session has its hyperparameters in field 1, just as protobuf's own Struct has its values.
_PluginData = make_class(
    "PluginData",
    {
        "PluginData": [Field(3, "session_start", "message", "Struct")],
        "Struct": [Field(1, "entries", "message", "Entry", repeated=True)],
        "Entry": [Field(1, "name", "string"), Field(2, "value", "message", "Value")],
        "Value": [
            Field(2, "number", "double", oneof="kind"),
            Field(3, "text", "string", oneof="kind"),
            Field(4, "flag", "bool", oneof="kind"),
            Field(5, "struct", "message", "Struct", oneof="kind"),
            Field(6, "list", "message", "List", oneof="kind"),
        ],
        "List": [Field(1, "values", "message", "Value", repeated=True)],
    },
    "proto3",
)


def hparams_in(plugin_content: bytes) -> Hparams:
    """Raises protobuf's DecodeError for bytes that are not the plugin's message."""
    return _as_dict(_PluginData.FromString(plugin_content).session_start)


def _as_dict(struct: Any) -> Hparams:
    # Most values are numbers other than 0, and asking for a value's kind takes longer than all the rest.
    return {entry.name: entry.value.number or _plain(entry.value) for entry in struct.entries}


def _plain(value: Any) -> Any:
    match value.WhichOneof("kind"):
        case None:
            return None
        case "list":
            return [_plain(item) for item in value.list.values]
        case "struct":
            return dict(sorted(_as_dict(value.struct).items()))
        case kind:
            return getattr(value, kind)


def hparams_table(logged: Mapping[str, Hparams], runs: Collection[str]) -> pa.Table:
    """A row for each of `runs` that `logged` hyperparameters, or that belongs to one that did."""
    subfolders: dict[str, list[str]] = {}
    for run in logged:
        if PYTORCH_SUBFOLDER.fullmatch(posixpath.basename(run)):
            subfolders.setdefault(_parent(run), []).append(run)

    def own_or_inherited(run: str) -> Hparams | None:
        if run not in logged and len(subfolders.get(run, ())) == 1:
            return logged[subfolders[run][0]]
        # Keras logs a trial's scalars in `train` and `validation`, below the folder that has its hyperparameters.
        while run not in logged and run != ".":
            run = _parent(run)
        return logged.get(run)

    rows = {run: hparams for run in runs if (hparams := own_or_inherited(run)) is not None}
    names = {name for hparams in rows.values() for name in hparams}
    name_for_run = RUN
    while name_for_run in names:
        name_for_run = f"hparam_{name_for_run}"
    columns = {RUN: pa.array(list(rows), pa.string())}
    for name in sorted(names):
        columns[name_for_run if name == RUN else name] = _column([hparams.get(name) for hparams in rows.values()])
    return pa.table(columns)


def _parent(run: str) -> str:
    return posixpath.dirname(run) or "."


def _column(values: list[Any]) -> pa.Array:
    """Values of several kinds become text, as they do in TensorBoard."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({float}, {bool}):
        return pa.array(values)
    as_json = json.JSONEncoder(ensure_ascii=False).encode
    return pa.array([item if item is None or isinstance(item, str) else as_json(item) for item in values], "string")
