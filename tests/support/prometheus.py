"""A real Prometheus on loopback."""

import contextlib
import json
import re
import shutil
import subprocess
from urllib.parse import urlencode

import pytest

from tests.support.agent import fetch
from tests.support.wait import wait_for


def need(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program} on the PATH")


class Prometheus:
    def __init__(self, url):
        self.url = url

    def query(self, expression):
        """Each series' labels and value."""
        with fetch(f"{self.url}/api/v1/query?{urlencode({'query': expression})}") as response:
            result = json.load(response)["data"]["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def value(self, expression):
        found = self.query(expression)
        assert len(found) <= 1, found
        return found[0][1] if found else None


def prometheus(directory, agent_urls, rule_files=(), interval="250ms"):
    directory.mkdir(parents=True, exist_ok=True)
    targets = [url.removeprefix("http://") for url in agent_urls]
    config = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [str(path) for path in rule_files],
        "scrape_configs": [{"job_name": "cputally", "static_configs": [{"targets": targets}]}],
    }
    (directory / "prometheus.yml").write_text(json.dumps(config))
    return prometheus_in(directory)


@contextlib.contextmanager
def prometheus_in(directory, *flags):
    """With the prometheus.yml that is there."""
    need("prometheus")
    log = directory / "prometheus.log"
    with log.open("wb") as errors:
        process = subprocess.Popen(
            [
                "prometheus",
                f"--config.file={directory / 'prometheus.yml'}",
                f"--storage.tsdb.path={directory / 'data'}",
                "--web.listen-address=127.0.0.1:0",
                *flags,
            ],
            stderr=errors,
        )
    try:
        wait_for(lambda: "Server is ready" in log.read_text())
        listening = r'"Listening on".* address=(127\.0\.0\.1:\d+)'
        address = wait_for(lambda: re.search(listening, log.read_text()))[1]
        yield Prometheus(f"http://{address}")
    finally:
        process.kill()
        process.wait()
