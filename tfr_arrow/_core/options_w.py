"""The options of writing, declared once. They can be pickled, so another process can write parts of the same set."""

from dataclasses import dataclass, fields
from typing import Any

from tfr_arrow._core.options import require_at_least

PAYLOADS = ("auto", "example", "sequence_example", "raw")


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """See `write_tfrecord`. `partition_by` and `feature_lists` take a name, names or None, and hold a tuple."""

    compression: str | None = None
    compression_level: int | None = None
    shards: int | None = None
    max_rows_per_file: int | None = None
    max_bytes_per_file: int | None = None
    partition_by: Any = ()
    feature_lists: Any = ()
    payload: str = "auto"
    plain: bool = False
    shuffle: int | None = None

    def __post_init__(self) -> None:
        for name in ("partition_by", "feature_lists"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(dict.fromkeys(given or ())))
        if self.compression is not None:
            named = self.compression.lower() or "none"
            object.__setattr__(self, "compression", None if named == "auto" else named)
        for name in ("shards", "max_rows_per_file", "max_bytes_per_file", "shuffle"):
            value = getattr(self, name)
            if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__")):
                raise TypeError(f"{name} must be an integer{', the seed' * (name == 'shuffle')}, not {value!r}")
            require_at_least(0 if name == "shuffle" else 1, name, value)
        if self.shards and self.limits_files:
            raise ValueError("shards cannot be combined with max_rows_per_file or max_bytes_per_file")
        if self.payload not in PAYLOADS:
            raise ValueError(f"payload must be one of {', '.join(PAYLOADS)}, not {self.payload!r}")

    @property
    def limits_files(self) -> bool:
        return bool(self.max_rows_per_file or self.max_bytes_per_file)

    def refuse_all_but(self, allowed: tuple[str, ...], to: str) -> None:
        for field in fields(self):
            if field.name not in allowed and getattr(self, field.name) != field.default:
                raise ValueError(f"{field.name} does not apply to writing {to}")
