"""The real loop's order and signals. Each test has a process of its own, to be signalled."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.support.wait import PATIENCE, wait_for

PRELUDE = """
import os, signal, sys
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.loop import Loop
loop = Loop(ErrorCounter())
"""


def test_after_a_stop_what_came_meanwhile_is_read_before_an_overdue_timer():
    script = """
loop.on_readable(0, lambda: (print("descriptor"), loop.ignore(0)))
loop.after(1, lambda: (print("timer"), loop.stop()))
loop.soon(lambda: print("waiting", flush=True))
loop.run()
"""

    def order_after_a_stop():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-uc", PRELUDE + script], **pipes) as process:
            process.stdout.readline()
            status = Path(f"/proc/{process.pid}/status")
            wait_for(lambda: "(running)" not in status.read_text())
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            os.set_blocking(process.stdout.fileno(), False)
            was_too_late = bool(process.stdout.buffer.peek())
            os.set_blocking(process.stdout.fileno(), True)
            process.stdin.close()
            time.sleep(1)
            process.send_signal(signal.SIGCONT)
            return not was_too_late and process.stdout.read().split()

    assert wait_for(order_after_a_stop) == ["descriptor", "timer"]


def test_a_signal_is_not_lost_behind_many_posts():
    script = """
loop.on_signals({signal.SIGHUP: loop.stop})
for _ in range(5000):
    loop.post(int)
os.kill(os.getpid(), signal.SIGHUP)
loop.run()
"""
    assert (
        subprocess.run([sys.executable, "-c", PRELUDE + script], timeout=PATIENCE).returncode == 0
    )
