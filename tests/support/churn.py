"""Many short real jobs."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import Popen

from tests.support.cgroups import PBS_JOBS, SPIN

# The shell joins by itself, for preexec_fn is not safe among threads.
JOB = f'echo 0 > "$0/cgroup.procs"; {SPIN}'


def run_short_jobs(sandbox, jobids, at_once, lengths, removal_delay):
    parent = sandbox.make(PBS_JOBS).path
    shared = iter(jobids)

    def one_after_another(seed):
        chance = random.Random(seed)
        for jobid in shared:
            path = parent / str(jobid)
            path.mkdir()
            with Popen(["sh", "-c", JOB, path], env={"PATH": "/usr/bin:/bin"}) as process:
                time.sleep(chance.uniform(*lengths))
                process.kill()
            time.sleep(removal_delay)
            path.rmdir()

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(one_after_another, range(at_once)))


def numbers_until(event):
    return itertools.takewhile(lambda _: not event.is_set(), itertools.count())
