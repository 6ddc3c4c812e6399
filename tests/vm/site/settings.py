from pathlib import Path

CONFIG = """[exporter]
linger = "20m"
[advice]
min_walltime = "5s"
[enforce]
mode = "on"
action = "kill"
cpuburst = true
max_check_poll = 1
kill_delay = 2
"""
MAILBOX = Path("/tmp/mailbox")
