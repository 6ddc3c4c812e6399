"""Each state of a kill, and each way between them, in simulated time."""

import errno

import pytest

from cputally.daemon.enforce.decisions import KillState
from cputally.host.cgroup import Quota

WARNED, AWAITING_SIGTERM, AWAITING_SIGKILL = KillState
KILL = {"mode": "on", "action": "kill", "cpuburst": True, "kill_delay": 30}
WITH_COMMAND = KILL | {"verdict_command": ["tell"], "verdict_timeout": 20}
STUBBORN = {"SIGTERM"}
# Each is a way in which the reason for a kill can go.
RELIEFS = {
    "mode off": lambda node, job: node.reload(enforce=KILL | {"mode": "off"}),
    "rule off": lambda node, job: node.reload(enforce=KILL | {"cpuburst": False}),
    "limit raised": lambda node, job: node.reload(enforce=KILL | {"delta_cpufactor": 9}),
    "exempt": lambda node, job: node.reload(enforce=KILL | {"exempt": {"schedulers": ["pbs"]}}),
    "layout off": lambda node, job: node.reload(enforce=KILL, discovery={"schedulers": []}),
    "more ncpus": lambda node, job: node.register(job, ncpus=8),
}


def condemned(node, enforce=KILL, **fields):
    node.start_agent(enforce=enforce)
    job = node.start_job(request={"ncpus": 2}, load=8, **{"ignores": STUBBORN} | fields)
    node.run_until(lambda: node.verdicts(job))
    return job


def test_a_job_within_its_request_is_never_touched(node):
    job = node.start_agent(enforce=KILL | {"cpuaverage": True}).start_job(
        request={"ncpus": 2}, load=2
    )
    node.run_for(86400)
    assert (node.verdicts(job), job.signals, node.kill_state(job)) == ([], [], None)


def test_sigterm_then_sigkill_after_the_delay_then_the_kill_is_over(node):
    job = condemned(node)
    assert (node.kill_state(job), job.signals) == (AWAITING_SIGKILL, ["SIGTERM"])
    assert node.run_until(lambda: "SIGKILL" in job.signals) == 30
    node.run_for(1)
    assert (node.kill_state(job), job.signals) == (None, ["SIGTERM", "SIGKILL"])
    assert node.verdicts(job) == [("cpuburst", "kill")]
    assert not list(node.intents.iterdir())


def test_a_job_that_ends_on_sigterm_gets_no_sigkill(node):
    job = condemned(node, ignores=set())
    node.run_for(60)
    assert (node.kill_state(job), job.signals) == (None, ["SIGTERM"])


def test_sigkill_is_repeated_until_the_payload_is_empty(node):
    job = condemned(node, ignores={"SIGTERM", "SIGKILL"})
    node.run_for(32)
    assert (node.kill_state(job), job.signals.count("SIGKILL")) == (AWAITING_SIGKILL, 3)


def test_processes_that_return_after_a_kill_are_judged_afresh(node):
    job = condemned(node)
    node.run_for(60)
    job.change(populated=True, load=2)
    node.run_for(3600)
    assert job.signals == ["SIGTERM", "SIGKILL"]
    job.change(load=8)
    node.run_until(lambda: job.signals.count("SIGTERM") == 2)
    assert node.verdicts(job) == [("cpuburst", "kill")]


def test_sigterm_waits_for_the_verdict_command(node):
    job = condemned(node, WITH_COMMAND)
    node.run_for(19)
    assert (node.kill_state(job), job.signals) == (AWAITING_SIGTERM, [])
    node.end_verdict_command()
    assert (node.kill_state(job), job.signals) == (AWAITING_SIGKILL, ["SIGTERM"])
    assert node.run_until(lambda: "SIGKILL" in job.signals) == 30


def test_a_slow_verdict_command_delays_sigterm_only_to_its_timeout_and_hastens_no_sigkill(node):
    job = condemned(node, WITH_COMMAND)
    assert node.run_until(lambda: job.signals) == 20
    node.end_verdict_command()
    assert job.signals == ["SIGTERM"]


def test_sigterm_waits_while_the_job_is_suspended(node):
    job = condemned(node, WITH_COMMAND)
    node.register(job, ncpus=2, suspended=True)
    node.end_verdict_command()
    node.run_for(600)
    assert (node.kill_state(job), job.signals) == (AWAITING_SIGTERM, [])
    node.register(job, ncpus=2)
    assert node.run_until(lambda: job.signals) <= 1


def test_a_job_that_ends_before_sigterm_gets_no_signal(node):
    job = condemned(node, WITH_COMMAND)
    job.change(populated=False)
    node.run_for(60)
    assert (node.kill_state(job), job.signals) == (None, [])


@pytest.mark.parametrize("relief", RELIEFS)
def test_a_kill_that_is_cancelled_before_sigterm_becomes_a_warning(node, relief):
    job = condemned(node, WITH_COMMAND)
    RELIEFS[relief](node, job)
    node.end_verdict_command()
    node.run_for(3600)
    assert (node.kill_state(job), job.signals) == (None, [])
    assert node.verdicts(job) == [("cpuburst", "warn")]
    assert node.commands.sent[0].cancelled
    assert not list(node.intents.iterdir())


@pytest.mark.parametrize("relief", RELIEFS)
def test_a_kill_that_is_cancelled_after_sigterm_sends_no_sigkill(node, relief):
    job = condemned(node)
    RELIEFS[relief](node, job)
    node.run_for(3600)
    assert (node.kill_state(job), job.signals) == (None, ["SIGTERM"])
    assert node.verdicts(job) == [("cpuburst", "kill")]


def test_a_registration_in_the_same_turn_as_sigkill_comes_first(node):
    job = condemned(node)
    node.run_for(29)
    node.loop.time += 5  # SIGKILL is now overdue, and so ahead of the review in the queue
    node.register(job, ncpus=8)
    node.run_for(60)
    assert job.signals == ["SIGTERM"]


def test_a_lowered_limit_does_not_cancel_a_kill(node):
    job = condemned(node)
    node.register(job, ncpus=1)
    assert node.run_until(lambda: "SIGKILL" in job.signals) == 30


def test_a_kill_after_a_cancelled_one_is_reported_and_waits_for_its_own_command(node):
    job = condemned(node, WITH_COMMAND)
    node.reload()
    node.reload(enforce=WITH_COMMAND)
    node.run_until(lambda: len(node.commands.sent) == 2)
    node.end_verdict_command(0)
    assert (node.kill_state(job), job.signals) == (AWAITING_SIGTERM, [])
    assert node.verdicts(job) == [("cpuburst", "warn"), ("cpuburst", "kill")]


def test_warn_reaches_the_verdict_of_on_at_the_same_moment_and_touches_nothing(node):
    both = {"cpuaverage": True}
    job = condemned(node, KILL | both | {"mode": "warn"})
    node.run_for(3600)
    (warning,) = node.job(job).violations
    assert (node.kill_state(job), job.signals, job.quota) == (WARNED, [], None)
    assert not node.intents.exists()

    node.remove(job)
    node.reload(enforce=KILL | both)
    job = node.start_job("2", request={"ncpus": 2}, load=8)
    node.run_for(3600)
    (kill,) = node.job(job).violations
    assert (kill.rule, kill.elapsed_seconds) == (warning.rule, warning.elapsed_seconds)
    assert kill.measured == pytest.approx(warning.measured)


def test_a_warning_does_not_turn_off_the_limits_of_cputally_run(node):
    node.start_agent(own_limits=True, enforce=KILL | {"mode": "warn"})
    job = node.start_job(request={"ncpus": 1, "walltime": 600}, load=8)
    assert node.run_until(lambda: job.signals) == 600.25
    assert node.verdicts(job) == [("cpuburst", "warn"), ("walltime", "kill")]


def test_a_warned_job_is_judged_afresh_when_the_mode_is_turned_on(node):
    job = condemned(node, KILL | {"mode": "warn"})
    node.reload(enforce=KILL)
    assert (node.kill_state(job), job.signals) == (None, [])
    node.run_until(lambda: job.signals)
    assert node.verdicts(job) == [("cpuburst", "warn"), ("cpuburst", "kill")]


@pytest.mark.parametrize("obstacle", ["journal", "signal"])
def test_an_impossible_kill_is_recorded_once_and_tried_again(node, obstacle):
    if obstacle == "journal":
        node.intents.touch()
    job = condemned(node, failures={"terminate": errno.EACCES} if obstacle == "signal" else {})
    node.run_for(3600)
    assert (node.verdicts(job), job.signals) == ([("cpuburst", "impossible")], [])
    assert node.kill_state(job) is None
    job.failures.clear()
    if obstacle == "journal":
        node.intents.unlink()
    node.run_until(lambda: job.signals)
    assert node.verdicts(job) == [("cpuburst", "impossible"), ("cpuburst", "kill")]


def test_a_sigkill_that_fails_is_reported_and_tried_again(node):
    job = condemned(node, failures={"kill": errno.EACCES})
    node.run_for(40)
    assert node.errors.counts["enforcement"]
    job.failures.clear()
    assert node.run_until(lambda: not job.populated) <= 1


@pytest.mark.parametrize("enforce", [KILL, WITH_COMMAND], ids=["after SIGTERM", "before it"])
@pytest.mark.parametrize("agent_sees_it", [True, False])
def test_a_kill_ends_with_its_cgroup_and_spares_the_next_on_that_path(node, enforce, agent_sees_it):
    job = condemned(node, enforce)
    if not agent_sees_it:
        node.crash()
    node.remove(job)
    innocent = node.start_job(load=1)
    if not agent_sees_it:
        node.start_agent(enforce=enforce)
    node.run_for(3600)
    assert (innocent.signals, "SIGKILL" in job.signals) == ([], False)
    assert not list(node.intents.iterdir())


@pytest.mark.parametrize("how", ["crash", "stop"])
def test_the_next_agent_sends_sigkill_on_time(node, how):
    job = condemned(node)
    if how == "stop":
        node.enforcement.stop()
    node.crash()
    node.run_for(10).start_agent(enforce=KILL)
    assert node.kill_state(job) == AWAITING_SIGKILL
    assert node.run_until(lambda: "SIGKILL" in job.signals) == 20


def test_a_stopping_agent_sends_no_more_signals(node):
    job = condemned(node)
    node.enforcement.stop()
    node.run_for(3600)
    assert job.signals == ["SIGTERM"]


def test_a_crash_before_sigterm_does_not_skip_it(node):
    job = condemned(node, WITH_COMMAND)
    node.crash()
    node.start_agent(enforce=WITH_COMMAND)
    assert (node.kill_state(job), job.signals) == (AWAITING_SIGKILL, ["SIGTERM"])


def test_no_signal_is_sent_for_a_verdict_that_a_crash_kept_out_of_the_record(node):
    job = node.start_agent(enforce=WITH_COMMAND).start_job(request={"ncpus": 2}, load=8)
    node.checkpoint()
    node.run_until(lambda: node.verdicts(job))
    node.crash(checkpoint=False)
    job.change(load=1)
    node.start_agent(enforce=WITH_COMMAND).run_for(3600)
    assert (node.verdicts(job), job.signals) == ([], [])


def test_an_agent_that_restarts_with_enforcement_off_cancels_an_overdue_kill(node):
    job = condemned(node)
    node.crash()
    node.run_for(600).start_agent().run_for(60)
    assert (node.kill_state(job), job.signals) == (None, ["SIGTERM"])


def test_a_capped_job_is_still_killed_by_a_hard_limit(node):
    node.start_agent(enforce={"mode": "on", "confine": True, "mem": True})
    job = node.start_job(request={"ncpus": 2, "mem": 100}, resident=101)
    assert (job.quota, job.signals) == (Quota(200_000, 100_000), ["SIGTERM"])
