"""Audit a short-video watch log for carry-over, and simulate what a change to the feed would do.

The verbs load on first use, so that the command line starts at once and the training step runs on a bare machine.
Editors and type checkers read __init__.pyi.
"""

import os
from importlib import import_module
from typing import Any

# Torch's and LightGBM's threads otherwise spin while they wait, and one more busy process slows them many times over.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

_VERBS = (
    "audit compare download evaluate experiment export generate reproduce run serve show submit train update whatif"
)
_HOMES = {"Client": "service.client", "InputError": "basics", "Run": "pipeline.results"}
_HOMES |= {"Agent": "studies.live", "LiveRanker": "studies.live"}
_HOMES |= {verb: f"pipeline.{verb}" for verb in _VERBS.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'addictsim' has no attribute {name!r}")
    return getattr(import_module(f"addictsim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
