import csv
import json
import os

import pbsparse
import pytest

from cputally.model.profile import POINT, Trace
from cputally.model.table import Column, Table
from cputally.model.units import NUMBER
from cputally.output import job_summary, pbs, render
from cputally.output.plot import plot
from tests.support.agent import cputally
from tests.support.records import record, write_ledger

DAY = 86400
UTC = os.environ | {"TZ": "UTC"}


def test_filters_totals_and_end_records(tmp_path):
    asked = {"ncpus": 2, "walltime": 100, "start": DAY - 100, "mem_request_bytes": 1 << 20}
    write_ledger(
        tmp_path,
        [
            record(
                1,
                user="alice",
                account="bio",
                cput=50,
                end=DAY,
                name="a b",
                cpupercent=50.9,
                **asked,
            ),
            record(2, user="alice", account="geo", cput=7, walltime=7, end=2 * DAY, exact=False),
            record(
                3,
                user="bob",
                account="bio",
                account_source="environment",
                cput=1,
                walltime=1,
                end=3 * DAY,
            ),
        ],
    )

    def finished(*flags):
        return cputally("jobs", "--finished", "--state-dir", tmp_path, *flags, env=UTC).stdout

    chosen = json.loads(finished("--since=1970-01-03", "--until=1970-01-04", "--format=json"))
    assert [job["jobid"] for job in chosen] == ["2"]
    assert finished("--user=alice", "--account=bio", "--format=pbs") == (
        '01/02/1970 00:00:00;E;1;user=alice account="bio" jobname=a%20b ctime=86300 qtime=86300 '
        "etime=86300 start=86300 exec_host=n1/0*2 "
        "Resource_List.mem=1024kb Resource_List.ncpus=2 Resource_List.nodect=1 end=86400 "
        "resources_used.cpupercent=50 "
        "resources_used.cput=00:00:50 resources_used.ncpus=2 resources_used.walltime=00:01:40 "
        "run_count=1\n"
    )
    (log := tmp_path / "19700102").write_text(finished("--format=pbs"))
    first, *others = pbsparse.get_pbs_records(log, process=True)
    assert (first.account, first.qtime, first.resources_used["cput"]) == ("bio", first.start, 50)
    assert [each.user for each in others] == ["alice", "bob"]
    assert list(csv.reader(finished("--totals=user", "--format=csv").splitlines())) == [
        [
            "user",
            "runs",
            "cput",
            "walltime",
            "allocated_cpu_seconds",
            "efficiency",
            "lower_bounds",
            "unverified_runs",
            "unverified_cput",
            "gpu_measured_seconds",
            "gpu_idle_seconds",
            "energy_joules",
            "io_read_bytes",
            "io_write_bytes",
            "syscall_read_bytes",
            "syscall_write_bytes",
        ],
        ["alice", "2", "57", "107", "200", "0.25", "1", "0", "0", *[""] * 7],
        ["bob", "1", "1", "1", "0", "", "0", "1", "1", *[""] * 7],
    ]


def test_a_long_table_is_written_as_its_rows_come_in_the_same_columns(monkeypatch, capsys):
    columns = [Column("name", "Name"), Column("n", "n", NUMBER), Column("note", "Note")]
    cells = [["first", 100, None], ["b", 2, "x"], ["c\x1b", 3, "y"]]
    rows = [dict(zip(("name", "n", "note"), row, strict=True)) for row in cells]
    render.write_text(Table(columns, rows))
    whole = capsys.readouterr().out
    monkeypatch.setattr(render, "ROWS_THAT_SET_WIDTHS", 1)
    printed = []

    def coming():
        for row in rows:
            yield row
            printed.append(capsys.readouterr().out)

    render.write_text(Table(columns, coming()))
    assert ("".join(printed), all(printed)) == (whole, True)


def test_an_end_record_keeps_exec_vnode_readable():
    assert "exec_vnode=(n[0]:ncpus=2) " in pbs.end_record(record(1, exec_vnode="(n[0]:ncpus=2)"))


def trace_of(points, tick=0.004):
    packed = (POINT.pack(round(at * 1e9), round(cput * 1e6), 4096, -1) for at, cput in points)
    return Trace(started=0, tick=tick, points=b"".join(packed))


@pytest.mark.parametrize(("tick", "interval"), [(0.004, 0.01), (0.01, 0.01), (1.0, 0.1)])
def test_utilisation_is_smooth_although_time_is_charged_in_ticks(tick, interval):
    moments = [n * interval for n in range(600)]
    rows = trace_of([(at, at // tick * tick) for at in moments], tick).rows(record(1))
    assert all(94 <= row.cpu_utilization <= 106 for row in rows)


def test_a_plot_has_a_line_for_each_limit_of_time(tmp_path):
    idle = {"rule": "gpuidle", "action": "warn", "limit": 6, "measured": 7, "elapsed_seconds": 9}
    verdicts = [idle | {"message": "", "arithmetic": ""}]
    job = record(1, cput=9, walltime=10, cput_limit=8, walltime_limit=10, violations=verdicts)
    plot(job, trace_of([(0, 0), (10, 9)]).rows(job), {}, tmp_path / "plot.svg")
    drawn = (tmp_path / "plot.svg").read_text()
    assert all(f"{rule} limit" in drawn for rule in ("cput", "walltime", "gpuidle"))


def test_a_zero_interval_divides_nothing(tmp_path):
    job = record(1, cput=0.5, walltime=0, ncpus=1)
    (row,) = trace_of([(0, 0), (0, 0.5)]).rows(job)
    assert row == (0, 0.5, None, 4096, None, {})
    assert job_summary.sparkline([row], 1) is None
    plot(job, [row], {"cpuburst": 1.55}, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
