"""The [node] section."""

from cputally.config.fields import Flag, Section


class Node(Section):
    ncpus_are_cores: Flag = False
