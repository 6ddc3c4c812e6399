"""The recipes of docs/architecture.md, followed on a copy of the package."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cputally
from cputally.cluster.store.migrations import LATEST
from tests.support.cluster import HOUR, run
from tests.support.paths import REPOSITORY


def snippet(start):
    manual = (REPOSITORY / "docs/architecture.md").read_text()
    return re.search(rf"```python\n({re.escape(start)}.*?)```", manual, re.S)[1]


def add_before(path, mark, text):
    source = path.read_text()
    assert source.count(mark) == 1
    path.write_text(source.replace(mark, text + mark))


@pytest.mark.slow
def test_a_measure_a_dimension_and_a_report_each_take_one_declaration(cluster, tmp_path):
    cluster.store(run(1, waiting=600), run(2, "2025-12-01", waiting=60, scheduler="pbs"))
    closed = cluster.json("bill", "2025-11", "--close", "--force")
    package = shutil.copytree(Path(cputally.__file__).parent, tmp_path / "source/cputally")
    measures = package / "cluster/accounting/measures.py"
    add_before(measures, ")\nMEASURES =", snippet("Measure(") + ",")
    add_before(measures, '        Dimension("host")', snippet("Dimension(") + ",")
    number = f"{int(LATEST) + 1:04}"
    migration = snippet('"""Adds').replace("NEXT", number).replace("LATEST", LATEST)
    (package / f"cluster/store/migrations/versions/{number}_more.py").write_text(migration)
    (package / "cluster/reports/busiest.py").write_text(snippet('"""Name the days'))
    add_before(package / "cli/main.py", '        "bill":', '        "busiest": "name the days",\n')

    def printed(*command):
        words = sys.executable, "-m", "cputally", *command, "--config", cluster.config_file
        environment = os.environ | {"PYTHONPATH": str(package.parent)}
        return subprocess.check_output(words, env=environment, text=True)

    printed("database", "rebuild")
    header, *rows = csv.reader(printed("usage", "--by=scheduler", "--format=csv").splitlines())
    assert [(row[0], row[-1]) for row in (header, *rows)] == [
        ("scheduler", "waiting"),
        ("pbs", "60"),
        ("slurm", "600"),
    ]
    assert "WAITING" in printed("usage", "--scheduler=pbs", "--sort=waiting")
    bills = [json.loads(printed("bill", f"2025-{month}", "--format=json")) for month in (11, 12)]
    assert bills[0]["total"] == closed["total"]
    assert [line["waiting"] for line in bills[1]["rows"]] == [60]
    (first, _) = json.loads(printed("busiest", "--format=json"))["rows"]
    assert first == {"day": "2025-11-10", "cput": 2 * HOUR}
    assert "2025-12-01" in printed("busiest", "--month=2025-12")
