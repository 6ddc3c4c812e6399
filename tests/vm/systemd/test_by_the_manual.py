"""A cluster as the manual sets it up, with no optional step, and what its users can get.

The service's unit runs in a network namespace, so that it is another host to the agent.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY
from tests.support.service import CONFIG_DIR, dpkg_install
from tests.support.slurm import output_of
from tests.support.wait import wait_for

NODE, HEAD = "192.0.2.1", "192.0.2.2"  # the two ends of a veth pair, inside the guest
ON_HEAD = "ip", "netns", "exec", "head"
DROP_IN = Path("/etc/systemd/system/cputally-collect.service.d/elsewhere.conf")
FORGED = {"key": "forged", "jobid": "666", "run": 1, "scheduler": "slurm", "host": "guest"}
FORGED |= {"state": "finished", "final": True, "start": 1.7e9, "end": 1.7e9 + 9, "walltime": 9}
STATUS = {"version": "0.2.0", "host": "guest", "boot_id": "b", "ready": True, "ledger_up": True}
STATUS |= {"untracked": 0, "dropped_records": 0, "unattributed": 0}


def manuals_commands(heading):
    manual = (REPOSITORY / "docs/deployment.md").read_text()
    return re.search(rf"{heading}.*?```sh\n(.*?)```", manual, re.S)[1]


def run_as(user, *command, where=()):
    become = "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"
    done = subprocess.run([*where, *become, *command], capture_output=True, text=True, cwd="/")
    return done.stdout + done.stderr


def of_service(path):
    """Ask on its local socket, which is quick in the guest."""
    place = "--abstract-unix-socket", "cputally-collect-:19307"
    return run_as("root", "curl", "-s", *place, f"http://head/api/v1/{path}", where=ON_HEAD)


@pytest.fixture(scope="module")
def record(cluster):
    """Alice's finished job, once the service has it."""
    slurm, agent = cluster
    hidden = (CONFIG_DIR / "config.d").rename(CONFIG_DIR / "hidden")
    (CONFIG_DIR / "config.d").mkdir()
    output_of("sh", "-ec", manuals_commands("open the port"))
    output_of("ip", "netns", "add", "head")
    output_of("ip", "link", "add", "node", "type", "veth", "peer", "name", "head", "netns", "head")
    for where, name, address in ((), "node", NODE), (ON_HEAD, "head", HEAD):
        output_of(*where, "ip", "address", "add", f"{address}/24", "dev", name)
        output_of(*where, "ip", "link", "set", name, "up")
    output_of(*ON_HEAD, "ip", "link", "set", "lo", "up")
    DROP_IN.parent.mkdir()
    DROP_IN.write_text("[Service]\nNetworkNamespacePath=/run/netns/head\n")
    jobid = slurm.submit("exec sleep 1000", "--job-name=hush")
    wait_for(lambda: "hush" in run_as("root", "curl", "-s", "localhost:19306/api/v1/jobs"))
    slurm.clear()
    asked = "curl", "-s", f"localhost:19306/api/v1/records?jobid={jobid}"
    (ended,) = wait_for(lambda: json.loads(run_as("root", *asked))["records"])

    commands = manuals_commands("On the service's host").splitlines()
    commands = [line for line in commands if not line.startswith(("apt-get", "cputally "))]
    # This Slurm has no slurmdbd, and names its node `guest`, which is loopback here.
    (CONFIG_DIR / "nodes").write_text(NODE)
    set_up = "\n".join(commands[:-1]).replace(
        'scheduler = "slurm"', f'nodes = "{CONFIG_DIR}/nodes"'
    )
    output_of("sh", "-ec", set_up)
    (CONFIG_DIR / "config.d/quick.toml").write_text('[cluster]\ninterval = "3s"\n')
    dpkg_install("cluster.deb")
    wait_for(lambda: ended["key"] in of_service("runs"))
    yield ended
    output_of("systemctl", "stop", "cputally-collect")
    shutil.rmtree(DROP_IN.parent)
    shutil.rmtree(CONFIG_DIR / "config.d")
    for file in Path("/var/lib/cputally-cluster").iterdir():
        file.unlink()
    hidden.rename(CONFIG_DIR / "config.d")
    output_of("systemctl", "daemon-reload")
    agent.systemctl("reload-or-restart")


def test_no_route_or_socket_gives_a_user_anothers_finished_job(record):
    routes = run_as("bob", "curl", "-s", "localhost:19306/").split()
    paths = [route for route in routes if route.startswith("/api/")]
    paths += [f"{path}?jobid={record['jobid']}" for path in paths]
    paths += ["/api/v1/records?user=alice", "/api/v1/finished?user=alice"]
    paths += [f"/api/v1/profile?key={record['key']}"]
    ways = {
        "socket": ((), "--unix-socket", "/var/lib/cputally/agent.sock", "http://node"),
        "port": ((), "http://localhost:19306"),
        "network": (ON_HEAD, f"http://{NODE}:19306"),
    }

    def replies(user, way):
        where, *flags, base = ways[way]
        return run_as(user, "curl", "-s", *flags, *(base + path for path in paths), where=where)

    for way in ways:
        assert not re.search('hush|"points"', replies("bob", way)), way
    for way in "socket", "port":
        assert {"hush", '"points"'} == set(re.findall('hush|"points"', replies("alice", way)))
    places = "/var/lib/cputally", "/var/lib/cputally-cluster", "/run/cputally"
    assert run_as("bob", "grep", "-rls", "hush", *places) == ""
    service = "--abstract-unix-socket", "cputally-collect-:19307", "http://head/api/v1/runs"
    assert "hush" not in run_as("bob", "curl", "-s", *service, where=ON_HEAD)
    assert "hush" in run_as("alice", "curl", "-s", *service, where=ON_HEAD)


def test_from_another_host_munge_tells_the_owner_from_the_others(record):
    command = "/usr/bin/cputally", "jobs", "--finished", "--format=json", f"--agent={NODE}:19306"
    assert "hush" in run_as("alice", *command, where=ON_HEAD)
    assert run_as("bob", *command, where=ON_HEAD) == "[]\n"


def test_a_users_mock_on_the_port_is_a_named_gap(record, service, public_dir):
    (api := public_dir / "api/v1").mkdir(parents=True)
    page = {"records": [FORGED], "next": "a-1", "more": False, "reset": False}
    for name, reply in ("status", STATUS | {"now": record["end"]}), ("jobs", []), ("records", page):
        (api / name).write_text(json.dumps(reply))
    service.systemctl("stop")
    mock = "/usr/bin/python3", "-m", "http.server", "19306"
    with subprocess.Popen(mock, user="bob", cwd=public_dir, env={"PATH": os.defpath}) as process:
        try:
            wait_for(lambda: "does not prove that it is root's agent" in of_service("usage"))
        finally:
            process.terminate()
    assert "forged" not in of_service("runs")
