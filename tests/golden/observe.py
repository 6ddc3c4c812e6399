"""Looks at the program from outside, as another program would. Each function gives one golden file.

`python -m tests.golden.observe DIRECTORY` records them for a new release.
"""

import argparse
import csv
import importlib.metadata
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import cputally as package
from cputally.cli.main import build_parser
from cputally.config.load import known_keys
from tests.support.agent import CPUTALLY, AgentProcess, cputally
from tests.support.connections import ask, connect
from tests.support.wait import wait_for

INPUTS = Path(__file__).with_name("inputs")
JOB_FILES = {
    "cpu.stat": "usage_usec 9000000\nuser_usec 7000000\nsystem_usec 2000000\nthrottled_usec 5\n",
    "cpu.pressure": "some avg10=0.00 avg60=0.00 avg300=0.00 total=1500000\n",
    "cpuset.cpus": "0\n",
    "cgroup.events": "populated 1\nfrozen 0\n",
    "memory.current": "4096\n",
    "memory.peak": "8192\n",
    "memory.max": "16384\n",
    "memory.events": "oom_kill 2\n",
    "memory.stat": "anon 100\nfile 3000\nshmem 20\nswapcached 3\n",
    "step_0/cpu.stat": "usage_usec 4000000\n",
    "step_0/user/cgroup.events": "populated 1\nfrozen 0\n",
}
CONFIG = """
[exporter]
steps = true
compat = "jobstats"
[ledger]
max_age = 0
[enforce]
mode = "warn"
mem = true
max_check_poll = 0.1
[node.resources]
scratch = "1gb"
"""
REQUEST = "--ncpus=1 --mem=50b --walltime=1h --cput=2h --user=alice --account=bio --gpus=0"
# The values that follow from JOB_FILES and REQUEST alone.
STEADY = ("cputally_job_", "cputally_step_", "cgroup_")
UNSTEADY = ("time_seconds", "average_cpus")
STORED = (
    "jobs --finished",
    "jobs --finished --user alice --since @1770000530 --until @1780000000",
    "jobs --finished --totals user",
    "jobs --finished --totals account",
    "job 1",
    "job 2.head --scheduler pbs --run 1",
    "job 4",
    "profile 1",
    "profile 4",
    "policy replay --config {inputs}/policy.toml",
)
STANDALONE = (
    "policy explain --ncpus 16 --config {inputs}/policy.toml",
    "policy replay {inputs}/profile.csv --ncpus 16",
    "node --from {inputs}/pbsnodes.txt",
    "node --from {inputs}/pbsnodes.txt --fit select=1:ncpus=4",
    "node --from {inputs}/pbsnodes.txt --fit select=1:ncpus=8",
    "node --from {inputs}/pbsnodes.txt --fit select=1:ncpus=9",
)
FAILURES = (
    "nonsense",
    "jobs --nonsense",
    "jobs --since 7d",
    "jobs --state-dir {work}/none",
    "jobs --finished --state-dir {work}/none",
    "job 99 --state-dir {work}/state",
    "job 1 --run 2 --state-dir {work}/state",
    "profile 1 --plot x.gif",
    "policy replay {work}/none.csv --ncpus 1",
    "node --from {inputs}/profile.csv",
    "register 1 --ncpus many",
    "register 1 --run-dir {inputs}/profile.csv",
    "config check --config {inputs}/profile.csv",
    "doctor --config {inputs}/profile.csv",
    "serve --interval 1h",
    "run",
    "top",
)


def flags(work):
    def describe(parser):
        found = {}
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                found |= {name: describe(command) for name, command in action.choices.items()}
                continue
            for name in action.option_strings or [action.dest]:
                default = None if action.default == argparse.SUPPRESS else action.default
                found[name] = {"values": action.nargs, "required": action.required}
                found[name] |= {"default": default} if default else {}
                found[name] |= {"choices": _set(action.choices)} if action.choices else {}
        return found

    return describe(build_parser())


def config_keys(work):
    (work / "empty.toml").touch()
    checked = cputally("config", "check", "--format=json", "--config", work / "empty.toml")
    shown = json.loads(checked.stdout)
    by_user = ("state_dir", "run_dir")
    return {
        "keys": _set(".".join(key) for key in known_keys()),
        "defaults": {s["key"]: s["value"] for s in shown["settings"] if s["key"] not in by_user},
        "json": _shape(shown | {"settings": shown["settings"][:1]}),
    }


def entry_points(work):
    (script,) = importlib.metadata.entry_points(group="console_scripts", name="cputally")
    call = "import sys; from cputally.cli.main import main; sys.exit(main(['register', '-h']))"
    version = subprocess.run([*CPUTALLY, "--version"], capture_output=True, text=True)
    return {
        "script": script.value,
        "main(argv)": subprocess.run([sys.executable, "-c", call], capture_output=True).returncode,
        "python -m cputally": version.stdout.replace(package.__version__, "VERSION"),
        "exported": _set(package.__all__),
    }


def reports(work):
    _restore_ledger(work / "state")
    stored = [f"{command} --state-dir {{work}}/state" for command in STORED]
    found = {}
    for command in (*stored, *STANDALONE):
        found[f"{command} --format json"] = json.loads(
            _run(f"{command} --format json", work).stdout
        )
        found[f"{command} --format csv"] = _table(_run(f"{command} --format csv", work).stdout)
    for command in (f"{stored[0]} --format pbs", f"{STANDALONE[3]} --format pbs"):
        printed = _run(command, work, env=os.environ | {"TZ": "UTC"}).stdout
        # Quotation marks are part of PBS's syntax, and not of a value.
        found[command] = [_set(line.replace('"', "").split()) for line in printed.splitlines()]
    return found


def exit_statuses(work):
    _restore_ledger(work / "state")
    return {command: _run(command, work, status=None).returncode for command in FAILURES}


def metrics(work):
    with _agent(work) as agent:
        text = agent.get("/metrics")
    found = {}
    for family in text_string_to_metric_families(text):
        series = {}
        for sample in family.samples:
            if sample.name.startswith(STEADY) and not sample.name.endswith(UNSTEADY):
                series[f"{sample.name}{sorted(sample.labels.items())}"] = sample.value
            else:
                series[f"{sample.name}{sorted(sample.labels)}"] = "any"
        found[family.name] = {"type": family.type, "series": series}
    return found


def routes(work):
    with _agent(work) as agent, closing(connect(agent.url)) as connection:
        agent.record(4)
        key = agent.record(1)["key"]
        found = {}
        for path in (
            *("/", "/metrics", "/-/healthy", "/-/ready", "/nothing"),
            *("/api/v1/jobs", "/api/v1/records?limit=0", "/api/v1/profile"),
            *("/api/v1/node", "/api/v1/profile?key=none"),
        ):
            response = ask(connection, path)
            kind = response.headers["Content-Type"].partition(";")[0]
            body = _shape(json.loads(response.text)) if kind == "application/json" else None
            found[path] = {"status": response.status, "type": kind, "json": body}
        found["index"] = _set(agent.get("/").split())
        # These come from the stored ledger, whose open runs the agent has closed.
        for path in ("records", "records?limit=1&user=bob", f"profile?key={key}"):
            found[f"/api/v1/{path}"] = json.loads(agent.get(f"/api/v1/{path}"))
        found["POST"] = ask(connection, "/metrics", method="POST").status
        for command in ("jobs", "node", "doctor"):
            found[f"cputally {command}"] = {
                "json": _shape(json.loads(agent.cli(command, "--format=json", status=None).stdout)),
                "csv": _table(agent.cli(command, "--format=csv", status=None).stdout)[:1],
            }
    return found


OBSERVATIONS = (flags, config_keys, entry_points, reports, exit_statuses, metrics, routes)


def observe(observation, work):
    return json.loads(json.dumps(observation(work)))


def _set(names):
    return dict.fromkeys(sorted(names), True)


def _table(text):
    """Cells are keyed by their position, so that a later release may only add columns last."""
    return [dict(enumerate(row)) for row in csv.reader(text.splitlines())]


def _shape(value):
    """The names in a JSON value, without what depends on this machine or this moment."""
    if isinstance(value, dict):
        return {name: _shape(inner) for name, inner in value.items() if name != "holds"}
    return [_shape(item) for item in value[:1]] if isinstance(value, list) else "any"


def _run(command, work, **options):
    return cputally(*(word.format(inputs=INPUTS, work=work) for word in command.split()), **options)


def _restore_ledger(state_dir):
    state_dir.mkdir(parents=True)
    with closing(sqlite3.connect(state_dir / "ledger.sqlite")) as database:
        database.executescript((INPUTS / "ledger.sql").read_text())


@contextmanager
def _agent(work):
    """On plain files, so that every figure is there and has a known value on any machine."""
    root = work / "root"
    for name, content in JOB_FILES.items():
        file = root / "system.slice/slurmstepd.scope/job_7" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
    (root / "system.slice/slurmstepd.scope/cpu.stat").write_text("usage_usec 9000000\n")
    (root / "cgroup.controllers").write_text("cpu cpuset memory\n")
    agent = AgentProcess(work / "agent", root, CONFIG)
    _restore_ledger(agent.state_dir)
    agent.register(7, *REQUEST.split())
    try:
        agent.start().job(7, when=lambda job: job["violations"] and job["peak_cpus"] is not None)
        wait_for(lambda: agent.metrics().value("node_outside_jobs_cpus") is not None)
        yield agent
    finally:
        agent.close()


if __name__ == "__main__":
    release = Path(sys.argv[1])
    release.mkdir()
    for each in OBSERVATIONS:
        with tempfile.TemporaryDirectory() as directory:
            observed = observe(each, Path(directory))
        (release / f"{each.__name__}.json").write_text(json.dumps(observed, indent=1) + "\n")
