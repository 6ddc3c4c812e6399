"""The alert rules, by promtool."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.paths import REPOSITORY
from tests.support.prometheus import need

FILES = "alerts", "collect"


def cases_of(name):
    return Path(__file__).with_name(f"{name}.test.yml")


def severities(*names):
    files = (REPOSITORY / f"packaging/prometheus/{name}.rules.yml" for name in names)
    groups = [group for file in files for group in yaml.safe_load(file.read_text())["groups"]]
    return {r["alert"]: r["labels"]["severity"] for group in groups for r in group["rules"]}


@pytest.mark.parametrize("name", FILES)
def test_promtool_passes_every_case(name):
    need("promtool")
    command = ["promtool", "test", "rules", cases_of(name)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_manual_lists_every_alert_with_its_severity():
    manual = (REPOSITORY / "docs/prometheus.md").read_text()
    listed = dict(re.findall(r"^\| `(Cputally\w+)` \| (\w+) ", manual, re.MULTILINE))
    assert listed == severities(*FILES)


@pytest.mark.parametrize("name", FILES)
def test_every_alert_has_a_case_that_fires_and_one_that_does_not(name):
    alerts = severities(name)
    tests = yaml.safe_load(cases_of(name).read_text())["tests"]
    cases = {(c["alertname"], bool(c["exp_alerts"])) for t in tests for c in t["alert_rule_test"]}
    assert alerts
    assert cases == {(alert, fires) for alert in alerts for fires in (True, False)}
