"""Made-up texts in each shape that people paste, and the right answer to each."""

import json

import pytest

from cputally.cli.main import main
from tests.support.saved_output import PASTES

GIB = 1 << 30


@pytest.fixture
def explain(tmp_path, capsys):
    def run(*texts, form="json", status=0):
        paths = [tmp_path / f"saved{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(PASTES.get(text, text), newline="")
        assert main(["explain", *map(str, paths), "--format", form]) == status
        said = capsys.readouterr()
        if form == "json" and not status:
            return json.loads(said.out)
        return " ".join((said.out + said.err).split())

    return run


def said(job):
    return " ".join([job["headline"], *(f"{f['code']}: {f['text']}" for f in job["findings"])])


@pytest.mark.parametrize(
    ("name", "outcome", "lines", "words"),
    [
        ("cache-peak", "completed", [], "can include page cache"),
        ("mem-per-cpu", "completed", ["#SBATCH --mem-per-cpu=2432M"], "too_much_memory"),
        ("requeued", "completed", [], "another run used 13 CPUs"),
        ("step-killed-job-completed", "completed", [], "signal 9 killed step 0"),
        ("torque-vmem", "out_of_memory", ["#PBS -l vmem=128gb"], "87.0 GiB, of 64.0 GiB"),
        ("pbs-mem-line", "out_of_memory", ["#PBS -l mem=32gb"], "has a `select`, put the `mem`"),
    ],
)
def test_one_job(explain, name, outcome, lines, words):
    (job,) = explain(name)
    assert (job["outcome"], job["request_lines"]) == (outcome, lines)
    assert words in said(job)


def test_a_cores_other_threads_are_not_idle_cpus(explain):
    (job,) = explain("nomultithread")
    assert (job["ncpus"], job["findings"], job["request_lines"]) == (32, [], [])


def test_memory_is_advised_by_the_flag_in_the_submit_line(explain):
    text = PASTES["nomultithread"].replace("--mem=32G", "--mem-per-cpu 1G")
    (job,) = explain(text.replace("22019180K", "1G"))
    assert job["request_lines"] == ["#SBATCH --mem-per-cpu=224M"]
