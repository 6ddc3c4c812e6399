"""Energy, in whole joules. model.device_use works it out."""

from typing import Annotated

from cputally.model.resources.declaration import Counter, Display, InProfile, Resource
from cputally.model.units import JOULES


class Energy(Resource):
    energy_joules: Annotated[
        int | None,
        Counter("energy_joules_total", "Its share of the host's energy, plus its GPUs'."),
        Display("ENERGY", JOULES, ("Energy", "{} in all"), total="sum", top_priority=9),
        InProfile(3),
    ] = None
