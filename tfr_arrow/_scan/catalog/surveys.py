"""Keep each file's survey, from which the exact schema of any set of files follows without reading them."""

import json
from base64 import b64decode, b64encode
from dataclasses import fields, replace
from typing import Any

import numpy as np

from tfr_arrow._core.decoder import Decoder
from tfr_arrow._kernels.example.tape import FLAG_COUNT
from tfr_arrow._payloads.example.decoder import ExampleDecoder
from tfr_arrow._payloads.example.hints import Hints
from tfr_arrow._payloads.example.survey import UNKNOWN, Keys, Survey
from tfr_arrow._payloads.retyped import Converting
from tfr_arrow._storage.files import DataFile
from tfr_arrow.errors import Place, SchemaError


class ExactDecoder(ExampleDecoder):
    """Its survey covers every record of the source, so there is nothing left to infer."""

    infers = False


def survey_text(survey: Survey | None) -> str:
    """Places are left out, so that most files share one text. It is empty for a payload whose schema is fixed."""
    if survey is None:
        return ""
    hints = survey.hints
    features = [[int(section), name, int(survey.flags[slot])] for (section, name), slot in survey.keys.slots.items()]
    annex = b64encode(hints.stored()).decode() if hints.columns else ""
    broken = sorted({*hints.clashes, *hints.rejected})
    has_records = survey.lacks_others is not None
    return json.dumps({"features": features, "has_records": has_records, "annex": annex, "broken": broken})


def parse_survey(text: str, file: DataFile) -> Survey:
    """`file` is one that has this survey, for errors to name."""
    stored = json.loads(text)
    keys = Keys((section, name) for section, name, _ in stored["features"])
    flags = np.array([flags for _, _, flags in stored["features"]], np.int64)
    place = np.array([file.number, UNKNOWN, 0])
    hints = Hints.parse(b64decode(stored["annex"]), Place(file.path, None, 0))
    if stored["broken"]:
        hints = replace(hints, rejected=dict.fromkeys(stored["broken"], SchemaError("it breaks its annex", file.path)))
    first_seen = np.tile(place, (len(keys), FLAG_COUNT, 1))
    return Survey(keys, flags, first_seen, {file.number: file.path}, place if stored["has_records"] else None, hints)


def annex_types(survey: Survey) -> dict[str, Any]:
    return {name: hint.field.type for name, hint in survey.hints.columns.items()}


def is_sound(decoder: Decoder) -> bool:
    """Whether nothing is at odds in what a decoder has learnt. If something is, the error must name a true record."""
    hints = decoder.findings.hints
    return not (hints.clashes or hints.rejected or decoder.conflicts())


def with_survey(decoder: Decoder, survey: Survey, *, exact: bool) -> Decoder:
    """A decoder of Examples, perhaps inside others that convert its columns, with another survey."""
    if isinstance(decoder, Converting):
        return replace(decoder, inner=with_survey(decoder.inner, survey, exact=exact))
    values: dict[str, Any] = {field.name: getattr(decoder, field.name) for field in fields(ExampleDecoder)}
    values["survey"] = survey
    return (ExactDecoder if exact else ExampleDecoder)(**values)
