"""Running a function on a chosen node."""

from collections.abc import Callable
from typing import Any

import ray
from ray._common.utils import get_system_memory
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from addictsim.basics import InputError
from addictsim.distributed.cluster import Bundle, Result, require


def pinned(node: str | None = None) -> dict[str, Any]:
    """Options for a task or an actor that takes no CPU and must run on this node, or on the one given."""
    strategy = NodeAffinitySchedulingStrategy(node or ray.get_runtime_context().get_node_id(), soft=False)
    return {"num_cpus": 0, "scheduling_strategy": strategy}


def on_every_worker(check: Callable[[Bundle], None]) -> int:
    """Call `check` with the resources of each node that takes work, on that node. Returns their number."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].keys() & {"CPU", "GPU"}]
    # A task that asks for no GPU still has to look at them.
    seeing = {"runtime_env": {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}}
    calls = [_call.options(**pinned(node["NodeID"]), **seeing).remote(check, node["Resources"]) for node in nodes]
    for node, call in zip(nodes, calls, strict=True):
        _result(call, f"On the node {node['NodeManagerHostname']} ({node['NodeID'][:8]}): ")
    return len(nodes)


def on_gpu(function: Callable[[], Result]) -> Result:
    require([{"GPU": 1}], "Running the LLM")
    return _result(_call.options(num_cpus=0, num_gpus=1).remote(function))


def own_memory_bytes() -> int:
    """Of this machine, or of this container."""
    return get_system_memory()


@ray.remote
def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _result(call: Any, where: str = "") -> Any:
    try:
        return ray.get(call)
    except RayTaskError as error:
        if isinstance(error.cause, InputError | OSError | ImportError):
            raise InputError(f"{where}{error.cause}") from None
        raise
