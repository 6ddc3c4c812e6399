"""Programs with names of a test's choosing, each of which reports its own CPU time."""

import shutil
import sys
from collections import Counter
from pathlib import Path

WORK = Path(__file__).with_name("work.py")


class Programs:
    def __init__(self, directory):
        self.directory = directory
        self.env = {"TRUTH": str(directory / "truth")}
        (directory / "bin").mkdir()

    def __call__(self, name, seconds, threads=1):
        """Return a shell command. Unless it ends in .py, the kernel itself has this name for it."""
        script, program = self.directory / name, self.directory / "bin" / name
        shutil.copy(WORK, script)
        if name.endswith(".py"):
            return f"{sys.executable} {script} {seconds} {threads}"
        if not program.exists():
            program.symlink_to(Path(sys.executable).resolve())
        return f"{program} {script} {seconds} {threads}"

    def truth(self):
        used = Counter()
        for name, seconds in map(str.split, Path(self.env["TRUTH"]).read_text().splitlines()):
            used[name] += float(seconds)
        return used


def by_name(parts):
    return {part["name"]: part for part in parts}
