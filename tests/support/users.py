"""cputally as an ordinary user, who may not be able to read the checkout or its Python."""

import os
import sys

from tests.support.cgroups import NOBODY

# Everything is imported as root, and then root is given up for good.
_DROP_ROOT = f"""
import encodings.idna, encodings.utf_8_sig, os, sys
from cputally.cli.main import build_parser, main
build_parser(sys.argv[1:2])
os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY}), os.chdir("/")
sys.exit(main())
"""


def as_user(uid, call):
    """The kernel takes a socket's owner from the effective uid."""
    os.seteuid(uid)
    try:
        return call()
    finally:
        os.seteuid(0)


def as_nobody():
    return [sys.executable, "-c", _DROP_ROOT]
