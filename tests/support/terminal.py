"""A real terminal: a tmux server of the test's own, with one window."""

import os
import shlex
import subprocess
import tempfile

from tests.support.prometheus import need
from tests.support.wait import wait_for


class Terminal:
    def __init__(self, command, size=(80, 24), cwd=None, env=None):
        need("tmux")
        # A socket's path must be short, and pytest's folders are not.
        self._directory = tempfile.TemporaryDirectory(prefix="tmux")
        self._environment = os.environ | {"LC_ALL": "C.UTF-8", "SHELL": "/bin/sh"} | (env or {})
        for fixed_size in ("COLUMNS", "LINES"):  # xdist's workers inherit them from readline
            self._environment.pop(fixed_size, None)
        script = f'{shlex.join(map(str, command))}; echo "exit status $?"; exec cat'
        columns, lines = size
        self._tmux("new-session", "-d", "-x", columns, "-y", lines, "-c", cwd or "/", script)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._tmux("kill-server")
        self._directory.cleanup()

    def _tmux(self, *arguments):
        own = "tmux", "-u", "-f", os.devnull, "-S", f"{self._directory.name}/socket"
        command = [*own, *map(str, arguments)]
        return subprocess.check_output(command, env=self._environment, encoding="utf-8")

    @property
    def screen(self):
        return self._tmux("capture-pane", "-p")

    @property
    def title(self):
        return self._tmux("display-message", "-p", "#{pane_title}")

    def type(self, text):
        self._tmux("send-keys", "-l", "--", text)

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def resize(self, columns, lines):
        self._tmux("resize-window", "-x", columns, "-y", lines)

    def shows(self, *texts, when=lambda screen: True):
        """Waits for a screen that has every one of the texts, and returns it."""

        def found():
            screen = self.screen
            return all(text in screen for text in texts) and when(screen) and screen

        try:
            return wait_for(found)
        except AssertionError:
            raise AssertionError(f"waited for {texts}, and saw:\n{self.screen}") from None
