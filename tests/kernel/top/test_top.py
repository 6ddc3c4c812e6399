"""`cputally top` in a real terminal, against a real agent."""

import re
import signal

import pytest

from tests.support.agent import CPUTALLY
from tests.support.terminal import Terminal

HOSTILE = "[red]x[/]\x1b]2;owned\x07:smile:[/nope"
WARNING = '[enforce]\nmode = "warn"\ncpuburst = true\nmin_check_poll = 0.1\nmax_check_poll = 0.1\n'
WARNING += "delta_percent_over = 0"


def top(agent, *flags):
    return Terminal([*CPUTALLY, "top", "--config", agent.config_file, "--refresh", "300ms", *flags])


def listed(screen):
    rows = screen.partition("JOBID")[2].split("\n")[1:]
    return [row.split()[0] for row in rows if re.match(r"\S", row)]


def test_a_session_at_80_by_24(sandbox, serve):
    agent = serve(WARNING)
    sandbox.slurm_job(9)[1].sleep(env={"SLURM_JOB_NAME": HOSTILE, "SLURM_CPUS_ON_NODE": "1"})
    sandbox.slurm_job(10)[1].spin()
    agent.register(10, "--ncpus", "0.01", "--user", "alice")
    with top(agent) as terminal:
        screen = terminal.shows(
            "warned", "NUMA 0", "q Quit", when=lambda s: listed(s) == ["10", "9"]
        )
        assert re.search(r"10 +alice +\d\.\d\d +0\.01 ━{7} *\d+[%×] +[▁-█]+ +- warned", screen)
        assert all(title in screen for title in ("USED▼", "HISTORY", "MEMORY"))

        terminal.press("Enter")
        terminal.shows("Job 10 is running.", "10, run 1")
        terminal.press("End")
        terminal.shows("It was only warned about", "Cgroup")
        terminal.press("Enter")
        terminal.shows("JOBID")
        terminal.press("r")
        terminal.shows("USED▲", when=lambda screen: listed(screen) == ["9", "10"])
        terminal.press("s", "m")
        terminal.shows("by request", when=lambda screen: "NUMA" not in screen)

        terminal.press("/")
        terminal.shows("Filter by", "esc Clear filter")
        terminal.type("[/nope\r")
        terminal.shows('1 of 2 match "[/nope"', when=lambda screen: listed(screen) == ["9"])
        terminal.resize(160, 30)
        terminal.shows("WALLTIME", "[red]x[/]\\x1b")
        terminal.press("Enter")
        terminal.shows(r"[red]x[/]\x1b]2;owned\x07:smile:[/nope")
        assert "owned" not in terminal.title
        terminal.press("Escape")
        terminal.shows("JOBID")
        terminal.press("Escape")
        terminal.shows("2 running")

        agent.kill()
        terminal.shows("no agent answers", "alice")
        sandbox.slurm_job(11)[1].sleep()
        agent.start()
        terminal.shows("3 running", when=lambda screen: "no agent answers" not in screen)

        agent.process.send_signal(signal.SIGSTOP)
        terminal.press("q")
        terminal.shows("exit status 0")


@pytest.mark.slow
def test_a_thousand_jobs(sandbox, serve):
    for number in range(1, 1001):
        (sandbox.root.path / f"torque/{number}").mkdir(parents=True)
    with top(serve(), "--sort", "jobid", "--refresh", "2s") as terminal:
        first_page = listed(terminal.shows("1000 ", "JOBID▲"))
        assert first_page == [str(n) for n in range(1, len(first_page) + 1)]
        terminal.press("End")
        terminal.shows(when=lambda screen: listed(screen)[-1:] == ["1000"])
        terminal.press("Up", "Enter")
        terminal.shows("999, run 1")
        terminal.press("C-c")
        terminal.shows("exit status 0")
