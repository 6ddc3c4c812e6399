"""Looks at this node directly, for a command that has no agent to ask."""

from cputally.config.node import Node
from cputally.host.facts import read_machine
from cputally.host.free_space import FreeSpace
from cputally.host.numa import read_numa_nodes
from cputally.placement.survey import Load, survey
from cputally.placement.view import NodeView
from cputally.util.errors import CputallyError

WAIT_FOR_MOUNTS = 2.0


def survey_without_agent(settings: Node) -> NodeView:
    """The hardware alone, since only an agent knows the jobs."""
    space = FreeSpace()
    space.refresh(settings.paths.values())
    machine = read_machine()
    try:
        numa = read_numa_nodes(frozenset(machine.core_of))
    except OSError as error:
        raise CputallyError(f"cannot read {error.filename}: {error.strerror}") from error
    space.wait(WAIT_FOR_MOUNTS)
    return survey(machine, settings, Load(numa), space.answer, None)
