"""The Slurm prolog, in the environments that slurmd builds for it."""

import json
import subprocess
import sys

import pytest

from tests.support.paths import REPOSITORY
from tests.support.wait import PATIENCE

PROLOG = REPOSITORY / "packaging/slurm/prolog"

# No PATH, no times, and only the older name for the node list.
SLURM_22_05 = {
    "SLURMD_NODENAME": "n09",
    "SLURM_CLUSTER_NAME": "test",
    "SLURM_JOBID": "7",
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_UID": "1000",
    "SLURM_JOB_USER": "alice",
    "SLURM_NODELIST": "n[08-10]",
    "SLURM_SCRIPT_CONTEXT": "prolog_slurmd",
    "SLURM_JOB_ACCOUNT": "physics",
    "SLURM_JOB_CPUS_PER_NODE": "16,4(x2)",
    "SLURM_JOB_NUM_NODES": "3",
    "SLURM_JOB_PARTITION": "batch",
    "SLURM_JOB_RESTART_COUNT": "0",
}
SLURM_23_02 = SLURM_22_05 | {
    "SLURM_JOB_START_TIME": "1700000000",
    "SLURM_JOB_END_TIME": "1700003600",
}
SLURM_26_05 = SLURM_23_02 | {
    "SLURM_JOB_NODELIST": "n[08-10]",
    "SLURM_JOB_SLUID": "s5K1KKYAYG5D00",
    "SLURM_JOB_QOS": "normal",
}


class Prolog:
    def __init__(self, directory):
        self.directory = directory
        self.logger = self.script("logger", 'echo "$*" >>log')
        self.cputally = self.script("recorder", "printf '%s\\n' \"$@\" >arguments")

    def script(self, name, body):
        path = self.directory / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def run(self, environment):
        overrides = {"CPUTALLY": self.cputally, "CPUTALLY_LOGGER": self.logger}
        overrides["CPUTALLY_RUN_DIR"] = self.directory
        subprocess.run(
            PROLOG,
            env=overrides | {"CPUTALLY_TIMEOUT": str(PATIENCE)} | environment,
            cwd=self.directory,
            check=True,
            timeout=PATIENCE * 2,
        )

    def flags(self, environment):
        self.run(environment)
        words = (self.directory / "arguments").read_text().splitlines()
        assert words[:2] == ["register", "7"]
        return dict(word.split("=", 1) for word in words[2:])

    @property
    def log(self):
        path = self.directory / "log"
        return path.read_text() if path.exists() else ""


@pytest.fixture
def prolog(tmp_path):
    return Prolog(tmp_path)


@pytest.mark.parametrize(
    ("environment", "more"),
    [
        (SLURM_22_05, {}),
        (SLURM_22_05 | {"SLURM_JOB_GPUS": "0,3"}, {"--gpus": "0,3"}),
        (
            SLURM_22_05 | {"SLURM_JOB_GPUS": "3", "CUDA_VISIBLE_DEVICES": "0"},
            {"--gpus": "3"},
        ),
        (
            SLURM_22_05 | {"SLURM_JOB_GPUS": "0,3", "CUDA_VISIBLE_DEVICES": "GPU-aa,MIG-bb"},
            {"--gpus": "GPU-aa,MIG-bb"},
        ),
        (SLURM_23_02, {"--walltime": "3600"}),
        (SLURM_26_05, {"--walltime": "3600"}),
        (SLURM_26_05 | {"SLURM_JOB_END_TIME": str(1700000000 + 365 * 86400)}, {}),
        (SLURM_26_05 | {"SLURM_JOB_END_TIME": "1 + 1"}, {}),
    ],
    ids=["22.05", "gpus", "renumbered", "uuids", "23.02", "26.05", "unlimited", "bad time"],
)
def test_it_registers_what_each_release_gives(prolog, environment, more):
    common = {"--scheduler": "slurm", "--ncpus": "4", "--user": "alice"}
    labels = {"--account": "physics", "--queue": "batch", "--hosts": "3"}
    assert prolog.flags(environment) == common | labels | more
    assert not prolog.log


def allocation(nodes, cpus, host):
    return SLURM_22_05 | {
        "SLURM_NODELIST": nodes,
        "SLURM_JOB_CPUS_PER_NODE": cpus,
        "SLURMD_NODENAME": host,
    }


@pytest.mark.parametrize(
    ("nodes", "hosts"),
    [
        ("n[8-11]", "n8 n9 n10 n11"),
        ("n[008-010,1],n01", "n008 n009 n010 n1 n01"),
        ("z9,g-a.b[3,1-2],login,r1n[1-2],r11n1", "z9 g-a.b3 g-a.b1 g-a.b2 login r1n1 r1n2 r11n1"),
        ("n[1-2]-ib,n[1-2]", "n1-ib n2-ib n1 n2"),
        ("[1-2],01,1e0", "1 2 01 1e0"),
    ],
)
def test_each_host_finds_its_place_in_the_node_list(prolog, nodes, hosts):
    cpus = ",".join(str(place + 1) for place in range(len(hosts.split())))
    for place, host in enumerate(hosts.split()):
        assert prolog.flags(allocation(nodes, cpus, host))["--ncpus"] == str(place + 1), host


@pytest.mark.parametrize(
    ("nodes", "cpus", "host", "ncpus"),
    [
        ("n[1-5]", "16(x2),8,4(x2)", "n2", "16"),
        ("n[1-5]", "16(x2),8,4(x2)", "n3", "8"),
        ("n[1-5]", "16(x2),8,4(x2)", "n4", "4"),
        (f"n[{','.join(map(str, range(1, 20000, 2)))}]", "128(x9999),3", "n19999", "3"),
        ("n3", "16(x4)", "n3", "16"),  # the hosts of one step, with the same share on all
        ("n[3-4]", "1,16(x3)", "n3", None),  # the hosts of one step
        ("n[1-2]", "1,16", "n3", None),
        ("n[01-02]", "1,16", "n1", None),
        ("r[1-2]n[1-2]", "1,16(x3)", "r1n1", None),
        ("n[1-2", "1,16", "n1", None),
        ("n1", "", "n1", None),
        ("n1", "4(x", "n1", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_share_in_doubt_is_left_out(prolog, nodes, cpus, host, ncpus):
    assert prolog.flags(allocation(nodes, cpus, host)).get("--ncpus") == ncpus
    assert ("job 7: registering no ncpus" in prolog.log) == (ncpus is None)


def test_a_users_text_reaches_the_registration_as_text(prolog, tmp_path):
    account = "--enforce-time $(touch made) `touch made` * '\"\\\né"
    prolog.cputally = prolog.script(
        "cputally", f'exec "{sys.executable}" -m cputally "$@" --run-dir=run'
    )
    prolog.run(SLURM_26_05 | {"SLURM_JOB_ACCOUNT": account, "SLURM_JOB_GPUS": "1,2"})
    (path,) = (tmp_path / "run/pending").iterdir()
    wanted = {"account": account, "ncpus": 4, "walltime": 3600, "gpus": ["1", "2"]}
    assert (wanted | {"enforce_time": False}).items() <= json.loads(path.read_text()).items()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("body", "environment", "logged"),
    [
        ("echo full >&2; exit 1", {}, "status 1: full"),
        ("exec sleep 100000", {"CPUTALLY_TIMEOUT": "0.1"}, "status 124"),
        ("", {"CPUTALLY": "/nonexistent"}, "status 127"),
        ("", {"SLURM_JOB_ID": ""}, "no job id"),
    ],
)
def test_a_fault_is_logged_and_never_drains_the_node(prolog, body, environment, logged):
    prolog.cputally = prolog.script("cputally", body)
    (prolog.directory / "inbox").mkdir()
    prolog.run(SLURM_22_05 | environment)
    assert logged in prolog.log
    assert logged in (prolog.directory / "inbox/prolog.fault").read_text()
    prolog.run(SLURM_22_05 | environment | {"CPUTALLY_LOGGER": "/nonexistent"})
