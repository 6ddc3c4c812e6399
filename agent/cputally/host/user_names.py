"""User and group names. The name service can hang, so this runs on look-up threads."""

import grp
import pwd
from contextlib import suppress
from typing import NamedTuple

from cputally.util.text import decode

FIRST_PERSONAL_UID = 1000
SERVICE_USER = "cputally"  # as whom the packages run the cluster service


class Names(NamedTuple):
    user: str | None
    group: str | None


def owner_names(uid: int, gid: int) -> Names:
    user = group = None
    with suppress(KeyError):
        user = decode(pwd.getpwuid(uid).pw_name)
    with suppress(KeyError):
        group = decode(grp.getgrgid(gid).gr_name)
    return Names(user, group)


def user_name(uid: int) -> str:
    """As in a record: the number, if it has no name."""
    return owner_names(uid, 0).user or str(uid)
