"""How a run is served."""

from addictsim.basics import Settings


class ServeConfig(Settings):
    pass
