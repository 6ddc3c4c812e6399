"""The shipped configs load, and the large cluster's Prometheus can scrape its agent."""

import json
import re
import shutil
import subprocess

from cputally.config.load import load
from cputally.config.schema import Config
from tests.support.paths import REPOSITORY
from tests.support.prometheus import need, prometheus_in
from tests.support.tls import Site
from tests.support.wait import wait_for

PACKAGING = REPOSITORY / "packaging"
EXAMPLE = PACKAGING / "config/config.toml"
LARGE = PACKAGING / "large-cluster"


def test_the_example_changes_nothing_and_shows_the_defaults(tmp_path):
    def loaded(text):
        (tmp_path / "config.toml").write_text(text)
        return load(tmp_path / "config.toml").config.model_dump()

    example, defaults = EXAMPLE.read_text(), Config().model_dump()
    assert loaded(example) == defaults
    uncommented = re.sub(r"(?m)^#(?=\w)", "", example)
    assert loaded(uncommented)["enforce"]["exempt"]["users"] == ("root",)
    assert loaded(re.sub(r".*# for example\n", "", uncommented)) == defaults


def test_prometheus_scrapes_an_agent_of_a_large_cluster(serve, tmp_path):
    need("prometheus")
    Site(tmp_path / "tls")
    shutil.copy(LARGE / "web.yml", tmp_path)
    agent = serve((LARGE / "config.toml").read_text().replace("/etc/cputally", str(tmp_path)))
    (tmp_path / "cputally").mkdir()
    targets = [{"targets": [agent.url.removeprefix("https://")]}]
    (tmp_path / "cputally/nodes.json").write_text(json.dumps(targets))
    shipped = (LARGE / "prometheus.yml").read_text()
    config = tmp_path / "prometheus.yml"
    config.write_text(re.sub(r"(scrape_(?:interval|timeout)): \d+s", r"\1: 1s", shipped))
    subprocess.run(
        ["promtool", "check", "config", "--syntax-only", LARGE / config.name], check=True
    )
    with prometheus_in(tmp_path) as server:
        assert wait_for(lambda: server.value("cputally_sample_interval_seconds")) == 1
