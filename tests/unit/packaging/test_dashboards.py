"""The dashboards' form. tests/kernel and the guest run their queries."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.dashboards import DASHBOARDS, PACKAGING, query_variables, targets


def test_the_json_is_what_its_source_builds(tmp_path):
    subprocess.run([sys.executable, PACKAGING / "grafana/source/build.py", tmp_path], check=True)
    built = {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert built.keys() == {"cluster", "node", "job"}
    assert built == DASHBOARDS


@pytest.mark.parametrize("name", DASHBOARDS)
def test_each_variable_is_matched_as_grafana_escapes_it(name):
    variables = query_variables(DASHBOARDS[name])
    operators = {v["name"]: "=~" if v.get("includeAll") else "=" for v in variables}
    for _, target in targets(DASHBOARDS[name]):
        query = target["expr"]
        for variable, operator in operators.items():
            assert f'{variable}{operator}"${variable}"' in query
            query = query.replace(f'{variable}{operator}"${variable}"', "")
        assert set(re.findall(r"\$\w+", query)) <= {"$__range", "$__rate_interval"}


def test_links_lead_to_dashboards_and_variables_that_exist():
    by_uid = {dashboard["uid"]: dashboard for dashboard in DASHBOARDS.values()}
    links = set(re.findall(r'"/d/([\w-]+)\?([^"]+)"', json.dumps(DASHBOARDS)))
    assert len(links) == 2
    for uid, query in links:
        known = {variable["name"] for variable in query_variables(by_uid[uid])}
        assert set(re.findall(r"var-(\w+)=", query)) == known - {"cluster"}
