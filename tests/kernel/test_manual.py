"""Keeps the manual equal to the code."""

import re

from prometheus_client import generate_latest

from cputally.cluster.collect.collector import Collector
from cputally.cluster.collect.metrics import CollectorMetrics
from cputally.config.load import known_keys
from cputally.model.run import Run, Violation
from tests.support.agent import cputally
from tests.support.devices import Gpu, Nvidia
from tests.support.paths import REPOSITORY
from tests.support.wait import wait_for

PAGES = {
    path: path.read_text() for path in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]
}


def first_cells(text):
    """Every name in backticks in a table's first column."""
    cells = re.findall(r"^\| (`[^|]*)\|", text, re.M)
    return {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)}


def test_every_config_key_is_described_and_no_other():
    keys = {key for key in known_keys() if key[:3] != ("enforce", "queues", "*")}
    tables = {key[:-1] for key in keys}
    expected = {".".join(key) for key in keys - tables}
    assert first_cells(PAGES[REPOSITORY / "docs/configuration.md"]) == expected


def test_every_field_of_a_job_is_described_and_no_other():
    section = PAGES[REPOSITORY / "docs/metrics.md"].partition("## A job in JSON")[2]
    assert first_cells(section) == set(Run.model_fields)
    assert all(f"`{field}`" in section for field in Violation.model_fields)


def test_every_metric_is_described_and_no_other(sandbox, agents, tmp_path):
    nvidia = Nvidia(tmp_path / "nvidia", Gpu("GPU-aa", 0))
    config = f'{nvidia.config()}[exporter]\nsteps = true\ncompat = "jobstats"'
    job = sandbox.pbs_job("1")
    job.sleep()
    agent = agents(sandbox.root.path, config, env=nvidia.environment).start()
    agent.register("1", "--gpus=GPU-aa")
    agent.job("1", gpu_usage=0)
    ours = r"(?:cputally|cgroup)_\w+"
    described = {
        name
        for text in PAGES.values()
        for name in first_cells(text)
        if re.fullmatch(ours, name) and name != "cgroup_root" and "_collect_" not in name
    }
    if not (job.path / "io.stat").exists():  # a node with no io controller has no such series
        described -= {"cputally_job_io_read_bytes_total", "cputally_job_io_write_bytes_total"}
    scrape = wait_for(lambda: "cputally_node_" in (text := agent.get("/metrics")) and text)
    assert set(re.findall(rf"^# TYPE ({ours})", scrape, re.M)) == described


def test_every_metric_of_the_cluster_service_is_described_and_no_other():
    scrape = generate_latest(CollectorMetrics(Collector(None, 60, None))).decode()
    described = {n for n in first_cells(PAGES[REPOSITORY / "docs/metrics.md"]) if "_collect_" in n}
    assert set(re.findall(r"^# TYPE (cputally_\w+)", scrape, re.M)) == described


def test_every_link_leads_somewhere():
    links = [
        (page, target, anchor)
        for page, text in PAGES.items()
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text)
    ]
    assert links
    for page, target, anchor in links:
        path = (page.parent / target).resolve() if target else page
        assert path.exists(), (page.name, target)
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[path], re.M)
            slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in slugs, (page.name, target, anchor)


def test_the_readmes_answer_is_what_explain_prints():
    readme = PAGES[REPOSITORY / "README.md"]
    given, shown = re.search(
        r"\$ echo '(.*?)' \| cputally explain\n(.*?)\.\.\.", readme, re.S
    ).groups()
    assert cputally("explain", input=given).stdout.startswith(shown)
