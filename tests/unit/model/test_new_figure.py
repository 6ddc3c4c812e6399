"""The walk-through of docs/architecture.md, done on a copy of the package."""

import csv
import json
import os
import re
import shutil
import textwrap
from pathlib import Path

import cputally
from tests.support.paths import REPOSITORY


def test_one_declaration_reaches_the_metrics_json_csv_totals_and_summary(agents, tmp_path):
    manual = (REPOSITORY / "docs/architecture.md").read_text()
    declaration = re.search(r"```python\n(throttled_periods: .*?)```", manual, re.S)[1]
    package = shutil.copytree(Path(cputally.__file__).parent, tmp_path / "source/cputally")
    with (package / "model/resources/cpu.py").open("a") as resource:
        resource.write(textwrap.indent(declaration, "    "))
    changed = {"env": os.environ | {"PYTHONPATH": str(package.parent)}}

    root = tmp_path / "root"
    for jobid, periods in (("1", 40), ("2", 2)):
        job = root / "pbs_jobs.service/jobid" / jobid
        job.mkdir(parents=True)
        (job / "cpu.stat").write_text(f"usage_usec 5\nnr_periods 99\nnr_throttled {periods}\n")
    (root / "cgroup.controllers").touch()
    agent = agents(root, **changed).start()
    agent.job(2)

    def printed(*command):
        return agent.cli(*command, **changed).stdout

    assert agent.job(1)["throttled_periods"] == 40
    assert agent.metrics().value("job_cpu_throttled_periods_total", jobid="1") == 40
    header, row = csv.reader(printed("job", 1, "--format=csv").splitlines())
    assert (header[-1], row[-1]) == ("throttled_periods", "40")
    (total,) = json.loads(printed("jobs", "--totals=user", "--format=json"))
    assert [*total.items()][-1] == ("throttled_periods", 42)
    assert "held back in 40 periods" in printed("job", 1)
    # A version that lacks the figure passes it on.
    assert json.loads(agent.cli("job", 1, "--format=json").stdout)["throttled_periods"] == 40
