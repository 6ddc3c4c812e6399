"""Requests as people write them."""

import json
import subprocess

import pytest

from cputally.formats.node_lists import read_nodes
from cputally.formats.request import parse_request
from cputally.placement.fit import fit
from tests.support.agent import CPUTALLY
from tests.support.node_lists import PBS, SCONTROL, TORQUE


def ask(request, nodes):
    cluster = read_nodes(nodes, {})
    return fit(parse_request(request, cluster.scheduler), cluster)


def cpus_by_host(answer):
    return {name: held["ncpus"] for chunk in answer.placement for name, held in chunk.items()}


SCRIPT = """#!/bin/bash
#PBS -N 'my job'   # it's mine
#PBS -l nodes=1:ppn=4, walltime=30:00
##PBS -l nodes=9
#PBS \u2013l mem=20GB
#SBATCH -c 3 --mem=2G

cd "$PBS_O_WORKDIR"
#PBS -l nodes=9
"""


@pytest.mark.parametrize(
    ("nodes", "text", "placed"),
    [
        (TORQUE, "nodes=bigmem", {"n1": 1}),
        (TORQUE, "nodes=n2:ppn=2+1:bigmem", {"n1": 1, "n2": 2}),
        (TORQUE, "-lnodes=1:ppn=4", {"n1": 4}),
        (TORQUE, "nodes=1:ppn=4,walltime=30:00", {"n1": 4}),
        (TORQUE, "walltime=1:00:00:00,nodes=1:ppn=4#excl", {"n1": 4}),
        (TORQUE, "nodes=1:ppn=4,feature=fast", {"n2": 4}),
        (TORQUE, "procs=1,pmem=2000mw", {"n1": 1}),
        (TORQUE, "walltime=1:00:00", {"n1": 1}),
        (TORQUE, SCRIPT, {"n1": 4}),
        (TORQUE, SCRIPT.replace("\n", "\r\n"), {"n1": 4}),
        (PBS, "#PBS -l select=1:ncpus=4", {"n1": 4}),
        (PBS, "$ qsub -IX -q long -l select=1:ncpus=4 \\\n -l place=excl -- a.out -l x", {"n1": 4}),
        (PBS, "ncpus=4,mem=8gb", {"n1": 4}),
        (PBS, "select=9:ncpus=9 select=1:ncpus=4:mem=4000", {"n1": 4}),
        (PBS, "nodes=1:ppn=4", {"n1": 4}),
        (SCONTROL, SCRIPT, {"n1": 3}),
        (SCONTROL, "sbatch -n 20 --mem=8000 -t 5 job.sh", {"g1": 20}),
        (SCONTROL, "-N2 -n40", {"g1": 30, "n1": 10}),
        (SCONTROL, "--nodes=2 --ntasks-per-node 2 -c2 --mem-per-cpu=1G", {"n1": 4, "g1": 4}),
        (SCONTROL, "srun --pty -p gpu --gres=gpu:a100:2 --cpus-per-gpu=4 bash", {"g1": 8}),
        (SCONTROL, "salloc -G 1 -C 'amd|arm'", {"g1": 1}),
        (SCONTROL, "-n 3 -w g1,n1", {"g1": 1, "n1": 2}),
        (SCONTROL, "-x n[1-9]", {"g1": 1}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_it_fits(nodes, text, placed):
    answer = ask(text, nodes)
    assert (answer.verdict, cpus_by_host(answer)) == ("fits", placed)


@pytest.mark.parametrize(
    ("text", "verdict", "short"),
    [
        ("-c 31", "waits", "ncpus"),
        ("-c 33", "cannot", "ncpus"),
        ("-n 44", "waits", "tasks"),
        ("-n 49", "cannot", "tasks"),
        ("-N 3", "cannot", "hosts"),
        ("-N 3-4 -n 5", "cannot", "hosts"),
        ("--gres=gpu:4", "waits", "ngpus"),
        ("--gres=gpu:h100:1", "cannot", "gpu:h100"),
        ("--exclusive", "waits", "ncpus"),
        ("-p batch --mem=100G", "cannot", "mem"),
    ],
)
def test_slurm_requests_that_do_not_fit(text, verdict, short):
    answer = ask(text, SCONTROL)
    assert (answer.verdict, answer.short[0].resource) == (verdict, short)


@pytest.mark.parametrize("ncpus", [1, 99])
@pytest.mark.parametrize(
    ("nodes", "text", "part"),
    [
        *(
            (TORQUE, "nodes=1:ppn={},", p)
            for p in ("partition=a", "qos=b", "vmem=4gb", "feature=c")
        ),
        (PBS, "select=1:ncpus={},", "filesystems=home:flare"),
        (PBS, "select=1:ncpus={},", "mem=4gb"),
        (PBS, "select=1:ncpus={},", "place=group=switch"),
        (PBS, "select=1:ncpus={}:", "mem=${MEM}gb"),
        (PBS, "ncpus={},", "wd"),
        (SCONTROL, "-c {} ", "--hint=nomultithread"),
        (SCONTROL, "-c {} ", "--mem=0"),
        (SCONTROL, "-c {} ", "--constraint=[a*2&b*4]"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_not_understood_is_named_and_gives_unknown(nodes, text, part, ncpus):
    answer = ask(text.format(ncpus) + part, nodes)
    assert (answer.verdict, answer.fits, answer.not_weighed) == ("unknown", False, [part])
    assert answer.verdict_on_the_rest == ("fits" if ncpus == 1 else "cannot")
    assert part in answer.notes[-1]


@pytest.mark.parametrize(
    ("nodes", "text", "doubt"),
    [
        (PBS, "select=1:jobfs=1gb", "No vnode shows any jobfs"),
        (PBS, "select=1:model=rome", "No vnode shows any model"),
        (PBS, "-c 99", "not written for the scheduler"),
        (PBS.replace("free", "sleep"), "select=1", "sleep may come to have room"),
        (PBS + "     queue = big\n", "select=1", "queues big are left out"),
        (SCONTROL.replace("MIXED", "MIXED+NOVEL"), "-c 1", "novel is not understood"),
    ],
    ids=lambda value: value[:30],
)
def test_cannot_needs_proof(nodes, text, doubt):
    answer = ask(text, nodes)
    assert (answer.verdict, doubt in " ".join(answer.notes)) == ("unknown", True)


def test_a_queue_uses_its_own_vnodes_and_a_list_without_gpus_has_none():
    assert ask("-q big@head -l select=1", PBS + "     queue = big\n").fits
    assert ask("select=1:ngpus=1", PBS).verdict == "cannot"


def test_a_script_comes_from_a_file_and_the_nodes_from_a_pipe(tmp_path):
    (tmp_path / "job.sh").write_text(SCRIPT)
    command = [*CPUTALLY, "node", "--from", "-", "--fit", "job.sh", "--format=json"]
    answer = json.loads(subprocess.check_output(command, input=TORQUE, text=True, cwd=tmp_path))
    assert (answer["request"], answer["fits"]) == ("nodes=1:ppn=4,walltime=30:00,mem=20GB", True)
    assert "after the script's first command" in answer["notes"][0]
