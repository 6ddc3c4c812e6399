"""`cputally collect`: starts the collector and the server, reloads them, and stops them."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from prometheus_client.exposition import choose_encoder

from cputally import __version__
from cputally.cluster.accounting.calendar import microseconds, seconds
from cputally.cluster.accounting.coverage import SCHEDULER_ROUNDS, Node
from cputally.cluster.collect.collector import Collector
from cputally.cluster.collect.metrics import CollectorMetrics
from cputally.cluster.collect.node_list import NodeList, Target
from cputally.cluster.collect.proven_connection import Trust
from cputally.cluster.scheduler.commands import Stopped
from cputally.cluster.scheduler.follower import Follower
from cputally.cluster.scheduler.pbs import Pbs, default_folder
from cputally.cluster.scheduler.slurm import Slurm
from cputally.cluster.store import database as db
from cputally.cluster.store import imports, nodes
from cputally.cluster.store.account_trees import AccountTrees
from cputally.cluster.store.retention import prune_some
from cputally.cluster.web.application import application
from cputally.cluster.web.identity import Gate, Identity
from cputally.cluster.web.listener import Listener
from cputally.cluster.web.sign_in import new_link
from cputally.cluster.web.state import ServerState
from cputally.config.load import Loaded
from cputally.config.schema import Config
from cputally.daemon.runtime.systemd import ServiceManager
from cputally.host.user_names import user_name
from cputally.http.credentials import PARTS, Credentials
from cputally.util.errors import CputallyError, UsageError
from cputally.util.units import count

log = logging.getLogger(__name__)

Result = TypeVar("Result")
PRUNE_EVERY = 3600
LIST_CHECK_EVERY = 2
FIXED_UNTIL_RESTART = (
    "database",
    "time_zone",
    "scheduler",
    "pbs_accounting",
    "listen",
    "tls_cert",
    "tls_key",
)


def retire(url: str, config: Config, name: str) -> list[Node]:
    with (
        db.Database.open(url, config.cluster.time_zone) as database,
        database.writing() as connection,
    ):
        return nodes.retire(connection, name, db.now())


def run(
    url: str, load: Callable[[], Loaded], named: Sequence[str], cluster: str, once: bool
) -> None:
    config = load().config
    if once and not (named or config.cluster.nodes or config.cluster.scheduler):
        raise UsageError("give --scheduler, or name the nodes with --node URL or --nodes FILE")
    with db.Database.open(url, config.cluster.time_zone, create=True) as database:
        service = Service(database, config, load, named, cluster)
        asyncio.run(service.read_once() if once else service.serve())


def _trust_of(config: Config) -> Trust:
    credentials = Credentials(**{part: getattr(config.cluster, f"agent_{part}") for part in PARTS})
    return Trust(credentials.tls_context(), credentials.headers(), bool(credentials.cert))


class Service:
    def __init__(
        self,
        database: db.Database,
        config: Config,
        load: Callable[[], Loaded],
        named: Sequence[str],
        cluster: str,
    ) -> None:
        self._database, self._load, self._named, self._cluster = database, load, named, cluster
        self._config = config
        self._collector = Collector(database, config.cluster.interval, _trust_of(config))
        self._metrics = CollectorMetrics(self._collector)
        self._manager = ServiceManager()
        self._list_version: object = None
        self._stop = threading.Event()
        self._follower: Follower | None = None
        self._failing: set[str] = set()
        self._found: list[str] = []  # the hosts that the scheduler names
        if kind := config.cluster.scheduler:
            folder = config.cluster.pbs_accounting
            scheduler = (
                Slurm(self._stop)
                if kind == "slurm"
                else Pbs(folder or default_folder(), self._stop)
            )
            self._follower = Follower(database, scheduler, cluster, self._stop)

    @property
    def _finds_nodes(self) -> bool:
        return bool(self._follower) and not (self._named or self._config.cluster.nodes)

    def _read_scheduler(self, once: bool) -> None:
        """Catch up with the scheduler, and look again at some of what was read, or all."""
        if follower := self._follower:
            follower.catch_up(microseconds(self._config.cluster.history))
            follower.look_again(at_everything=once)
            # The jobs are read whether or not these work.
            self._try_to("read the hosts' sizes", follower.read_machine)
            self._try_to("read the accounts", follower.read_accounts)
            if self._finds_nodes:
                self._found = self._try_to("find the nodes", follower.hosts) or self._found
        with self._database.writing() as connection:
            AccountTrees(connection, self._config.cluster).fix_for_closed_months()

    def _try_to(self, what: str, action: Callable[[], Result]) -> Result | None:
        try:
            result = action()
        except CputallyError as error:
            if what not in self._failing:
                log.warning("cannot %s: %s", what, error)
            self._failing.add(what)
            return None
        self._failing.discard(what)
        return result

    def _note_imports(self) -> None:
        with self._database.reading() as connection:
            read = imports.covered(connection)
        self._metrics.scheduler_read_at = {
            cluster: seconds(periods[-1].until) for cluster, periods in read.items()
        }

    async def _keep_reading_scheduler(self) -> None:
        problem = None
        while True:
            try:
                await asyncio.to_thread(self._read_scheduler, False)
                if problem:
                    log.info("the scheduler answers again")
                problem = None
            except Stopped:
                return
            except CputallyError as error:
                if str(error) != problem:
                    log.error("%s", problem := str(error))
            with suppress(CputallyError):
                await asyncio.to_thread(self._note_imports)
            await asyncio.sleep(SCHEDULER_ROUNDS * self._collector.interval)

    def _configure(self, config: Config) -> None:
        self._collector.trust = _trust_of(config)
        self._collector.interval = config.cluster.interval
        self._config, self._list_version = config, None

    def _targets(self) -> dict[str, Target]:
        config = self._config.cluster
        complaints: list[str] = []
        listed = NodeList(
            complaints.append, self._cluster, bool(config.agent_ca or config.agent_cert)
        )
        listed.add("--node", self._named, {})
        if self._finds_nodes:
            listed.add("the scheduler", self._found, {})
        if config.nodes:
            listed.add_file(config.nodes)
        if complaints and not listed.targets:
            raise UsageError("\n".join(complaints[:10]))
        for complaint in complaints[:10]:
            log.warning("%s", complaint)
        return listed.targets

    async def read_once(self) -> None:
        collector = self._collector
        self._read_scheduler(once=True)
        if follower := self._follower:
            log.info("read the scheduler: %s new or changed", count(follower.records, "record"))
        writer = asyncio.create_task(collector.writer.run())
        await collector.set_targets(self._targets(), self._finds_nodes)
        await collector.poll_all()
        writer.cancel()
        if collector.polls["ok"] + collector.polls["failed"] < len(collector.states):
            raise CputallyError(collector.database_problem or "the database failed for a while")
        await self._prune()
        log.info(
            "read %s of %d into %s: %s new or changed",
            count(collector.polls["ok"], "node"),
            len(collector.states),
            self._database.name,
            count(collector.writer.records, "run"),
        )

    def _render_metrics(self, accept: str) -> tuple[str, bytes]:
        encode, content_type = choose_encoder(accept)
        return content_type, encode(self._metrics)

    async def serve(self) -> None:
        config, stop = self._config, asyncio.Event()
        state = ServerState(self._database, config, Gate.of(config.cluster), self._render_metrics)
        listener = Listener(config.cluster)
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload, state)
        for each in signal.SIGTERM, signal.SIGINT:
            loop.add_signal_handler(each, stop.set)
        log.info("cputally %s; database: %s", __version__, self._database.name)
        log.info("days and months are in %s", self._database.calendar.zone.key)
        await self._follow_list()
        serving = listener.start(application(state))
        work = [self._collector.writer.run(), self._watch_list(), self._keep_pruning(), stop.wait()]
        work.append(self._keep_reading_scheduler())
        tasks: list[asyncio.Future[Any]] = [serving, *map(asyncio.create_task, work)]
        log.info("listening on %s/metrics", listener.url)
        if state.gate.is_for_operator_only:
            operator = Identity(user_name(os.geteuid()), is_operator=True)
            link = await asyncio.to_thread(new_link, state, operator, listener.url_for_browsers)
            log.info("to see the pages, open within 10 minutes: %s", link)
            log.info("that link works once; `cputally link` prints another")
        self._manager.tell("READY=1")
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self._stop.set()
        listener.stop()
        await serving
        for task in done:
            task.result()  # only `stop` ends without an error
        log.info("stopped")

    def _reload(self, state: ServerState) -> None:
        self._manager.reloading()
        try:
            config = self._load().config
            gate, before = Gate.of(config.cluster), self._config.cluster
            self._configure(config)
            state.config, state.gate, self._metrics.config_is_loaded = config, gate, True
            for key in FIXED_UNTIL_RESTART:
                if getattr(before, key) != getattr(config.cluster, key):
                    log.warning("a change of cluster.%s needs a restart", key)
            log.info("reloaded the config")
        except CputallyError as error:
            self._metrics.config_is_loaded = False
            log.error("reload refused, and the old config holds: %s", error)
        self._manager.tell("READY=1")

    async def _follow_list(self) -> None:
        version: object = self._found
        if path := self._config.cluster.nodes:
            with suppress(OSError):
                version = (status := path.stat()).st_ino, status.st_mtime_ns, status.st_size
        if version == self._list_version:
            return
        self._list_version = version
        targets = await asyncio.to_thread(self._targets)
        await self._collector.set_targets(targets, self._finds_nodes)
        self._collector.keep_polling()
        advice = (
            "" if targets or self._follower else "; name them with --node, --nodes or cluster.nodes"
        )
        log.info("polling %s%s", count(len(targets), "node"), advice)

    async def _watch_list(self) -> None:
        while True:
            await asyncio.sleep(min(LIST_CHECK_EVERY, self._collector.interval))
            self._manager.tell("WATCHDOG=1")
            try:
                await self._follow_list()
            except db.DatabaseDown:
                self._list_version = None
            except CputallyError as error:
                log.error("%s. The old list of nodes holds", error)

    async def _prune(self) -> None:
        total = 0
        while step := await asyncio.to_thread(
            prune_some, self._database, self._config.cluster, db.now()
        ):
            total += step
        if total:
            log.info("dropped %d jobs and profiles, for cluster.keep_runs and keep_profiles", total)

    async def _keep_pruning(self) -> None:
        while True:
            await asyncio.sleep(PRUNE_EVERY)
            try:
                await self._prune()
            except CputallyError as error:
                log.error("%s", error)
