"""The CPU quota is read from a copy of the files that Linux shows, since a test cannot put itself in a container."""

import math

import pytest

from tfr_arrow._threads.cores import cpu_quota


def version_1(folder, quota):
    return {f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota, f"cpu,cpuacct/{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/pod/box\n", {"pod/cpu.max": "200000 100000\n", "pod/box/cpu.max": "400000 100000\n"}, 2),
        ("5:cpuset:/\n4:cpu,cpuacct:/docker/a:b\n0::/\n", version_1(".", "50000\n"), 0.5),
        ("4:cpu,cpuacct:/job\n", version_1(".", "-1\n") | version_1("job", "300000\n"), 3),
        (None, {}, math.inf),
    ],
)
def test_the_least_quota_of_the_groups_above_a_process(tmp_path, groups, files, expected):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == expected
