"""The deb under systemd, set up as for a large cluster, beside a Slurm that confines no job."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.service import Service
from tests.support.slurm import Slurm, output_of


@pytest.fixture(scope="session")
def cluster():
    if not os.environ.get("IN_VM"):
        pytest.skip("this installs packages, so it runs only in the guest: make test-vm")
    with ThreadPoolExecutor() as pool:  # each spends much of its time waiting
        starting = pool.submit(Slurm, constrain_cores=False)
        service = Service()
        yield starting.result(), service
    log = output_of("journalctl", "--unit", "cputally", "--output", "cat")
    print(log)
    assert "Traceback" not in log


@pytest.fixture
def service(cluster):
    return cluster[1]
