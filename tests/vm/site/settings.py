from pathlib import Path

CONFIG = """[exporter]
linger = "20m"
[advice]
min_walltime = "5s"
"""
MAILBOX = Path("/tmp/mailbox")
