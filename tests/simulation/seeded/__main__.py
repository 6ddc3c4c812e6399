import argparse
import itertools
import logging
import multiprocessing
import sys
from collections import Counter

from tests.simulation.seeded.scenario import Scenario, run_seeds

SEEDS_AT_ONCE = 20

parser = argparse.ArgumentParser(prog="python -m tests.simulation.seeded")
parser.add_argument("--seed", type=int, help="replay this one")
parser.add_argument("--jobs", type=int, default=10_000, help="go on until this many innocent jobs")
arguments = parser.parse_args()

if arguments.seed is not None:
    logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="           %(message)s")
    print(dict(Scenario(arguments.seed, tell=print).run()))
else:
    logging.disable()
    counts = Counter()
    batches = (range(first, first + SEEDS_AT_ONCE) for first in itertools.count(0, SEEDS_AT_ONCE))
    with multiprocessing.Pool() as pool:
        while counts["innocent jobs"] < arguments.jobs:
            counts = sum(pool.map(run_seeds, itertools.islice(batches, 8), chunksize=1), counts)
    for name, count in sorted(counts.items()):
        print(f"{count:>10,} {name}")
