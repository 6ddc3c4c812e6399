import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cputally.cli.main import main
from cputally.formats.node_lists import read_nodes
from cputally.formats.request import parse_request
from cputally.output.node import write_node
from cputally.placement.cluster import cluster_of
from cputally.placement.fit import fit
from cputally.util.errors import UsageError
from tests.support.nodes import GIB, job, node_with

HOUR = 3600


def pbs_host(name, scratch="100gb", state="free", jobs=(), extra=""):
    """Two vnodes of 16 CPUs, as `pbsnodes -av` prints them. The first has the jobs, one a slot."""
    listed = ", ".join(f"{jobid}/{slot}" for slot, jobid in enumerate(jobs))
    text = ""
    for vnode, ncpus, share in (
        (name, 0, scratch),
        *((f"{name}[{n}]", 16, f"@{name}") for n in (0, 1)),
    ):
        busy = jobs if vnode.endswith("[0]") else ()
        lines = [
            f"Mom = {name}.example.org",
            "ntype = PBS",
            f"state = {state}",
            *([f"jobs = {listed}"] if busy else []),
            "resources_available.arch = linux",
            f"resources_available.host = {name}",
            f"resources_available.mem = {ncpus * 4096}mb",
            f"resources_available.ncpus = {ncpus}",
            f"resources_available.scratch = {share}",
            f"resources_assigned.mem = {len(busy)}gb",
            f"resources_assigned.ncpus = {len(busy)}",
            f"resources_assigned.scratch = {share if ncpus else '0kb'}",
            *([extra] if extra else []),
        ]
        text += "\n     ".join([vnode, *lines]) + "\n\n"
    return text


TORQUE = """node1
     state = free
     np = 8
     properties = batch,bigmem
     ntype = cluster
     jobs = 0/11.head, 1/12.head, 2/13.head, 3/14.head, 4/15.head, 6/16.head, 7/17.head
     status = rectime=1,varattr= ,jobs=11.head 12.head,state=free,physmem=16777216kb,ncpus=8

"""
QSTAT = "".join(
    f"Job Id: {jobid}.head.example.org\n    job_state = R\n    resources_used.walltime = 01:00:00\n"
    f"    Variable_List = A=1,\n\tB=2\n    Resource_List.walltime = {hours + 1:02}:00:00\n\n"
    for jobid, hours in zip(range(11, 18), (3, 7, 1, 2, 6, 5, 4), strict=True)
)


def ask(request, cluster, walltime=None):
    return fit(parse_request(request), cluster, walltime)


def short_of(answer):
    return {shortage.resource: shortage.short_by for shortage in answer.short}


@pytest.fixture(params=["agent", "pbsnodes", "own pbs form"])
def two_vnodes(request, capsys):
    node = node_with(resources={"scratch": "/scratch"}, space=100 * GIB)
    if request.param == "agent":
        return cluster_of(node)
    if request.param == "pbsnodes":
        return read_nodes(pbs_host("n1"), {})
    write_node(node, "pbs")
    return read_nodes(capsys.readouterr().out, {})


@pytest.fixture
def cli(tmp_path, capsys):
    def run(nodes, *arguments, qstat=None, status=0):
        (tmp_path / "nodes").write_bytes(nodes if isinstance(nodes, bytes) else nodes.encode())
        if qstat is not None:
            (tmp_path / "qstat").write_text(qstat)
            arguments += "--qstat", str(tmp_path / "qstat")
        assert main(["node", "--from", str(tmp_path / "nodes"), *arguments]) == status
        return capsys.readouterr()[bool(status)]

    return run


def test_chunks_fit_across_vnodes_with_or_without_scratch(two_vnodes):
    for ncpus in 16, 20, 32:
        for scratch in "", ":scratch=10g", ":scratch=100gb":
            assert ask(f"select=1:ncpus={ncpus}{scratch}", two_vnodes).fits
    assert ask("select=1:ncpus=20", two_vnodes).exec_vnode == "(n1[0]:ncpus=16+n1[1]:ncpus=4)"
    assert ask("2:ncpus=10", two_vnodes).exec_vnode == "(n1[0]:ncpus=10)+(n1[1]:ncpus=10)"
    left_over = ask("select=3:ncpus=10", two_vnodes)
    assert (left_over.verdict, "does not go back" in left_over.notes[0]) == ("unknown", True)
    assert ask(left_over.suggested_request, two_vnodes).fits


def test_the_resource_that_is_really_short_is_named(two_vnodes):
    for request, short in {
        "select=1:ncpus=33": {"ncpus": 1},
        "select=1:ncpus=33:scratch=10g": {"ncpus": 1},
        "select=1:ncpus=20:scratch=150g": {"scratch": 50 * GIB},
        "select=2:ncpus=10:scratch=60g": {"scratch": 20 * GIB},
        "select=3:ncpus=20": {"ncpus": 28},
        "select=ncpus=40:mem=129gb": {"ncpus": 8, "mem": GIB},
        "select=1:ncpus=17:vnode=n1[1]": {"ncpus": 1},
        "nodes=2:ppn=1": {"hosts": 1},
    }.items():
        answer = ask(request, two_vnodes)
        assert (answer.verdict, short_of(answer)) == ("cannot", short), request


def test_an_amount_must_be_of_its_resources_kind(two_vnodes):
    assert "reads it as bytes" in ask("select=1:scratch=10", two_vnodes).notes[0]
    with pytest.raises(UsageError, match="scratch=10gigs is not an amount"):
        ask("select=1:scratch=10gigs", two_vnodes)


def test_a_shortage_of_free_space_is_said_to_be_of_today():
    cluster = cluster_of(node_with(resources={"scratch": "/s"}, space=GIB))
    assert "what is free in /s now" in ask("select=1:scratch=2g", cluster).notes[0]


def test_scratch_on_a_hung_mount_is_unknown_and_not_short():
    cluster = cluster_of(node_with(resources={"scratch": "/s"}, space="it does not answer"))
    assert ask("select=1:ncpus=4", cluster).fits
    answer = ask("select=1:scratch=1g", cluster)
    assert (answer.verdict, answer.short) == ("unknown", [])
    assert "scratch is free is unknown: /s: it does not answer" in answer.notes[0]


def seven_of_eight(**last):
    times = [{"walltime_limit": (hours + 1) * HOUR} for hours in (3, 7, 1, 2, 6, 5)]
    jobs = [
        job(str(cpu), 1, cpuset=str(cpu), walltime=HOUR, **fields)
        for cpu, fields in enumerate([*times, last])
    ]
    return cluster_of(node_with(jobs, vnodes=1, cores=8))


@pytest.mark.parametrize(
    ("walltime", "delays"), [(7 * HOUR, False), (7 * HOUR + 1, True), (0, True)]
)
def test_ppn_8_waits_for_the_last_of_seven_and_leaves_a_gap(walltime, delays):
    answer = ask("nodes=1:ppn=8", seven_of_eight(walltime_limit=5 * HOUR), walltime)
    assert (answer.verdict, short_of(answer)) == ("waits", {"ncpus": 7})
    assert (answer.start_in_seconds, answer.waits_for) == (7 * HOUR, list("2306541"))
    assert [(gap.ncpus, gap.cpuset) for gap in answer.backfill.vnodes] == [(1, "7")]
    assert answer.backfill.would_delay is delays


def test_a_job_without_a_limit_matters_only_if_it_is_in_the_way():
    assert ask("nodes=1:ppn=3", seven_of_eight()).start_in_seconds == 2 * HOUR
    answer = ask("nodes=1:ppn=8", seven_of_eight(), HOUR)
    assert (answer.start_in_seconds, answer.backfill.would_delay) == (None, None)


@pytest.mark.parametrize(("walltime", "start"), [(HOUR + 5, 0), (2 * HOUR, None)])
def test_a_job_long_past_its_limit_has_no_known_end(walltime, start):
    cluster = cluster_of(node_with([job("1", 32, walltime_limit=HOUR, walltime=walltime)]))
    assert ask("select=1", cluster).start_in_seconds == start


def test_cpus_that_the_request_will_not_need_are_free_for_any_time():
    cluster = cluster_of(node_with([job("1", 30, walltime_limit=HOUR)]))
    spare = ask("select=1:ncpus=30", cluster, 9 * HOUR).backfill
    assert (spare.ncpus, spare.spare_ncpus, spare.would_delay) == (2, 2, False)
    needed = ask("select=1:ncpus=31", cluster, 9 * HOUR).backfill
    assert (needed.spare_ncpus, needed.would_delay) == (1, True)


def test_a_request_waits_for_memory_while_cpus_are_free():
    cluster = cluster_of(node_with([job("1", 1, mem_request_bytes=100 * GIB, walltime_limit=60)]))
    answer = ask("select=1:ncpus=2:mem=30gb", cluster)
    assert (short_of(answer), answer.start_in_seconds) == ({"mem": 2 * GIB}, 60)


@given(
    st.lists(st.tuples(st.integers(1, 8), st.integers(1, 9)), max_size=4),
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 12)), min_size=1, max_size=3),
)
def test_on_one_host_the_answer_is_that_of_counting_cpus(running, chunks):
    jobs = [job(str(n), ncpus, walltime_limit=left) for n, (ncpus, left) in enumerate(running)]
    answer = ask("+".join(f"{n}:ncpus={c}" for n, c in chunks), cluster_of(node_with(jobs)))
    wanted = sum(count * ncpus for count, ncpus in chunks)
    free_at = [32 - sum(ncpus for ncpus, left in running if left > t) for t in range(10)]
    start = next((t for t, free in enumerate(free_at) if free >= wanted), None)
    assert (answer.verdict_on_the_rest or answer.verdict) == {0: "fits", None: "cannot"}.get(
        start, "waits"
    )
    assert answer.start_in_seconds == (start or None)
    placed = sum(held["ncpus"] for chunk in answer.placement for held in chunk.values())
    assert placed == (0 if start is None else wanted)


def test_chunks_go_to_hosts_that_are_up_and_match():
    text = pbs_host("a", jobs=["1.s"] * 16) + pbs_host("b", state="down,offline")
    cluster = read_nodes(text + pbs_host("c", "1gb", extra="resources_available.ib = True"), {})
    assert ask("select=ncpus=20", cluster).exec_vnode == "(c[0]:ncpus=16+c[1]:ncpus=4)"
    assert ask("select=1:ib=true:arch=linux", cluster).exec_vnode == "(c[0]:ncpus=1)"
    assert ask("select=1:ib=False", cluster).exec_vnode == "(a[1]:ncpus=1)"
    assert ask("select=2,place=scatter", cluster).exec_vnode == "(a[1]:ncpus=1)+(c[0]:ncpus=1)"
    packed = ask("-l select=2:ncpus=16 -l place=pack", cluster)
    assert packed.exec_vnode == "(c[0]:ncpus=16)+(c[1]:ncpus=16)"
    in_wrong_order = ask("select=ncpus=16+ncpus=16:host=a", cluster)
    assert in_wrong_order.verdict == "unknown"
    assert ask(in_wrong_order.suggested_request, cluster).fits
    assert ask("select=host=b", cluster).mismatch == "every vnode that it could use is down,offline"
    assert ask("select=arch=aix:host=a", cluster).mismatch == "no vnode has arch=aix"
    apart = ask("select=host=a+host=c,place=pack", cluster)
    assert (apart.verdict, apart.mismatch) == ("cannot", "no one host can take all its chunks")
    waiting = ask("select=ncpus=20:scratch=2g", cluster)
    assert (waiting.verdict, waiting.waits_for) == ("waits", ["1.s"])
    too_many = ask("select=3:ncpus=32", cluster)
    assert (too_many.verdict, too_many.chunks_placed) == ("cannot", 2)
    assert too_many.notes == ["Vnodes left out: 3 down,offline."]


def test_the_host_that_is_ready_first_is_chosen():
    text = pbs_host("a", jobs=["1.s"]) + pbs_host("b", jobs=["2.s"] * 4 + ["3.s"])
    answer = ask("select=ncpus=31:mem=124gb+ncpus=32", read_nodes(text, {"1": 9, "2": 5, "3": 6}))
    assert (answer.start_in_seconds, answer.waits_for) == (6, ["2.s", "3.s"])


def test_an_exclusive_job_holds_the_cpus_that_it_did_not_ask_for():
    cluster = read_nodes(pbs_host("a", state="job-exclusive", jobs=["1.s"]), {"1": 60})
    answer = ask("select=1:ncpus=1", cluster)
    assert (answer.start_in_seconds, answer.backfill.ncpus) == (60, 0)


def test_a_full_torque_node_opens_when_its_first_job_ends():
    text = "n\n state = job-exclusive\n np = 8\n jobs = 0-2,7/1.h,3-6/2[5].h\n status = physmem=9kb"
    cluster = read_nodes(text, {"1": 60, "2[5]": 30})
    answer = ask("nodes=n:ppn=4,mem=1kb", cluster)
    assert (answer.start_in_seconds, answer.waits_for) == (30, ["2[5].h"])


def test_torque_slots_from_files(cli):
    told = cli(TORQUE, "--fit", "nodes=1:ppn=8:bigmem", "--walltime", "8h", qstat=QSTAT)
    assert "ncpus, by 7: it needs 8, and node1 has 1 free" in told
    assert "in 07:00:00, when 12.head reaches its time limit" in told
    assert "1 CPU free until then, on node1: 1 (CPU 5)" in told
    assert "would delay it by up to 01:00:00" in told
    assert "fits the gap" in cli(TORQUE, "--fit", "nodes=1:ppn=8", "--walltime", "7h", qstat=QSTAT)
    assert "scheduler's doing" in cli(TORQUE, "--fit", "nodes=node1:ppn=1,walltime=01:00:00")
    untimed = json.loads(cli(TORQUE, "--fit", "nodes=1:ppn=8", "--format", "json"))
    assert (untimed["start_in_seconds"], len(untimed["waits_for"])) == (None, 7)
    assert "--qstat" in untimed["notes"][0]


def test_every_format_gives_the_answer(cli):
    request = "--fit", "select=1:ncpus=20:scratch=101g", "--format"
    (row,) = csv.DictReader(cli(pbs_host("a"), *request, "csv").splitlines())
    assert (row["verdict"], row["short"]) == ("cannot", f"scratch={GIB}")
    assert "resource: scratch (R: 105906176kb A: 104857600kb)" in cli(
        pbs_host("a"), *request, "pbs"
    )
    (listed,) = json.loads(cli(TORQUE, "--format", "json"))
    assert (listed["ncpus"], listed["ncpus_assigned"], listed["mem_bytes"]) == (8, 7, 16 * GIB)
    assert cli(TORQUE).split("\n")[1].split()[:4] == ["node1", "free", "8", "7"]


def wrapped(text, indent):
    lines = text.split("\n")
    pieces = ([line[n : n + 44] for n in range(0, len(line), 44)] for line in lines)
    return "\n".join(f"\n{indent}".join(parts) for parts in pieces)


SAVED_AS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "wrapped by PBS": lambda text: wrapped(text, "\t"),
    "wrapped by a terminal": lambda text: wrapped(text, ""),
    "with prompts": lambda text: f"[me@login ~]$ pbsnodes -av\n{text}[me@login ~]$ \n",
    "without blank lines": lambda text: text.replace("\n\n", "\n"),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "without indents": lambda text: text.replace("\n     ", "\n"),
    "indented": lambda text: "    " + text.replace("\n", "  \n    "),
    "from a web page": lambda text: text.replace(" ", "\xa0"),
    "in Latin-1": lambda text: text.replace("ntype = ", "comment = é").encode("latin-1"),
}


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_gives_the_same_however_it_was_saved(cli, saved):
    text = pbs_host("a", jobs=[f"{n}.server" for n in range(1000, 1016)]) + TORQUE
    assert cli(saved(text), "--format", "json") == cli(text, "--format", "json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it lists no nodes"),
        ('{"nodes": {}}', "it lists no nodes"),
        (QSTAT, "line 1: Job Id: 11.head.example.org: it lacks state"),
        (TORQUE * 2, "line 9: node1: it is listed twice"),
        (TORQUE.partition("\n")[2], "line 1: state comes before any name"),
        (TORQUE.replace("np = 8", "np = 99999999"), "not a number of CPUs"),
        (TORQUE.replace("/", " "), "its jobs are not listed as"),
        (pbs_host("a").partition("\n\n")[2], "its scratch is that of a, which the file lacks"),
        (pbs_host("a").replace("ncpus = 16", "ncpus = many"), "'many' is not an amount"),
        (TORQUE.encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(cli, content, cause):
    assert cause in cli(content, "--fit", "nodes=1", status=2)


def test_an_endless_file_and_a_wrong_qstat_are_refused(cli, capsys):
    assert main(["node", "--from", "/dev/zero"]) == 2
    assert "larger than the limit of 64.0 MiB" in capsys.readouterr().err
    assert "it lists no jobs" in cli(TORQUE, qstat=TORQUE, status=2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it has no request"),
        ("#!/bin/sh\n#$ -pe smp 4\nqsub other.sh", "no #PBS or #SBATCH line"),
        ("job.sh", "not a request, and no file has that name"),
        ("-N1 -n8 --ntasks-per-node=4", "8 tasks are more than"),
        ("select=0:ncpus=1", "'0' is not a count"),
        ("select=1:ncpus=1+", "'' is not a count"),
        ("select=1:ncpus", "'ncpus' is not name=value"),
        ("select=1:ncpus=1.5", "not a whole number of CPUs"),
        ("nodes=1:ppn=-1", "not a whole number of CPUs"),
        ("select=1:mem=4gigs", "needs a number and a unit"),
        ("select=1:ncpus=1:ncpus=2", "ncpus is given twice"),
        ("select=999999999", "more than the limit"),
        ("1+" * 9999, "at most 4096 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_request_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_request(text)


def vnode(name, ncpus=8, state="free", jobs=(), sharing="default_shared", held=(), **resources):
    lines = [name, f"state = {state}", f"sharing = {sharing}"]
    lines += [f"jobs = {', '.join(f'{j}/{slot}' for slot, j in enumerate(jobs))}"] * bool(jobs)
    available = {"host": name.partition("[")[0], "ncpus": ncpus} | resources
    lines += [f"resources_available.{key} = {value}" for key, value in available.items()]
    assigned = {"ncpus": len(jobs)} | dict(held)
    lines += [f"resources_assigned.{key} = {value}" for key, value in assigned.items()]
    return "\n     ".join(lines) + "\n\n"


def test_text_that_looks_like_an_amount_is_matched_as_text():
    text = vnode("a", card="4090", net="1g, 56g, fdr", ssd="False")
    text += vnode("b", card="3090", net="1g") + vnode("c", card="a100", net="10g", ssd="True")
    cluster = read_nodes(text, {})
    for request, host in {
        "card=a100": "c",
        "card=3090": "b",
        "net=56g": "a",
        "net=10g": "c",
        "ssd=1": "c",
        "ssd=0": "a",
    }.items():
        assert ask(f"select=2:{request}", cluster).placement == [{host: {"ncpus": 1}}] * 2
    assert ask("select=card=2080", cluster).mismatch == "no vnode has card=2080"


def test_a_number_that_may_be_a_name_decides_nothing():
    cluster = read_nodes(vnode("a", card="4090"), {})
    asked = "1:card=4090", "2:card=4090", "1:card=3090", "1:card=a100"
    assert [ask(each, cluster).verdict for each in asked] == [
        "fits",
        "unknown",
        "unknown",
        "cannot",
    ]


def test_one_unreadable_value_does_not_turn_a_consumable_into_text():
    text = vnode("a", disk="1gw") + vnode("b", disk="9gb", held={"disk": "0kb"})
    assert ask("select=disk=2gb", read_nodes(text, {})).fits


def test_an_exclusive_vnode_does_not_hold_all_of_what_it_shares():
    text = vnode("a[0]", state="job-exclusive", jobs=["1.s"], scratch="9gb")
    cluster = read_nodes(text + vnode("a[1]", scratch="@a[0]"), {})
    assert ask("select=ncpus=8:scratch=9gb", cluster).fits
    assert short_of(ask("select=ncpus=9:scratch=1gb", cluster)) == {"ncpus": 1}


def test_what_vnodes_share_is_held_until_the_last_job_on_any_of_them_ends():
    text = vnode("a[0]", jobs=["1.s"], scratch="9gb", held={"scratch": "8gb"})
    text += vnode("a[1]", jobs=["2.s"], scratch="@a[0]", held={"scratch": "@a[0]"})
    answer = ask("select=scratch=5gb", read_nodes(text, {"1": 60, "2": 900}))
    assert (answer.start_in_seconds, answer.waits_for) == (900, ["1.s", "2.s"])


@pytest.mark.parametrize(("state", "slots"), [("busy", "0-2"), ("job-exclusive,busy", "0-7")])
def test_a_node_under_load_opens_when_its_jobs_end(state, slots):
    cluster = read_nodes(f"n\n state = {state}\n np = 8\n jobs = {slots}/1.h", {"1": 60})
    answer = ask("nodes=1:ppn=1", cluster)
    assert (answer.verdict, answer.start_in_seconds) == ("waits", 60)


@pytest.mark.parametrize(
    ("sharing", "delays"),
    [("force_exclhost", True), ("default_excl", True), ("ignore_excl", False)],
)
def test_a_vnode_that_is_never_shared_has_no_cpus_to_spare(sharing, delays):
    text = vnode("a", sharing=sharing, mem="1gb") + vnode("b", state="job-exclusive", jobs=["1.s"])
    answer = ask("select=ncpus=0:mem=1gb+ncpus=1:host=b", read_nodes(text, {"1": 60}), HOUR)
    assert (answer.backfill.ncpus, answer.backfill.would_delay) == (8, delays)


def test_hosts_that_pbsnodes_has_summed_up_are_pointed_out(cli):
    told = cli(vnode("a", state="<various>"), "--fit", "select=1")
    assert "pbsnodes -av" in " ".join(told.split())


def test_torques_gpu_modes_and_pmem_are_understood():
    cluster = read_nodes("n\n state = free\n np = 8\n gpus = 1\n status = physmem=8192kb", {})
    assert ask("nodes=1:ppn=8:gpus=1:exclusive_process,pmem=1mb", cluster).fits
    assert short_of(ask("nodes=1:ppn=5,pmem=2mb,mem=1mb", cluster)) == {"mem": 2 << 20}


@pytest.mark.parametrize(("ncpus", "count"), [(0.2, 15), (0.1, 30), (0.6, 5), (0.3, 10)])
def test_fractions_of_cpus_add_up_to_whole_ones(ncpus, count):
    jobs = [job(str(n), ncpus, walltime_limit=60) for n in range(count)]
    cluster = cluster_of(node_with(jobs, vnodes=1, cores=4))
    assert ask("select=ncpus=1", cluster).exec_vnode == "(n1[0]:ncpus=1)"
    assert ask("select=ncpus=4", cluster).start_in_seconds == 60
