"""Asks a real PBS which requests it runs on made-up vnodes, for tests/unit/placement.

usage: python -m tests.support.record_pbs_answers VERSION

It DELETES every job and node, so run it as root on a throwaway server with one MoM. That needs the
resources of `set_up` in sched_config. Each run adds its scheduler's answers to the fixture.
"""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from cputally.formats.node_lists import read_nodes
from cputally.formats.request import parse_request
from cputally.placement.fit import fit
from tests.support.paths import REPOSITORY
from tests.support.wait import wait_for

FIXTURE = REPOSITORY / "tests/unit/placement/pbs_answers.json"
LAYOUTS, REQUESTS = 16, 24
KEPT = r"\S| +(state|jobs|sharing|resources_\w+\.(host|ncpus|mem|ngpus|scratch|card|ib)) "
UNUSED = r"resources_assigned\S+ = (0|0k?b|@.*)$"  # PBS lists these only after a first job
JOB_ID = r"\d+\.\w+/"
FORMS = ("-av", "-av -F json", "-av -F dsv", "-avSj", "-avSj -F json", "-avSjL -F dsv -D ,", "-avS")
# Idle nodes on which a chunk of 20 CPUs with scratch was reported never to run.
REPORTED = {
    "g3": {"ncpus": 0, "mem": "0b", "ngpus": 0, "scratch": "3500000000kb"},
    **{f"g3[{n}]": {"ncpus": 16, "mem": "128000mb", "ngpus": 2, "scratch": "@g3"} for n in (0, 1)},
}
REPORTED_REQUESTS = [
    *(f"select=1:ncpus={n}{more}" for n in (16, 20, 32) for more in ("", ":scratch=10g")),
    "select=2:ncpus=10:scratch=10g",
    "select=2:ncpus=16:scratch=10g",
    "select=3:ncpus=10",
]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, cwd="/tmp", **options)


def qmgr(command):
    return run("qmgr", "-c", command)


def set_up():
    for name, kind, flag in (
        ("scratch", "size", "nh"),
        ("ngpus", "long", "nh"),
        ("card", "string", "h"),
        ("ib", "boolean", "h"),
    ):
        qmgr(f"create resource {name} type={kind},flag={flag}")
    qmgr("set server acl_roots = root")


def made_up_vnodes(rng):
    vnodes = {}
    for host in "abcd"[: rng.randint(1, 4)]:
        own = {"ncpus": rng.choice([4, 8, 16]), "mem": f"{rng.choice([8, 32, 64])}gb"}
        own |= rng.choice([{}, {}, {"ngpus": 2, "card": rng.choice(["a100", "4090"])}])
        own |= rng.choice([{}, {"ib": "True"}])
        own |= {"sharing": rng.choice(["default_shared"] * 6 + ["default_excl", "force_exclhost"])}
        scratch = rng.choice(["100gb", "500gb", "3500000000kb", "5tb"])
        if (count := rng.choice([1, 2, 2, 4])) == 1:
            vnodes[host] = own | {"scratch": scratch}
        else:
            vnodes[host] = {"ncpus": 0, "mem": "0b", "scratch": scratch, "sharing": own["sharing"]}
            vnodes |= {f"{host}[{n}]": own | {"scratch": f"@{host}"} for n in range(count)}
    return vnodes


def made_up_request(rng):
    def chunk():
        words = [str(rng.choice([1, 1, 1, 2, 2, 3, 5]))]
        words += [f"ncpus={rng.choice([1, 2, 4, 6, 8, 10, 16, 20, 32])}"]
        for chance, word in (
            (0.5, f"mem={rng.choice([1, 8, 20, 40, 100])}gb"),
            (0.3, f"scratch={rng.choice([10, 80, 400])}gb"),
            (0.15, f"ngpus={rng.randint(1, 3)}"),
            (0.07, f"card={rng.choice(['a100', '4090'])}"),
            (0.07, f"ib={rng.choice(['true', 'false'])}"),
            (0.07, f"host={rng.choice('abc')}"),
        ):
            words += [word] * (rng.random() < chance)
        return ":".join(words)

    if (form := rng.random()) < 0.06:
        return f"ncpus={rng.choice([2, 8, 20])},mem={rng.choice([4, 40, 100])}gb"
    if form < 0.12:
        return f"nodes={rng.randint(1, 3)}:ppn={rng.choice([2, 8, 20])}{rng.choice(['', ':ib'])}"
    place = rng.choice(["free"] * 4 + ["scatter", "scatter", "pack", "pack", "vscatter"])
    place += rng.choice([""] * 6 + [":excl", ":exclhost"])
    return f"select={'+'.join(chunk() for _ in range(rng.choice([1, 1, 2, 3])))},place={place}"


def make(vnodes):
    head, home = socket.gethostname(), Path(os.environ.get("PBS_HOME", "/var/spool/pbs"))
    wait_for(lambda: delete(*run("qselect").stdout.split()) or not run("qselect").stdout)
    qmgr("delete node @default")
    lines = ["$configversion 2"]
    for name, given in ({head: {"ncpus": 0, "mem": "0b"}} | vnodes).items():
        for key, value in (given | {"host": name.partition("[")[0]}).items():
            prefix = "" if key == "sharing" else "resources_available."
            lines.append(f"{name}: {prefix}{key} = {value}")
    with tempfile.NamedTemporaryFile("w") as file:
        print(*lines, sep="\n", file=file, flush=True)
        run("pbs_mom", "-s", "remove", "made_up")
        run("pbs_mom", "-s", "insert", "made_up", file.name, check=True)
    mom = int((home / "mom_priv/mom.lock").read_text())
    os.kill(mom, signal.SIGTERM)
    wait_for(lambda: not Path(f"/proc/{mom}").exists())
    subprocess.run(["pbs_mom"], check=True)
    qmgr(f"create node {head}")
    wait_for(lambda: listing().count("state = free") == len(vnodes) + 1)


def listing():
    lines = run("pbsnodes", "-av").stdout.splitlines()
    return "\n".join(line for line in lines if re.match(KEPT, line) and not re.search(UNUSED, line))


def delete(*jobids):
    if jobids:
        run("qdel", "-W", "force", *jobids)


def submit(request):
    """The job's id, and whether it runs. The id is None if qsub refuses it."""
    sent = run("qsub", "-k", "oe", "-l", request, "--", "/bin/sleep", "999")
    if sent.returncode:
        return None, False
    jobid = sent.stdout.strip()
    found = wait_for(lambda: re.search(r"substate = 42|Not Running|Never Run", status(jobid)))
    return jobid, found[0].startswith("substate")


def status(jobid):
    return run("qstat", "-f", jobid).stdout


def ask_all(requests, state, version):
    nodes = listing()
    if re.sub(JOB_ID, "", state.setdefault("nodes", nodes)) != re.sub(JOB_ID, "", nodes):
        print("this scheduler filled the nodes in another way")
        return
    for request in requests:
        suggested = fit(parse_request(request), read_nodes(nodes, {})).suggested_request
        for each in filter(None, (request, suggested)):
            if version in (ran := state.setdefault("runs", {}).setdefault(each, {})):
                continue
            jobid, ran[version] = submit(each)
            delete(*filter(None, [jobid]))
            try:
                wait_for(lambda: listing() == nodes, timeout=15)
            except AssertionError:  # an exclhost job can leave a busy vnode marked exclusive
                print("the nodes are no longer the same after", each)
                return


def main(version):
    set_up()
    states = json.loads(FIXTURE.read_text()) if FIXTURE.exists() else {}
    make(REPORTED)
    ask_all(REPORTED_REQUESTS, states.setdefault("reported", {}), version)
    for seed in range(LAYOUTS):
        if any(version in ran for ran in states.get(f"{seed} busy", {}).get("runs", {}).values()):
            continue
        rng = random.Random(seed)
        make(vnodes := made_up_vnodes(rng))
        requests = [made_up_request(rng) for _ in range(REQUESTS)]
        if seed % 3 == 1:
            run("pbsnodes", "-o", rng.choice(list(vnodes)))
        ask_all(requests, states.setdefault(f"{seed} idle", {}), version)
        for name, given in vnodes.items():
            if given["ncpus"] and rng.random() < 0.5:
                ncpus = rng.randint(1, given["ncpus"])
                request = f"select=1:vnode={name}:ncpus={ncpus}:mem=6gb:scratch=20gb"
                jobid, runs = submit(request + rng.choice(["", "", ",place=excl"]))
                delete(*[jobid] * (not runs))
        ask_all(requests, states.setdefault(f"{seed} busy", {}), version)
        if seed == 2:
            forms = {form: run("pbsnodes", *form.split()).stdout for form in FORMS}
            states[f"{seed} busy"]["forms"] = forms
        print("layout", seed, flush=True)
        lines = (f"{json.dumps(name)}: {json.dumps(state)}" for name, state in states.items())
        FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1])
