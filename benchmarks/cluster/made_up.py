"""The runs of a made-up year, each with the fields that a real record has."""

import random

from cputally.model.resources.memory import Memory
from cputally.model.run import Run
from tests.support.cluster import at, run

FIRST, YEAR = at("2025-01-01"), 365 * 86400
USERS, ACCOUNTS, HOSTS = 400, 50, 500
QUEUES = ("short", "main", "long")


def made_up_run(number: int, start: float, host: str | None = None) -> Run:
    """Half last under ten minutes, and one in a hundred over a day."""
    chance = random.Random(number)
    user, host = chance.randrange(USERS), host or f"n{chance.randrange(HOSTS):03}"
    hours = min(chance.lognormvariate(-1.8, 2.1), 14 * 24)
    fields = dict.fromkeys(Memory.model_fields, 1 << 30) | {"oom_kills": 0}
    fields |= {"cput_user": 50.1, "cput_system": 5.4, "throttled": 0.0, "waiting": 0.1}
    return run(
        number,
        start,
        round(hours, 4),
        chance.choice([1, 4, 32]),
        chance.random(),
        key=f"{host}:37c5c389-7e13-4aba-bbdd-41daa5b6f06c:{number}",
        cgroup=f"/sys/fs/cgroup/system.slice/slurmstepd.scope/job_{number}",
        host=host,
        name=f"sweep-{number % 97}",
        user=f"u{user}",
        account=f"a{user % ACCOUNTS}",
        queue=chance.choice(QUEUES),
        **fields,
    )
