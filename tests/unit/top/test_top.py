"""top's lists, maps and refusals."""

import sys

import pytest

from cputally.config.node import Node
from cputally.host.numa import NumaNode
from cputally.model.machine import Machine
from cputally.model.run import Run
from cputally.placement.survey import Load, survey
from cputally.top import columns, figures
from cputally.top.cpu_map import CHOSEN, cpu_map
from cputally.top.history import History
from cputally.top.selection import ORDERS, Selection
from tests.support.doctor import in_process


def job(jobid, **fields):
    common = {"run": 1, "scheduler": "slurm", "host": "n1", "state": "running"}
    return Run(key=str(jobid), jobid=str(jobid), **common | fields)


def node(jobs, numa_nodes, cpus_each):
    cpus = [range(n * cpus_each, (n + 1) * cpus_each) for n in range(numa_nodes)]
    numa = [NumaNode(n, frozenset(own), 64 << 30, 16 << 30) for n, own in enumerate(cpus)]
    machine = Machine("n1", "boot", 0.004, {cpu: cpu for own in cpus for cpu in own}, 1)
    return survey(machine, Node(), Load(numa), str, jobs)


@pytest.mark.parametrize("order", ORDERS)
def test_every_order_keeps_every_job(order):
    jobs = [job(1), job("a.2", user="u", usage_cpus=1, ncpus=2, memory_bytes=1, walltime=1)]
    assert set(Selection(order).apply(jobs)) == set(jobs)


def test_unknown_goes_last_either_way():
    jobs = [job(1), job(2, usage_cpus=0), job(3, usage_cpus=5)]
    assert [j.jobid for j in Selection().apply(jobs)] == ["3", "2", "1"]
    assert [j.jobid for j in Selection(reversed=True).apply(jobs)] == ["2", "3", "1"]


def test_a_filter_wants_every_word_in_any_case():
    jobs = [job(1, user="Ann", oom_kills=1), job(2, user="Ann"), job(3, oom_kills=1)]
    assert Selection(words="ann OOM").apply(jobs) == jobs[:1]


def test_neither_a_gpu_job_nor_a_job_on_its_threads_is_marked():
    assert figures.fit(job(1, ncpus=8, usage_cpus=0.1)) == "under"
    assert figures.fit(job(1, ncpus=8, usage_cpus=0.1, gpus=("0",))) == "fits"
    under_pbs = job(1, ncpus=8, usage_cpus=0.1, exec_vnode="(n1:ncpus=8:ngpus=1)")
    assert (figures.fit(under_pbs), figures.remarks(under_pbs)) == ("fits", ["gpu"])
    assert figures.fit(job(1, ncpus=8, usage_cpus=16)) == "over"
    assert figures.fit(job(1, ncpus=8, usage_cpus=16, threads=16)) == "fits"


def test_history_shows_gaps_and_forgets_ended_jobs():
    history, watched = History(), job(1, ncpus=4)
    for cpus in (0, 4, None, None, 2):
        history.add_gap() if cpus is None else history.add([job(1, usage_cpus=cpus)])
    assert history.sparkline(watched, 6) == "  ▁█ ▅"
    history.add([])
    assert history.sparkline(watched, 2) == "  "


@pytest.mark.parametrize("width", [45, 79, 120, 300])
def test_a_row_is_as_wide_as_the_terminal_whatever_the_text(width):
    odd = job("作业" * 40, user="a\nb\tc", name="\x1b[2J\u202e", ncpus=0.01, usage_cpus=512)
    fitted = columns.fit_columns(width, [odd])
    text = columns.row(fitted, odd, History())
    assert text.cell_len == columns.heading(fitted, "used", True).cell_len == width
    assert text.plain.isprintable()


def test_the_map_shows_use_sharing_and_unpinned_jobs():
    jobs = [
        job(1, ncpus=2, cpuset="0-1", usage_cpus=2),
        job(2, ncpus=2, cpuset="1-2", usage_cpus=0),
        job(3, ncpus=1, cpuset="7", usage_cpus=0, state="suspended"),
        job(4, ncpus=3, usage_cpus=3),
    ]
    drawn = cpu_map(node(jobs, 2, 4), jobs, jobs[1], 48)
    first, second, _ = drawn.plain.split("\n")
    assert first == "NUMA 0 █!▁· 4/4 held  - busy  25% of 64.0 GiB"
    assert second.startswith("NUMA 1 ░░░· 3/4 held")
    assert next(drawn.plain[s.start : s.end] for s in drawn.spans if s.style == CHOSEN) == "▁"


def test_the_map_of_a_large_node_fits_80_columns():
    jobs = [job(1, ncpus=1, cpuset="383", usage_cpus=1)]
    lines = cpu_map(node(jobs, 2, 192), jobs, None, 79).plain.split("\n")
    assert max(map(len, lines)) <= 79
    assert "·█ " in lines[1]


def test_without_textual_it_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "textual", None)
    assert in_process("top") == (1, "")
    assert "pip install '.[top]'" in capsys.readouterr().err


def test_a_pipe_is_refused(capsys):
    assert in_process("top") == (2, "")
    assert "use `cputally jobs`" in capsys.readouterr().err


def test_gpu_figures_have_columns_only_where_a_job_has_them():
    def screen(*jobs):
        fitted = columns.fit_columns(200, jobs)
        return columns.heading(fitted, "used", True).plain, columns.row(fitted, jobs[0], History())

    heading, row = screen(job(1, gpu_usage=0.37, gpu_memory_bytes=3 << 30), job(2))
    assert "GPU MEMORY" in heading
    assert "37%" in row.plain
    assert "GPU" not in screen(job(2))[0]
