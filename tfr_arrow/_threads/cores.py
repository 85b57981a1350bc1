"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota()))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """How many cores' worth of time Linux grants this process: the least that its cgroup, or any above it, allows."""
    quotas, lines = [math.inf], []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 has a tree for each set of controllers. Version 2 has one tree, and names no controllers.
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        parts = Path(group).parts[1:]
        # A container often sees its own group as the top of the tree, whatever path it is told.
        for depth in range(len(parts) + 1):
            folder = root.joinpath("sys/fs/cgroup", controllers, *parts[:depth])
            with suppress(OSError, ValueError):  # No limit is written as "max", or as -1.
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                quotas += [quota / period] if quota > 0 else []
    return min(quotas)
