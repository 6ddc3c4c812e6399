"""Sample every job on this node, keep its record, and serve /metrics.

SIGHUP reloads the config. SIGTERM lifts every cap, saves running jobs and stops."""

import argparse
import logging
import signal
from functools import partial

from cputally.cli import options
from cputally.config.load import load
from cputally.daemon.agent import HANDLED_SIGNALS, serve
from cputally.daemon.enforce.unthrottle import unthrottle
from cputally.daemon.runtime.logs import log_in_background
from cputally.host import heap

log = logging.getLogger(__name__)

EXAMPLES = """  cputally serve
  cputally serve --listen 0.0.0.0:19306 --interval 1s"""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:19306")
    parser.add_argument("--cgroup-root", metavar="DIR", help="default: the cgroup2 mount")
    parser.add_argument("--state-dir", metavar="DIR", help="where the ledger is kept")
    parser.add_argument("--interval", metavar="T", help="between samples, 10ms to 10s (100ms)")


def execute(arguments: argparse.Namespace) -> int:
    load_config = partial(load, arguments.config, options.config_flags(arguments))
    signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
    heap.tune()
    log_in_background()
    try:
        serve(load_config)
    except Exception:
        # An agent that cannot start cannot take over the caps of one that crashed.
        for path, error in unthrottle(arguments.config, arguments.state_dir, arguments.cgroup_root):
            log.warning("%s the cap on %s", "cannot lift" if error else "lifted", path)
        raise
    finally:
        logging.shutdown()
    return 0
