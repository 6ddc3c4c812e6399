"""A program written against a release keeps working. A release's files are never edited."""

import json
from pathlib import Path

import pytest

from tests.golden.observe import OBSERVATIONS, observe

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())
# Results that were wrong, by their place. Correcting one is no break.
CORRECTED = (
    # The job used its CPU time before the agent came, and its peak was 0: below its average.
    "/cputally_job_cpu_peak_cpus/series/",
    # A Slurm job's answer spoke of PBS.
    *(f"/job {job} --state-dir {{work}}/state --format json/findings" for job in (1, 4)),
    # The advice from one run was too tight to be safe, and was no line that qsub takes.
    *(
        f"/job 2.head --scheduler pbs --run 1 --state-dir {{work}}/state --format json/{name}"
        for name in ("findings", "suggestion/mem_bytes", "request_lines")
    ),
)


def breaks(released, now, place=""):
    """A later release may add names, and nothing else."""
    if isinstance(released, dict) and isinstance(now, dict):
        for name, inner in released.items():
            if name in now:
                yield from breaks(inner, now[name], f"{place}/{name}")
            else:
                yield f"{place}/{name} is gone"
    elif isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        for index, pair in enumerate(zip(released, now, strict=True)):
            yield from breaks(*pair, f"{place}/{index}")
    elif json.dumps(released) != json.dumps(now):
        yield f"{place} was {released!r}, and is {now!r}"


@pytest.mark.parametrize("observation", OBSERVATIONS, ids=lambda each: each.__name__)
def test_what_was_released_is_still_offered(observation, tmp_path):
    now = observe(observation, tmp_path)
    assert RELEASES
    for release in RELEASES:
        released = json.loads((release / f"{observation.__name__}.json").read_text())
        found = breaks(released, now)
        assert [b for b in found if not (b.startswith(CORRECTED) and " was " in b)] == []


def test_only_an_added_name_is_no_break():
    assert not list(breaks({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}], "d": 3}))
    for now in ({}, {"a": []}, {"a": [{"b": 2}]}, {"a": [{"b": 1.0}]}, {"a": [{"b": 1}, {}]}):
        assert list(breaks({"a": [{"b": 1}]}, now))
