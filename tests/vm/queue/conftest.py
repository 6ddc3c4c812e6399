"""Slurm with slurmdbd and its limits, and with no agent and no service."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY
from tests.support.slurm import Slurm, output_of
from tests.vm.site.conftest import let_everyone_reach

ACCOUNTING = """\
add qos brief MaxWall=10
add qos narrow MaxTRESPerJob=cpu=2
add qos single MaxJobsPerUser=1
add account physics
add account capped GrpTRES=cpu=3
add user alice account=physics,capped defaultaccount=physics qos=normal,brief,narrow,single
"""


@pytest.fixture(scope="session")
def cluster():
    os.environ["NODE_CONF"] = "Gres=gpu:1"
    slurm = Slurm(
        "AccountingStorageEnforce=associations,limits,qos",
        "Licenses=matlab:1",
        "GresTypes=gpu",
        "PartitionName=short Nodes=ALL MaxTime=5",
        "SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2",
        mariadb_dir=REPOSITORY / "build/mariadb-queue",
    )
    for line in ACCOUNTING.splitlines():
        output_of("sacctmgr", "-i", *line.split())
    let_everyone_reach(Path(sys.executable), Path(__file__))
    return slurm, None
