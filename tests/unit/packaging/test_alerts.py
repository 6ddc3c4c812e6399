"""The alert rules, by promtool."""

import re
import subprocess
from pathlib import Path

import yaml

from tests.support.paths import REPOSITORY
from tests.support.prometheus import need

CASES = Path(__file__).with_name("alerts.test.yml")


def severities():
    groups = yaml.safe_load((REPOSITORY / "packaging/prometheus/alerts.rules.yml").read_text())[
        "groups"
    ]
    return {r["alert"]: r["labels"]["severity"] for group in groups for r in group["rules"]}


def test_promtool_passes_every_case():
    need("promtool")
    done = subprocess.run(["promtool", "test", "rules", CASES], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_manual_lists_every_alert_with_its_severity():
    manual = (REPOSITORY / "docs/dashboards.md").read_text()
    assert dict(re.findall(r"^\| `(Cputally\w+)` \| (\w+) ", manual, re.MULTILINE)) == severities()


def test_every_alert_has_a_case_that_fires_and_one_that_does_not():
    alerts = severities()
    tests = yaml.safe_load(CASES.read_text())["tests"]
    cases = {(c["alertname"], bool(c["exp_alerts"])) for t in tests for c in t["alert_rule_test"]}
    assert alerts
    assert cases == {(alert, fires) for alert in alerts for fires in (True, False)}
