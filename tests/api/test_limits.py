"""Hostile files, read through each interface each time by a new process with little memory and time."""

import gzip
import json
import re
import struct
import sys

import pytest

from tests.protos_support import tag
from tests.support import example, frame, masked_crc, run_python
from tfr_arrow._storage.decompress import zstd

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux applies RLIMIT_DATA to all allocations")

CAPPED = """
import json, re, resource, sys
import tfr_arrow as tfr
from tests.protos_support import message_class

Node = message_class(Node=["Node next=1"])
JOBS = {
    "read_table": tfr.read_table,
    "read_batches": lambda path, **options: sum(map(len, tfr.read_batches(path, **options))),
    "scan_tfrecord": lambda path, **options: tfr.scan_tfrecord(path, **options).collect(),
    "dataset": lambda path, **options: tfr.dataset(path, **options).to_table(),
    "convert": lambda path, **options: tfr.convert(path, "out.parquet", overwrite=True, **options),
    "inspect": tfr.inspect,
    "count": tfr.count,
    "RecordIterator": lambda path, **options: list(tfr.RecordIterator(path)),
}

def outcome(path, job, options):
    try:
        return str(JOBS[job](path, threads=2, **options, **({"payload": Node} if "message" in path else {})))
    except Exception as error:
        return f"{type(error).__name__}: {error}"

megabytes, seconds, path, job, options = json.load(sys.stdin)
outcome("sound message" if "message" in path else "sound", job, {})  # Libraries and kernels load before the caps.
held = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (held + (megabytes << 20), -1))
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(resource.getrusage(0)[:2])) + 1 + seconds, -1))
print(outcome(path, job, options))
"""
MEGABYTES, CPU_SECONDS = 500, 20
DECODING = ["read_table", "read_batches", "scan_tfrecord", "dataset", "convert", "inspect"]
FRAMING = [*DECODING, "count", "RecordIterator"]


def claiming(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def zeros():
    """64 GB of them."""
    return zstd.compress(bytes(16 << 20)) * 4096


def new_names(records, size):
    return b"".join(frame(example({f"name {n}": 1, "rest": bytes(size)})) for n in range(records))


def nested(levels):
    """Field 1 within field 1, each with a length of four bytes."""
    sizes = range(5 * levels - 5, -1, -5)
    return b"".join(bytes([10, *(size >> bits & 127 | 128 for bits in (0, 7, 14)), size >> 21]) for size in sizes)


SOUND = frame(example({"id": 1, "text": "a"}))
# For each file: its bytes, the jobs that meet the limit, and what their error says.
HOSTILE = {
    "a bomb of zeros": (zeros, FRAMING, "CorruptRecordError.*found zero bytes"),
    "a bomb in a record": (lambda: zstd.compress(SOUND + claiming(1 << 40)) + zeros(), FRAMING, "max_record_bytes"),
    "a false length": (lambda: SOUND + claiming(1 << 30) + bytes(1000), FRAMING, "TruncatedFileError"),
    "a false length in gzip": (lambda: gzip.compress(claiming(1 << 30) + bytes(1000)), FRAMING, "TruncatedFileError"),
    "a new name in each short record": (lambda: new_names(200_000, 0), DECODING, "max_columns=20000"),
    "a new name in each long record": (lambda: new_names(30_000, 300), DECODING, "max_columns=20000"),
    "new names, past a lazy sample": (lambda: new_names(21_000, 4000), DECODING, "max_columns|not in the sample"),
    "a deep message": (lambda: frame(nested(500_000)), DECODING, "max_depth=100"),
    "deep groups in an Example": (lambda: SOUND + frame(tag(9, 3) * 5_000_000), DECODING, "not a valid Example"),
}
# Before the record that they refuse, these jobs rightly collect about 900 rows of 16,000 columns.
MORE_MEGABYTES = {("new names, past a lazy sample", job): 200 for job in ("scan_tfrecord", "dataset")}
WITHIN_LIMITS = {
    "empty records": lambda: zstd.compress(frame(b"") * (1 << 20)) * 40,
    "a gigabyte": lambda: zstd.compress(frame(example({"blob": bytes(1 << 20)}))) * 1000,
}


@pytest.fixture(scope="module")
def under_caps(tmp_path_factory):
    """Call it to run one job on one file. What an earlier job left in memory cannot count against this one."""
    folder = tmp_path_factory.mktemp("limits")
    (folder / "sound").write_bytes(SOUND * 50_000)
    (folder / "sound message").write_bytes(frame(nested(3)))
    # Arrow's default pool reserves a gigabyte at a time, which would hide what is asked of it.
    environment = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "1"}

    def run(name, job, **options):
        if not (folder / name).exists():
            (folder / name).write_bytes(HOSTILE[name][0]() if name in HOSTILE else WITHIN_LIMITS[name]())
        case = json.dumps([MEGABYTES + MORE_MEGABYTES.get((name, job), 0), CPU_SECONDS, name, job, options])
        return run_python("-c", CAPPED, cwd=folder, env=environment, input=case).stdout.strip()

    return run


@pytest.mark.parametrize(("name", "job"), [(name, job) for name, (_, jobs, _) in HOSTILE.items() for job in jobs])
def test_each_limit_refuses_within_the_caps(under_caps, name, job):
    assert re.search(HOSTILE[name][2], under_caps(name, job))


def test_what_is_within_the_limits_streams_within_the_caps(under_caps):
    assert under_caps("a bomb of zeros", "count", on_error="skip") == "0"
    assert under_caps("empty records", "read_batches", payload="raw") == str(40 << 20)
    assert under_caps("a gigabyte", "read_batches") == "1000"


def test_what_is_kept_in_memory_meets_the_cap(under_caps):
    assert "MemoryError" in under_caps("a gigabyte", "read_table")
