"""`--fit` against what real schedulers did. tests/support/record_pbs_answers.py asked them."""

import json
from collections import Counter
from pathlib import Path

import pytest

from cputally.formats.node_lists import read_nodes
from cputally.formats.request import parse_request
from cputally.placement.fit import fit

STATES = json.loads(Path(__file__).with_name("pbs_answers.json").read_text())


def answers(name):
    """Each request's answer, and whether each scheduler ran it at once."""
    cluster = read_nodes(STATES[name]["nodes"], {})
    return [(fit(parse_request(text), cluster), ran) for text, ran in STATES[name]["runs"].items()]


@pytest.mark.parametrize("name", STATES)
def test_no_fits_is_refused_and_no_cannot_is_run(name):
    ran_when_idle = STATES[name.replace("busy", "idle")]["runs"]
    for answer, ran in answers(name):
        if answer.verdict == "fits":
            assert all(ran.values()), answer
        elif answer.verdict != "unknown":
            assert not any(ran.values()), answer
        if answer.verdict == "cannot":
            assert not any(ran_when_idle.get(answer.request, {}).values()), answer
        if answer.suggested_request:
            assert all(STATES[name]["runs"][answer.suggested_request].values()), answer


def test_there_are_enough_pairs_and_few_are_left_unknown():
    every = [pair for name in STATES for pair in answers(name)]
    verdicts = Counter(answer.verdict for answer, _ in every)
    assert sum(len(ran) == 2 for _, ran in every) > 500
    assert min(verdicts[each] for each in ("fits", "waits", "cannot")) > 30
    of_those_run = Counter(answer.verdict for answer, ran in every if all(ran.values()))
    assert of_those_run["unknown"] < of_those_run["fits"] / 20


def test_shared_scratch_overflows_in_the_released_schedulers():
    answer, ran = next(a for a in answers("reported") if "=1:ncpus=20:scratch" in a[0].request)
    assert ran == {"22.05.11": False, "cd7ab5e": True}
    assert (answer.verdict, answer.fits) == ("unknown", False)
    assert "in 32 bits. 3.3 TiB on g3 overflows" in answer.notes[0]
    assert answer.suggested_request == "select=1:ncpus=16:scratch=10gb+1:ncpus=4,place=pack"
