"""Find the files that our own lazy frames and datasets read, so that a write can refuse to land among them."""

import re
import secrets
import sys
import weakref
from typing import Any

from tfr_arrow._scan.plan import ScanPlan
from tfr_arrow._storage.files import DataFile

_plans: weakref.WeakValueDictionary[str, ScanPlan] = weakref.WeakValueDictionary()


def scan_label(plan: ScanPlan) -> str:
    """A name for the scan in Polars' query plans. It is all that a query built on the scan tells of it."""
    label = f"tfr_arrow {secrets.token_hex(4)}"
    _plans[label] = plan
    return label


def scanned_files(data: Any) -> list[DataFile]:
    return [file for plan in scanned_plans(data) for file in plan.source.files]


def scanned_plans(data: Any) -> list[ScanPlan]:
    """Our scans that `data` will read. A table in memory has none."""
    if _plans and isinstance(data, sys.modules["polars"].LazyFrame):
        labels = dict.fromkeys(re.findall(r"PYTHON\[(tfr_arrow \w+)\]", data.explain(optimized=False)))
        return [plan for label in labels if (plan := _plans.get(label))]
    # Our Dataset and its scanner both keep the plan's parts. Importing their classes here would slow every write.
    if type(data).__module__.startswith("tfr_arrow.") and hasattr(data, "_parts"):
        return [data._parts.plan]
    return []
