"""Serves the cluster's pages on made-up jobs, from a temporary SQLite file, until Ctrl-C."""

import argparse
import asyncio
import signal
import sys
import tempfile
from pathlib import Path

from cputally.cluster.accounting.calendar import DAY
from cputally.cluster.store.database import Database
from cputally.cluster.web.application import application
from cputally.cluster.web.identity import Gate, Identity
from cputally.cluster.web.listener import Listener
from cputally.cluster.web.sign_in import new_link
from cputally.cluster.web.state import ServerState
from cputally.config.schema import Config
from cputally.util.errors import CputallyError
from demo.history import DEPARTMENTS, RATES, fill

ROLES = {"researcher": "A researcher", "manager": "An account's manager", "admin": "An admin"}


async def serve(database: Database, config: Config, listener: Listener) -> None:
    state = ServerState(database, config, Gate.of(config.cluster), lambda _: ("text/plain", b""))
    state.is_demo = True
    serving = listener.start(application(state))
    for each in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(each, listener.stop)
    print("Every job here is made up. Open a link to sign in as:\n")
    for user, role in ROLES.items():
        print(f"  {role:<22}{new_link(state, Identity(user), listener.url_for_browsers, 30 * DAY)}")
    print(f"\nCommands work too: cputally usage --database {database.name}")
    print("Ctrl-C stops it, and removes the data.", flush=True)
    await serving


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m demo", description=__doc__)
    parser.add_argument("--listen", default="127.0.0.1:0", help="default: a free port on loopback")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="cputally-demo-") as directory:
        (rates := Path(directory, "rates.toml")).write_text(RATES)
        settings = {"listen": arguments.listen, "rates": str(rates), "allow_users": True}
        settings |= {"admins": ["admin"], "managers": {"genomics": ["manager"]}}
        settings["departments"] = DEPARTMENTS
        config = Config.model_validate({"cluster": settings})
        listener = Listener(config.cluster)
        with Database.open(f"sqlite:///{directory}/demo.sqlite", create=True) as database:
            fill(database, config, days=100)
            asyncio.run(serve(database, config, listener))


try:
    main()
except CputallyError as error:
    sys.exit(f"demo: {error}")
