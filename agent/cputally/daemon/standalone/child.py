"""The command's process: starting it, passing on signals, and its exit status."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence

from cputally.daemon.standalone.run_cgroup import CannotStart
from cputally.util.errors import CputallyError

FORWARDED = frozenset(
    {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
)
SENT_BY_THE_KERNEL = 0x80  # si_code


class CannotExecute(CputallyError):
    exit_status = 126


class NotFound(CputallyError):
    exit_status = 127


def hold_signals() -> set[int | signal.Signals]:
    """Call before there is a cgroup to clean up, or a thread. Returns the old mask."""
    return signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)


class Child:
    def __init__(
        self, command: Sequence[str], join: Callable[[], None], mask: set[int | signal.Signals]
    ) -> None:
        """Make it before any thread starts, for Python runs between fork and exec."""

        def prepare() -> None:
            join()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        # An inherited SIG_IGN would have the kernel discard the exit status.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            self._process = subprocess.Popen(command, preexec_fn=prepare, close_fds=False)
        except OSError as error:
            kind = NotFound if isinstance(error, FileNotFoundError) else CannotExecute
            raise kind(f"cannot run {command[0]}: {error.strerror}") from error
        except subprocess.SubprocessError as error:
            raise CannotStart("the kernel refused to move the command into its cgroup") from error
        self.pid = self._process.pid
        self.exit_fd = os.pidfd_open(self.pid)  # readable once it has ended
        threading.Thread(target=self._forward_signals, name="signals", daemon=True).start()

    def _forward_signals(self) -> None:
        leads_session = os.getsid(0) == os.getpid()
        while True:
            received = signal.sigwaitinfo(FORWARDED)
            # A terminal signals its whole foreground group, so the command has had this one.
            # Only a hang-up goes to the session's leader alone.
            is_hang_up = received.si_signo == signal.SIGHUP and leads_session
            if received.si_code != SENT_BY_THE_KERNEL or is_hang_up:
                try:
                    signal.pidfd_send_signal(self.exit_fd, received.si_signo)
                except ProcessLookupError:
                    return

    def wait(self) -> int:
        """The exit status as a shell gives it: 128 plus the signal that ended it, if one did."""
        status = self._process.wait()
        return status if status >= 0 else 128 - status
