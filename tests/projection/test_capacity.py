import math

import pytest
import torch

from cl_runner.projection import capacity

JOB = "system.slice/slurmstepd.scope/job_7"
UNLIMITED = 9223372036854771712  # how version 1 says "max"

MACHINES = {
    "a Slurm job, version 2": (
        f"0::/{JOB}/step_0/user",
        {f"{JOB}/memory.max": 8, f"{JOB}/step_0/user/memory.max": "max", "other/memory.max": 1},
        8,
    ),
    "a Slurm job, version 1": (
        "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/",
        {
            "memory/memory.limit_in_bytes": UNLIMITED,
            "memory/other/memory.limit_in_bytes": 1,
            "memory/slurm/job_7/memory.limit_in_bytes": 8,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": 6,
        },
        6,
    ),
    "a container": ("0::/", {"memory.max": 4}, 4),
    "a container that sees its host's names": (
        "4:memory:/docker/abc",
        {"memory/memory.limit_in_bytes": 4},
        4,
    ),
    "no limit": ("0::/user.slice", {"user.slice/memory.max": "max"}, math.inf),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_the_limit_is_the_least_on_the_way_to_the_root(machine, tmp_path):
    membership, limits, expected = MACHINES[machine]
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert capacity.cgroup_limit(tmp_path) == expected


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert capacity.cgroup_limit(tmp_path) == math.inf


def test_the_cpu_holds_no_more_than_the_limit(monkeypatch):
    monkeypatch.setattr(capacity, "cgroup_limit", lambda: 1000)
    assert capacity.capacity(torch.device("cpu")) == 1000
