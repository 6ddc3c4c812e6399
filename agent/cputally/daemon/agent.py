"""`cputally serve`: wires the daemon's parts together, and starts, reloads and stops them.

It runs on the main thread, and holds no state of any job. docs/architecture.md has the whole map.
"""

import logging
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable

from cputally import __version__
from cputally.config.load import Loaded
from cputally.config.schema import Config
from cputally.daemon.devices.node_meter import NodeMeter
from cputally.daemon.devices.service import DeviceService
from cputally.daemon.discovery.job_discovery import JobDiscovery
from cputally.daemon.discovery.owner_resolver import OwnerResolver
from cputally.daemon.discovery.program_watcher import ProgramWatcher
from cputally.daemon.enforce.journal import ActionJournal
from cputally.daemon.enforce.service import EnforcementService
from cputally.daemon.enforce.unthrottle import INTENTS
from cputally.daemon.enforce.verdict_command import VerdictCommands
from cputally.daemon.inbox import Inbox
from cputally.daemon.listeners import Listeners
from cputally.daemon.recorder.ledger_service import LedgerOff, LedgerService
from cputally.daemon.runtime import process_limits
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.lock import StateLock
from cputally.daemon.runtime.loop import Loop
from cputally.daemon.runtime.systemd import ServiceManager
from cputally.daemon.sampling.sampler import Sampler
from cputally.daemon.tracking.live import LiveRun
from cputally.daemon.tracking.tracker import Tracker
from cputally.daemon.tracking.visible_jobs import VisibleJobs
from cputally.daemon.view import AgentView
from cputally.host import cgroupfs
from cputally.host.cgroup import marked_cgroups
from cputally.host.facts import MachineReader, boot_id
from cputally.model.run import Violation
from cputally.util.errors import CputallyError
from cputally.util.units import format_duration

log = logging.getLogger(__name__)

FIXED_UNTIL_RESTART = ("cgroup_root", "state_dir", "run_dir")
HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
WAIT_FOR_LOOKUPS = 1.0


def serve(load_config: Callable[[], Loaded]) -> None:
    """Until SIGTERM or SIGINT. The caller has blocked HANDLED_SIGNALS."""
    loaded = load_config()
    lock = StateLock(loaded.config.state_dir)
    try:
        Agent(loaded, load_config, lock).run()
    except Exception:
        lock.release()  # so that the caller can lift caps
        raise


class Agent:
    def __init__(self, loaded: Loaded, load_again: Callable[[], Loaded], lock: StateLock) -> None:
        config = loaded.config
        self._load_again = load_again
        self._root = cgroupfs.find_root(config.cgroup_root)
        errors = self._errors = ErrorCounter()
        self._loop = Loop(errors)
        self._service_manager = ServiceManager()
        self._verdict_commands = VerdictCommands(errors)
        self._descriptors = self._claim_descriptors(config)
        threading.excepthook = self._report_ended_thread
        self._announce(loaded)

        _try_to_lock(lock, config)
        ledger = self._ledger = (
            LedgerService(config, self._loop, lock, errors)
            if config.ledger.enabled
            else LedgerOff(config)
        )
        saved = self._saved = ledger.open(boot_id())

        tracker = self._tracker = Tracker(
            config,
            MachineReader(),
            self._loop,
            Sampler(self._descriptors.jobs_kept_open),
            errors,
            stored_highest=ledger.highest_run,
        )
        discovery = self._discovery = JobDiscovery(
            self._root,
            tracker,
            saved.unattributed,
            errors,
            self._descriptors.for_jobs,
            ledger.save_now,
        )
        self._visible_jobs = VisibleJobs(tracker, errors)
        self._owner_resolver = OwnerResolver(tracker, errors)
        journal = ActionJournal(config.state_dir / INTENTS)
        self._enforcement = EnforcementService(
            tracker,
            journal,
            errors,
            _log_violation,
            self._verdict_commands,
            catch_up=self._catch_up,
        )
        node_meter = self._node_meter = NodeMeter(tracker, errors)
        self._devices = DeviceService(tracker, errors)
        tracker.set_observers(
            # These three queue work in the loop, which runs it in this order. So a run has its
            # waiting registration before it is judged.
            discovery.registrar,
            self._owner_resolver,
            self._enforcement,
            # A closed run's cput is settled before the recorder stores it with that total.
            discovery.removed_time,
            discovery.unattributed_meter,
            node_meter,
            ProgramWatcher(tracker, errors),
            ledger.observer(tracker, saved.unattributed),
            # Last, so that nothing is shown before the others have heard of it.
            self._visible_jobs,
        )
        self._inbox = Inbox(tracker, self._visible_jobs, ledger, discovery.registrar.drain, errors)
        self._view = AgentView(
            tracker,
            self._visible_jobs,
            discovery,
            self._enforcement,
            ledger,
            errors,
            node_meter,
            self._devices,
        )
        self._web = Listeners(self._view, self._descriptors.for_connections, lock)

    def run(self) -> None:
        loop, tracker = self._loop, self._tracker
        loop.on_signals(dict.fromkeys(HANDLED_SIGNALS, loop.stop) | {signal.SIGHUP: self._reload})
        signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
        loop.on_readable(tracker.sampler.notice_fd, tracker.handle_notices)
        loop.every(lambda: min(1.0, tracker.config.discovery.rescan_interval), self._tick)
        if period := self._service_manager.watchdog_period:
            loop.every(lambda: period, self._feed_watchdog)
        process_limits.tune_gc()
        tracker.sampler.start()
        try:
            self._find_jobs()
            self._devices.start()
            loop.soon(self._serve_when_ready, loop.now() + WAIT_FOR_LOOKUPS)
            loop.run()
        finally:
            self._stop()

    def _find_jobs(self) -> None:
        saved, executor = self._saved, self._enforcement.executor
        while saved.lingering:  # each is freed as it is taken
            record = saved.lingering.pop(0)
            age = max(self._loop.date() - (record.end or 0), 0)
            self._visible_jobs.linger(record, already=age)
        registrations = self._discovery.registrar.inherited
        self._tracker.restore(saved.checkpoints, registrations, executor.inherited_caps())
        saved.checkpoints.clear()
        executor.remove_unrecorded_throttles(marked_cgroups(str(self._root)))
        self._discovery.start()
        executor.remove_orphaned_throttles(self._tracker.cgroup_at)

    def _serve_when_ready(self, deadline: float) -> None:
        """Waits a little for the look-ups and the first commit.

        A first scrape that lacks jobs would leave gaps in their series, and unattributed time
        counts from a baseline that a crash must not lose.
        """
        runs = self._tracker.live.values()
        complete = not any(live.awaiting for live in runs)
        if deadline and ((complete and self._ledger.has_saved_all) or self._loop.now() > deadline):
            deadline = 0
            found = Counter(live.run.scheduler for live in runs)
            found.update(dict.fromkeys(self._discovery.unattributed_meter.totals.unattributed, 0))
            counts = (f"{name} ({n} job{'s' * (n != 1)})" for name, n in sorted(found.items()))
            log.info("schedulers found: %s", ", ".join(counts) or "none yet")
            self._web.start()
            log.info("listening on %s/metrics", self._web.url)
            self._service_manager.tell("READY=1")
        if complete and not deadline:
            self._view.ready = True
        else:
            self._loop.after(0.02, self._serve_when_ready, deadline)

    def _claim_descriptors(self, config: Config) -> process_limits.Descriptors:
        controllers = cgroupfs.controllers(self._root)
        return process_limits.claim_descriptors(config.exporter.max_connections, controllers)

    def _catch_up(self) -> None:
        self._loop.handle_signals()
        self._discovery.registrar.drain()

    def _tick(self) -> None:
        self._discovery.tick()
        self._inbox.tick()
        self._owner_resolver.replace_stuck_threads()
        self._visible_jobs.expire()
        self._web.keep_local_socket()

    def _feed_watchdog(self) -> None:
        if not self._view.status().stalled:
            self._service_manager.tell("WATCHDOG=1")

    def _report_ended_thread(self, ended: threading.ExceptHookArgs) -> None:
        name = ended.thread.name if ended.thread else "unknown"
        self._errors.report_bug(f"the thread {name}", ended.exc_value or ended.exc_type())

    def _reload(self) -> None:
        self._service_manager.reloading()
        try:
            loaded = self._load_again()
            config = _with_fixed_keys(loaded.config, self._tracker.config)
            descriptors = self._claim_descriptors(config)
            self._web.configure(config, descriptors.for_connections)
        except CputallyError as error:
            self._view.config_loaded = False
            self._errors.counts["reload"] += 1
            for line in str(error).split("\n"):
                log.error("reload refused, keeping the old config: %s", line)
        else:
            self._view.config_loaded = True
            self._ledger.configure(config)
            self._tracker.configure(config)
            self._discovery.reconfigure(descriptors.for_jobs)
            self._node_meter.refresh_free_space()
            self._devices.reconfigure()
            self._loop.follow_new_periods()
            self._enforcement.reconfigure()
            log.info("reloaded the config")
            _log_settings(loaded)
        finally:
            self._service_manager.tell("READY=1")

    def _stop(self) -> None:
        self._service_manager.tell("STOPPING=1")
        self._enforcement.stop()
        self._devices.stop()
        self._web.stop()
        self._discovery.tree.drain()
        for live in self._tracker.live.values():
            live.probe.read()
        self._tracker.handle_notices()
        self._tracker.sampler.stop()
        self._ledger.close()
        self._verdict_commands.finish(self._tracker.config.enforce.verdict_timeout)
        log.info("stopped")

    def _announce(self, loaded: Loaded) -> None:
        log.info(
            "cputally %s, pid %d, up to %d open files",
            __version__,
            os.getpid(),
            self._descriptors.limit,
        )
        log.info("config: %s", ", ".join(map(str, loaded.layers.files)) or "none, so the defaults")
        log.info("cgroup root: %s", self._root)
        present = cgroupfs.controllers(self._root)
        missing = ", ".join(name for name in ("cpu", "cpuset", "memory") if name not in present)
        log.info(
            "controllers: %s%s",
            " ".join(present) or "none",
            f" (without {missing}, their figures are left out; cput needs none)" if missing else "",
        )
        log.info("state: %s", loaded.config.state_dir)
        if os.geteuid():
            log.info("not root: other users' job variables cannot be read, nor their jobs held")
        _log_settings(loaded)


def _log_violation(live: LiveRun, violation: Violation) -> None:
    log.warning(
        "%s of user %s broke %s: %s: %s. Action: %s (%s)%s",
        live.label,
        live.run.owner or "unknown",
        violation.rule,
        violation.message,
        violation.arithmetic,
        violation.action,
        violation.detail,
        f". Program: {violation.program}" if violation.program else "",
    )


def _log_settings(loaded: Loaded) -> None:
    config = loaded.config
    names = dict.fromkeys(layout.scheduler for layout in config.discovery.layouts())
    interval = format_duration(config.sampling.interval)
    log.info("sampling every %s; looking for jobs of: %s", interval, ", ".join(names) or "nothing")
    enforce = config.enforce
    rules = f"; rules: {', '.join(enforce.rules) or 'none'}; action: {enforce.action}"
    log.info("enforcement: %s%s", enforce.mode, "" if enforce.mode == "off" else rules)
    for warning in loaded.warnings:
        log.warning("%s", warning)


def _try_to_lock(lock: StateLock, config: Config) -> None:
    try:
        lock.acquire()
    except OSError as error:
        log.warning("cannot use state_dir %s: %s", config.state_dir, error.strerror)


def _with_fixed_keys(new: Config, old: Config) -> Config:
    changed = [key for key in FIXED_UNTIL_RESTART if getattr(new, key) != getattr(old, key)]
    if new.ledger.enabled != old.ledger.enabled:
        changed.append("ledger.enabled")
    if changed:
        log.warning(
            "a change of %s needs a restart; until then the old value holds", ", ".join(changed)
        )
    kept = {key: getattr(old, key) for key in FIXED_UNTIL_RESTART}
    ledger = new.ledger.model_copy(update={"enabled": old.ledger.enabled})
    return new.model_copy(update={**kept, "ledger": ledger})
