"""Every form of a list of nodes. The JSON files hold what Slurm 22.05 and OpenPBS printed."""

import json
from pathlib import Path

import pytest

from cputally.formats.node_lists import read_nodes
from cputally.formats.request import parse_request
from cputally.placement.fit import fit
from tests.support.node_lists import PBS, SCONTROL, TORQUE

HERE = Path(__file__).parent
SLURM_FORMS = json.loads((HERE / "slurm_listings.json").read_text())
PBS_FORMS = json.loads((HERE / "pbs_answers.json").read_text())["2 busy"]["forms"]


def cpus(text):
    cluster = read_nodes(text, {})
    assigned = cluster.assigned()
    return {p[0]: (n, assigned[p]) for p, n in cluster.capacity.items() if p[1] == "ncpus"}


def verdict(request, text):
    return fit(parse_request(request), read_nodes(text, {})).verdict


@pytest.mark.parametrize("form", sorted(SLURM_FORMS.keys() - {"sinfo"}), ids=lambda form: form[:24])
def test_each_form_of_slurm_gives_the_right_verdict_or_unknown(form):
    right = {"-c 32": "waits", "-c 20": "fits", "--gres=gpu:4": "fits", "-c 40": "cannot"}
    right |= {"--mem=250000 -C ib": "fits", "-N2 --gres=gpu:2": "waits", "-p gpu -N 4": "cannot"}
    given = {request: verdict(request, SLURM_FORMS[form]) for request in right}
    assert all(given[request] in (right[request], "unknown") for request in right), given
    if any(word in form for word in ("-d", "json", "gresused")):
        assert given == right
    assert [total for total, _ in cpus(SLURM_FORMS[form]).values()].count(32) == 2


@pytest.mark.parametrize("form", sorted(PBS_FORMS.keys() - {"-avS"}))
def test_each_form_of_pbsnodes_has_the_same_cpus(form):
    assert any(assigned for _, assigned in cpus(PBS_FORMS["-av"]).values())
    assert cpus(PBS_FORMS[form]) == cpus(PBS_FORMS["-av"])


def test_a_summary_that_hides_what_is_in_use_gives_unknown():
    assert {verdict(f"ncpus={n}", PBS_FORMS["-avS"]) for n in (1, 999)} == {"unknown"}


def test_torques_xml_and_qmgrs_list():
    xml = (
        "<Data><Node><name>n1</name><state>free</state><np>8</np><jobs>0-2/7.h</jobs></Node></Data>"
    )
    assert cpus(f"$ pbsnodes -x\n{xml}\n$ ") == {"n1": (8, 3)}
    assert cpus(f"Node {PBS}") == cpus(PBS)


@pytest.mark.parametrize("text", [PBS, TORQUE, SCONTROL, PBS_FORMS["-av -F json"]], ids=len)
def test_a_list_that_was_quoted_in_a_mail(text):
    assert cpus("".join(f"> {line}\n" for line in ["$ the command", *text.split("\n")])) == cpus(
        text
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SLURM_FORMS["sinfo"], "g1: it lacks its state or its CPUs; save `scontrol"),
        (SCONTROL * 2, "n1: it is listed twice"),
        (SCONTROL.replace("CPUAlloc=4", "CPUAlloc=x"), "n1: CPUAlloc='x' is not a number"),
        ('{"nodes": {"n1": {', "bad JSON"),
        ('{"nodes": [1]}', "it lists no nodes"),
        ("<Data><Node>", "bad XML"),
        ("NODELIST STATE CPUS\nn[1-999999] idle 1", "more than 100000 nodes"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_list_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_nodes(text, {})
