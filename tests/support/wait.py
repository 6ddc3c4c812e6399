import os
import time

# The guest is emulated, and over ten times slower.
PATIENCE = 180 if os.environ.get("IN_VM") else 40


def wait_for(condition, timeout=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(pause)
        pause = min(pause * 1.3, PATIENCE / 400)
    return value
