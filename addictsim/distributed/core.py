"""The core job on Ray."""

from addictsim.addiction.core import CoreFit, core_reading, fit_core_with
from addictsim.addiction.utility import UtilityConfig
from addictsim.distributed.data import RayEngine
from addictsim.logs.read.reading import LogSource
from addictsim.logs.sessions import SessionConfig


def fit_core_on_ray(
    path: LogSource,
    sessions: SessionConfig | None = None,
    utility: UtilityConfig | None = None,
    tasks: int | None = None,
) -> CoreFit:
    """`fit_core`, to the last bit, of a log that every node can read. Ray must be connected.

    `tasks` is the number of partitions.
    """
    return fit_core_with(RayEngine(), core_reading(path), sessions, utility, tasks)
