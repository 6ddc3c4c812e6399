import json

import pytest

from cputally.cluster.collect.node_list import NodeList
from cputally.util.errors import UsageError


def read(tmp_path, text, name="nodes"):
    complaints = []
    (tmp_path / name).write_text(text)
    listed = NodeList(complaints.append, "", False)
    listed.add_file(tmp_path / name)
    return {url: target.cluster for url, target in listed.targets.items()}, complaints


def test_hosts_ranges_and_urls(tmp_path):
    text = "\ufeff# rack 1\r\nn[008-010,7],gpu1:99 # spare\r\nr[1-2]c[1] cluster=b\r\nhttps://[::1]/metrics"
    found, complaints = read(tmp_path, text)
    assert found == {
        **{f"http://{host}:19306": "" for host in ("n008", "n009", "n010", "n7")},
        "http://gpu1:99": "",
        "http://r1c1:19306": "b",
        "http://r2c1:19306": "b",
        "https://[::1]:19306": "",
    }
    assert not complaints


def test_a_prometheus_list_in_json_or_yaml(tmp_path):
    groups = [{"targets": ["n1:19306"], "labels": {"cluster": "a", "__scheme__": "https"}}]
    as_yaml = "- targets: [n1:19306]\n  labels: {cluster: a, __scheme__: https}\n"
    for text in json.dumps(groups, indent="\t"), as_yaml:
        assert read(tmp_path, text) == ({"https://n1:19306": "a"}, [])
    with pytest.raises(UsageError, match=r"half\.json: not a valid file-SD list"):
        read(tmp_path, json.dumps(groups)[:-9], "half.json")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("n[9-1]", "not a range"),
        ("n[1-999999999]", "more than 100000 nodes"),
        ("n[1-999]c[1-999]", "more than 100000 nodes"),
        ("n[1-2", "not a host"),
        ("ftp://n2", "not a host"),
        ("http://ann:s3cret@n2", "cannot hold a password"),
        ("n2 cluster=a/b", "not a cluster's name"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_are_kept(tmp_path, line, words):
    found, (complaint,) = read(tmp_path, f"n1\n{line}\n")
    assert list(found) == ["http://n1:19306"]
    assert "nodes: line 2: " in complaint and words in complaint and "s3cret" not in complaint
