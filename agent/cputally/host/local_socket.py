"""The agent's Unix socket in state_dir."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SOCKET_NAME = "agent.sock"


@contextmanager
def short_path(state_dir: Path) -> Iterator[str]:
    """A socket's path is limited to 107 bytes, and state_dir's is not."""
    directory = os.open(state_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{directory}/{SOCKET_NAME}"
    finally:
        os.close(directory)
