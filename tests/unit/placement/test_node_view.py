import os
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cputally.config.load import load
from cputally.daemon.exporter.cluster_metrics import cluster_metrics
from cputally.daemon.exporter.jobstats import jobstats_metrics
from cputally.daemon.exporter.node_metrics import node_metrics
from cputally.host.free_space import NO_ANSWER, NOT_YET, FreeSpace
from cputally.host.numa import NumaNode, read_busy_seconds, read_numa_nodes
from cputally.output.node import write_node
from cputally.placement.view import Overlap
from cputally.util.errors import UsageError
from tests.support.nodes import GIB, job, node_with
from tests.support.wait import PATIENCE, wait_for


def of_vnodes(node, field):
    return [getattr(vnode, field) for vnode in node.vnodes]


def test_a_cpuset_puts_a_job_and_its_memory_on_its_vnodes():
    node = node_with([job("1", 20, cpuset="0-19", mem_request_bytes=10 * GIB, usage_cpus=5)])
    assert node.jobs[0].exec_vnode == "(n1[0]:ncpus=16:mem=8388608kb+n1[1]:ncpus=4:mem=2097152kb)"
    assert of_vnodes(node, "state") == ["job-exclusive", "free"]
    assert of_vnodes(node, "free_cpuset") == ["", "20-31"]
    assert (node.state, node.ncpus_assigned, node.idle_cpus) == ("free", 20, 15)


@pytest.mark.parametrize(
    ("are_cores", "ncpus", "assigned", "free"), [(False, 8, 3, "2-3,5-7"), (True, 4, 2, "2-3,6-7")]
)
def test_an_ncpu_is_a_thread_or_a_core(are_cores, ncpus, assigned, free):
    jobs = [job("1", 2, cpuset="0-1,4")]
    node = node_with(jobs, vnodes=1, cores=4, smt=2, ncpus_are_cores=are_cores)
    assert (node.cores, node.threads, node.ncpus, node.ncpus_assigned) == (4, 8, ncpus, assigned)
    assert node.vnodes[0].free_cpuset == free


def test_jobs_without_a_cpuset_take_what_the_others_leave():
    named = "(n1[1]:ncpus=10:mem=1gb:scratch=3gb)"
    jobs = [job("loose", 10), job("pinned", 12, cpuset="0-11"), job("told", 10, exec_vnode=named)]
    node = node_with(jobs, resources={"scratch": "/scratch"}, space=9 * GIB)
    assert {each.jobid: (each.placed_by, each.exec_vnode) for each in node.jobs} == {
        "pinned": ("cpuset", "(n1[0]:ncpus=12)"),
        "told": ("exec_vnode", named),
        "loose": ("assumed", "(n1[0]:ncpus=4+n1[1]:ncpus=6)"),
    }
    assert node.state == "job-exclusive"
    assert of_vnodes(node, "free_cpuset") == [None, None]
    assert (node.resources[0].available, node.resources[0].assigned) == (9 * GIB, 3 * GIB)


def test_a_cpuset_much_wider_than_ncpus_is_only_a_fence():
    assert of_vnodes(node_with([job("1", 2, cpuset="16-31")]), "ncpus_assigned") == [0, 2]


def test_memory_beyond_the_nearest_vnode_is_counted_on_the_next():
    node = node_with([job("1", 1, cpuset="16", memory_limit_bytes=100 * GIB)])
    assert of_vnodes(node, "mem_assigned_bytes") == [36 * GIB, 64 * GIB]


@given(st.lists(st.tuples(st.integers(0, 32), st.integers(0, 128 * GIB)), max_size=6))
def test_every_cpu_and_byte_is_counted_once(requests):
    node = node_with([job(str(n), c, mem_request_bytes=m) for n, (c, m) in enumerate(requests)])
    assert sum(of_vnodes(node, "ncpus_assigned")) == sum(ncpus for ncpus, _ in requests)
    assert sum(of_vnodes(node, "mem_assigned_bytes")) == sum(mem for _, mem in requests)


def test_a_gpu_jobs_cpus_are_never_idle():
    jobs = [job("gpu", 16, usage_cpus=1, gpus=("0", "1")), job("cpu", 4, usage_cpus=1)]
    node = node_with(jobs, resources={"ngpus": 4})
    assert [each.idle_cpus for each in node.jobs] == [None, 3]
    assert (node.idle_cpus, node.resources[0].assigned) == (3, 2)


@pytest.mark.parametrize(("ngpus", "idle", "series"), [(2, 0, 1), (0, 4, 0)])
def test_gpus_that_only_exec_vnode_tells_of_count_too(ngpus, idle, series):
    jobs = [job("1", 4, usage_cpus=0, exec_vnode=f"(n1:ncpus=4:ngpus={ngpus})")]
    assert node_with(jobs).idle_cpus == idle
    assert len(next(cluster_metrics(jobs)).samples) == series


def test_finished_jobs_and_login_sessions_hold_nothing():
    node = node_with([job("1", 4, state="finished"), job("1000", 4, scheduler="sessions")])
    assert (node.jobs, node.ncpus_assigned) == ([], 0)


def test_cpusets_overlap_harmlessly_while_one_job_is_suspended():
    jobs = [
        job("a", 4, cpuset="0-3"),
        job("b", 4, cpuset="2-5"),
        job("c", 1, cpuset="5", state="suspended", mem_request_bytes=GIB),
    ]
    node = node_with(jobs)
    assert node.overlaps == [Overlap("2-3", ["a", "b"], 2), Overlap("5", ["b", "c"], 1)]
    assert (node.ncpus_assigned, node.vnodes[0].mem_assigned_bytes) == (8, GIB)
    samples = {s.name: s.value for family in node_metrics(node) for s in family.samples}
    assert samples["cputally_node_overlapping_cpus"] == 2
    assert "cputally_node_outside_jobs_cpus" not in samples


def test_use_outside_jobs_is_the_hosts_less_the_jobs():
    node = node_with(busy={0: 1.0, 1: 0.5, 16: 1.0}, jobs_cpus=2.0)
    assert (of_vnodes(node, "used_cpus"), node.outside_jobs_cpus) == ([1.5, 1.0], 0.5)


def test_pbs_form_points_vnodes_to_the_hosts_resources(capsys):
    node = node_with([job("9.s", 2, cpuset="16-17")], resources={"scratch": "1gb"})
    write_node(node, "pbs")
    host, _, second, rest = capsys.readouterr().out.split("\n\n")
    assert (
        "     resources_available.ncpus = 0\n     resources_available.scratch = 1048576kb" in host
    )
    assert not rest
    assert second.split("\n     ") == [
        "n1[1]",
        "Mom = n1",
        "ntype = PBS",
        "state = free",
        "pcpus = 16",
        "jobs = 9.s/0, 9.s/1",
        "resources_available.host = n1",
        "resources_available.mem = 67108864kb",
        "resources_available.ncpus = 16",
        "resources_available.scratch = @n1",
        "resources_available.vnode = n1[1]",
        "resources_assigned.mem = 0kb",
        "resources_assigned.ncpus = 2",
        "resources_assigned.scratch = @n1",
    ]


@pytest.mark.parametrize("form", ["table", "pbs"])
def test_a_jobs_text_cannot_drive_the_terminal(capsys, form):
    jobs = [job("a\x1b[2J\nb", 1, cpuset="0", exec_vnode="\x1b"), job("c", 1, cpuset="0")]
    write_node(node_with(jobs), form)
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    assert r"a\x1b[2J\nb" in printed


def test_numa_nodes_are_read_with_or_without_numa_in_the_kernel(tmp_path):
    meminfo = ["MemTotal: 100 kB", "MemFree: 50 kB", "Inactive(file): 20 kB", "HugePages_Free: 0"]
    (tmp_path / "meminfo").write_text("\n".join(meminfo))
    online = frozenset({0, 1, 2})
    assert read_numa_nodes(online, tmp_path, tmp_path) == [NumaNode(0, online, 102400, 30720)]
    (tmp_path / "online").write_text("0,2\n")
    for number, cpus in (0, "0-3\n"), (2, "\n"):
        (tmp_path / f"node{number}").mkdir()
        (tmp_path / f"node{number}/cpulist").write_text(cpus)
        lines = "".join(f"Node {number} {line}\n" for line in meminfo)
        (tmp_path / f"node{number}/meminfo").write_text(lines)
    assert read_numa_nodes(online, tmp_path) == [
        NumaNode(0, online, 102400, 30720),
        NumaNode(2, frozenset(), 102400, 30720),
    ]


def test_idle_stolen_and_guest_time_add_nothing_to_busy(tmp_path):
    (tmp_path / "stat").write_text("cpu  9 9\ncpu3 100 20 30 999 999 40 10 999 99 9\nintr 1 2\n")
    assert read_busy_seconds(tmp_path) == {3: 200 / os.sysconf("SC_CLK_TCK")}


def test_a_hung_mount_costs_one_thread_and_only_its_own_figure(tmp_path, monkeypatch):
    answering, asked, statvfs = threading.Event(), [], os.statvfs

    def hanging(path):
        asked.append(path)
        if path == "/":
            answering.wait(PATIENCE)
        return statvfs(path)

    monkeypatch.setattr(os, "statvfs", hanging)
    space, paths = FreeSpace(), ["/", str(tmp_path), str(tmp_path / "absent")]
    assert space.answer("/") == NOT_YET
    answering.set()
    space.refresh(paths)
    space.wait(PATIENCE)
    assert isinstance(space.answer("/"), int)
    assert space.answer(paths[2]) == "No such file or directory"

    answering.clear()

    def others_go_on():
        measured = isinstance(space.answer(paths[1]), int)
        space.refresh(paths)
        return measured and asked.count(paths[1]) > 3 and asked.count("/") > 1

    wait_for(others_go_on)
    assert (space.answer("/"), asked.count("/")) == (NO_ANSWER, 2)
    answering.set()
    wait_for(lambda: isinstance(space.answer("/"), int))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('scratch = "scratch"', "node.resources.scratch: 'scratch' will not do"),
        ('scratch = "500"', "a size"),
        ("ngpus = -1", "write a number"),
        ("ngpus = nan", "write a number"),
        ("fast = true", "write a number"),
        ("ncpus = 4", "ncpus is read from the machine"),
        ('"a:b" = 4', "no name for a resource"),
    ],
)
def test_a_bad_resource_is_refused_with_its_cure(tmp_path, line, cause):
    (tmp_path / "config.toml").write_text(f"[node.resources]\n{line}\n")
    with pytest.raises(UsageError, match=cause):
        load(tmp_path / "config.toml")


def test_resources_are_shown_as_they_were_written(tmp_path):
    (tmp_path / "config.toml").write_text('[node.resources]\na = 4\nb = 0.5\nc = "1gb"\nd = "/s"')
    shown = load(tmp_path / "config.toml").config.node.model_dump_json(warnings="error")
    assert '{"a":4,"b":0.5,"c":"1gb","d":"/s"}' in shown


def test_jobstats_gets_one_series_of_each_live_slurm_job():
    memory = {"memory_anon_bytes": 7, "memory_swap_cached_bytes": 2, "memory_shmem_bytes": 3}
    jobs = [
        job("7", 2, scheduler="slurm", run=2, cput=5.0, cpuset="0-3", uid=1000, **memory),
        job("7", 2, scheduler="slurm", run=1, cput=99.0),
        job("7", 2, scheduler="pbs", run=3, cput=99.0),
        job("8", 2, scheduler="slurm", cput=99.0, state="finished"),
    ]
    whole = {"jobid": "7", "step": "", "task": ""}
    assert [sample[:3] for family in jobstats_metrics(jobs) for sample in family.samples] == [
        ("cgroup_cpu_total_seconds", whole, 5),
        ("cgroup_cpus", whole, 4),
        ("cgroup_memory_total_bytes", whole, -1),  # jobstats fails without it
        ("cgroup_memory_rss_bytes", whole, 9),
        ("cgroup_memory_shmem_bytes", whole, 3),
        ("cgroup_uid", {"jobid": "7"}, 1000),
    ]


def test_the_daemon_loads_none_of_the_fit():
    code = "import sys, cputally.daemon.agent; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in loaded if name.startswith("cputally.placement.")} == {
        f"cputally.placement.{name}"
        for name in ("allotment", "exec_vnode", "placer", "survey", "view")
    }
