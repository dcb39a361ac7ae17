"""Audit a short-video watch log for carry-over, and simulate what a change to the feed would do.

The verbs load on first use, so that the command line starts at once and the training step runs on a bare machine.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from addictsim.basics import InputError as InputError
    from addictsim.pipeline.auditing import audit as audit
    from addictsim.pipeline.evaluating import evaluate as evaluate
    from addictsim.pipeline.everything import run as run
    from addictsim.pipeline.fitting import train as train
    from addictsim.pipeline.fitting import update as update
    from addictsim.pipeline.hosting import serve as serve
    from addictsim.pipeline.reproducing import reproduce as reproduce
    from addictsim.pipeline.runs import Run as Run
    from addictsim.pipeline.runs import show as show
    from addictsim.pipeline.sharing import compare as compare
    from addictsim.pipeline.sharing import export as export
    from addictsim.pipeline.sourcing import download as download
    from addictsim.pipeline.sourcing import generate as generate
    from addictsim.pipeline.studying import whatif as whatif
    from addictsim.pipeline.submitting import submit as submit
    from addictsim.service.client import Client as Client

# Torch's and LightGBM's threads otherwise spin while they wait, and one more busy process slows them many times over.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

_HOMES = {
    "Client": "service.client",
    "InputError": "basics",
    "Run": "pipeline.runs",
    "audit": "pipeline.auditing",
    "compare": "pipeline.sharing",
    "download": "pipeline.sourcing",
    "evaluate": "pipeline.evaluating",
    "export": "pipeline.sharing",
    "generate": "pipeline.sourcing",
    "reproduce": "pipeline.reproducing",
    "run": "pipeline.everything",
    "serve": "pipeline.hosting",
    "show": "pipeline.runs",
    "submit": "pipeline.submitting",
    "train": "pipeline.fitting",
    "update": "pipeline.fitting",
    "whatif": "pipeline.studying",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'addictsim' has no attribute {name!r}")
    return getattr(import_module(f"addictsim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
