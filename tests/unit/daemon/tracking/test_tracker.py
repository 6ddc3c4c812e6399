"""The tracker, in simulated time."""

import ast
import dataclasses

import pytest

from cputally.daemon.tracking.live import FoundJob, LiveRun, Observer
from cputally.model.machine import Machine
from cputally.model.registration import Registration
from cputally.model.schedulers import SCHEDULERS
from tests.simulation.node import PBS
from tests.support.paths import REPOSITORY


def test_two_days_with_a_suspension_and_an_idle_end_gives_one_exact_record(node):
    job = node.start_agent().start_job(request={"ncpus": 4}, load=3)
    node.run_for(86400)
    job.change(frozen=True)
    node.run_for(3600)
    assert node.job(job).state == "suspended"
    job.change(frozen=False)
    node.run_for(86400)
    job.change(populated=False)
    node.run_for(600)
    assert (node.job(job).state, node.job(job).final) == ("finished", False)
    node.remove(job)
    (record,) = node.records
    assert (record.walltime, record.suspended, record.cput) == (172800, 3600, 3 * 172800)
    assert (record.efficiency, record.exact, record.end - record.start) == (0.75, True, 176400)
    assert record.cpupercent == pytest.approx(300)


def test_polls_follow_pbs_schedule_in_walltime(node):
    job = node.start_agent().start_job(load=1)
    node.run_for(12)
    job.change(frozen=True)
    node.run_for(1000)
    job.change(frozen=False)
    assert node.run_until(lambda: node.live(job).run.average.polls == 2) == 14
    assert node.run_until(lambda: node.live(job).run.average.polls == 3) == 22


def test_every_job_is_polled_when_many_fall_due_together(node):
    node.start_agent()
    jobs = [node.start_job(str(number), load=1) for number in range(200)]
    node.run_for(26)
    assert {node.live(job).run.average.polls for job in jobs} == {2}


def test_a_requeued_job_gets_the_next_run_number(node):
    node.remove(node.start_agent().start_job("7"))
    node.tracker.record_missed(FoundJob("/jobs/7", PBS, "7", 0), Registration("7", ncpus=2))
    assert node.job(node.start_job("7")).run == 3
    assert [(each.run, each.ncpus, each.exact) for each in node.records][1:] == [(2, 2, False)]


def test_a_job_that_was_missed_is_given_every_thread_of_its_cores(node):
    node.machine = Machine("n1", "boot", 0.004, {cpu: cpu // 2 for cpu in range(16)}, 2)
    node.start_agent(node={"ncpus_are_cores": True})
    node.tracker.record_missed(FoundJob("/jobs/7", PBS, "7", 0), Registration("7", ncpus=2))
    assert [(each.ncpus, each.threads) for each in node.records] == [(2, 4)]


def test_a_restart_keeps_the_run_and_closes_what_ended_meanwhile(node):
    node.start_agent()
    stays, ends = node.start_job("1", request={"ncpus": 2}, load=2), node.start_job("2", load=1)
    before = node.run_for(100).job(stays)
    node.crash()
    node.run_for(50).remove(ends)
    after = node.start_agent().job(stays)
    assert (after.key, after.start, after.ncpus) == (before.key, before.start, 2)
    assert (after.cput, after.walltime, after.cpupercent) == (300, 150, before.cpupercent)
    (record,) = node.records
    assert (record.closed_by, record.cput, record.walltime, record.exact) == (
        "downtime",
        100,
        100,
        False,
    )


def test_a_job_that_emptied_while_the_agent_was_down_is_not_billed_for_the_wait(node):
    job = node.start_agent().start_job(load=1)
    node.run_for(100).crash()
    node.run_for(20)
    job.change(populated=False)
    node.run_for(500).start_agent().remove(job)
    (record,) = node.records
    assert (record.cput, record.exact) == (120, True)
    assert (record.walltime, record.end_estimated) == (100, True)


def test_a_job_from_before_a_reboot_is_closed_even_if_its_inode_returns(node):
    job = node.start_agent().start_job(load=1)
    node.run_for(100).crash()
    node.machine = dataclasses.replace(node.machine, boot_id="another")
    (record,) = node.start_agent().records
    assert (record.closed_by, record.run, record.exact) == ("reboot", 1, False)
    assert (node.job(job).run, node.job(job).state) == (2, "running")


def test_a_finished_run_is_shown_until_it_has_lingered(node):
    node.remove(node.start_agent(exporter={"linger": 60}).start_job())
    for wait, shown in ((59, 1), (1, 0)):
        node.run_for(wait).visible.expire()
        assert len(node.visible.jobs()) == shown


def test_a_reader_in_the_middle_of_a_change_sees_the_run_as_it_was(node):
    layout = SCHEDULERS["pbs"][1]  # its path has only a stand-in for the job id
    job = node.start_agent().start_job("7", layout)
    live, seen = node.live(job), []
    node.tracker.stop_awaiting(live, "jobid")
    read_limits = live.probe.limits

    def read_as_another_thread_might():
        seen.extend((each.jobid, each.account, each.ncpus) for each in node.visible.jobs())
        return read_limits()

    live.probe.limits = read_as_another_thread_might
    node.tracker.register(live, Registration("7.head", ncpus=4, account="bio"))
    read_as_another_thread_might()
    assert seen == [("7", None, None), ("7.head", "bio", 4)]


def test_observers_hear_in_order_and_one_that_fails_silences_no_other(node):
    heard = []

    class Listener(Observer):
        def changed(self, live):
            heard.append(self)
            assert self is not listeners[1]

    listeners = [Listener() for _ in range(3)]
    node.start_agent().tracker.set_observers(*listeners)
    node.start_job()
    assert heard == listeners
    assert node.errors.counts["internal"] == 1
    node.errors.counts["internal"] = 0


def test_only_the_tracker_changes_a_run(node):
    with pytest.raises(dataclasses.FrozenInstanceError):
        node.start_agent().live(node.start_job()).run.jobid = "2"
    writers = {
        path.name
        for path in (REPOSITORY / "agent").rglob("*.py")
        for target in ast.walk(ast.parse(path.read_text()))
        if isinstance(target, ast.Attribute | ast.Subscript)
        and not isinstance(target.ctx, ast.Load)
        and ast.unparse(target).startswith(tuple(f"live.{name}" for name in LiveRun.__slots__))
    }
    assert writers == {"tracker.py"}
