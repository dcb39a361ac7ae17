"""Connect to Ray, check what its nodes can hold, and run code on chosen nodes."""

import logging
import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import AuthenticationError, RayTaskError
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from addictsim.basics import InputError
from addictsim.distributed import private_api
from addictsim.distributed.local import embedded

Bundle = dict[str, float]
"""Ray's resources for one process, with memory in bytes."""
SCALING_MINUTES = 20


@contextmanager
def connected(address: str | None, worker_output: bool = False, worker_setup: str | None = None) -> Iterator[None]:
    """Inside the block Ray is ready. A connection that the caller made is used as it is, and left open.

    `worker_setup` names a function that each worker of an embedded Ray calls first.
    """
    if ray.is_initialized():
        yield
    elif address is None:
        with embedded(worker_setup):
            yield
    else:
        try:
            if address != "auto":
                # Ray would go on trying a dead address for many minutes.
                host, _, port = address.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=worker_output)
        except AuthenticationError as error:
            raise refused_token(address) from error
        except (OSError, OverflowError, ValueError) as error:
            raise InputError(f"No Ray cluster answers at {address}: give its head's HOST:PORT, or auto.") from error
        try:
            yield
        finally:
            ray.shutdown()


def on_loopback() -> bool:
    """Whether the node that runs this can be reached only from its own machine."""
    return ray.util.get_node_ip_address() in ("127.0.0.1", "::1")


def refused_token(address: str) -> InputError:
    """The error for a cluster that did not accept this process's token."""
    return InputError(
        f"Ray at {address} wants its token: put it in RAY_AUTH_TOKEN, or its file in RAY_AUTH_TOKEN_PATH."
    )


def require(bundles: list[Bundle], purpose: str) -> None:
    """Refuse what the cluster cannot hold, since Ray would wait for it for ever. Each bundle needs one node.

    On a cluster that can grow, return once the autoscaler has added the nodes.
    """
    if _fits(bundles):
        return
    needs, fix = f"{purpose} needs {_total(bundles, bundles[0])}", "ask for less, or use a larger cluster"
    if private_api.has_autoscaler_v2():
        print(f"{needs}: asking the autoscaler for nodes.", file=sys.stderr)
        # Only the autoscaler knows which nodes it may add, and it answers only to a real demand.
        demand, deadline = placement_group(bundles), time.monotonic() + 60 * SCALING_MINUTES
        try:
            while not private_api.autoscaler_refused(demand.id.hex()):
                if _fits(bundles):
                    return
                if time.monotonic() > deadline:
                    raise InputError(f"{needs}, and no nodes came in {SCALING_MINUTES} minutes: see `ray status`.")
                time.sleep(1)
        finally:
            remove_placement_group(demand)
        fix = "ask for less, or let the autoscaler add more or larger nodes"
    parts = f" in {len(bundles)} parts of {_total(bundles[:1], bundles[0])}" if len(bundles) > 1 else " on one node"
    raise InputError(f"{needs}{parts}, and Ray has {_total(node_resources(), bundles[0])}: {fix}.")


def node_resources() -> list[Bundle]:
    """Of each node that is up."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def in_background[Result](function: Callable[[], Result]) -> Future[Result]:
    """On a thread that neither sees Ctrl-C nor keeps the program from ending."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _fits(bundles: list[Bundle]) -> bool:
    free = [dict(node) for node in node_resources()]
    for bundle in bundles:
        node = next((node for node in free if all(node.get(kind, 0) >= n - 1e-9 for kind, n in bundle.items())), None)
        if node is None:
            return False
        node.update({kind: node.get(kind, 0) - n for kind, n in bundle.items()})
    return True


def _total(bundles: list[Bundle], kinds: Iterable[str]) -> str:
    sums = {kind: sum(bundle.get(kind, 0) for bundle in bundles) for kind in kinds}
    return " and ".join(f"{n / 2**30:.1f} GiB" if kind == "memory" else f"{n:g} {kind}" for kind, n in sums.items())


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


def on_gpu[Result](function: Callable[[], Result]) -> Result:
    """Call `function` in a task that holds one GPU."""
    require([{"GPU": 1}], "Running the LLM")
    return _result(_call.options(num_cpus=0, num_gpus=1).remote(function))


def own_memory_bytes() -> int:
    """Of this machine, or of this container."""
    return private_api.get_system_memory()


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


class DriverFolder:
    """A folder of the driver's, for workers on any node. Files go through the object store, so no disk is shared."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._actor: Any = (
            ray.remote(_FolderActor).options(**pinned(), max_restarts=-1, max_task_retries=3).remote(path)
        )

    @contextmanager
    def copy(self) -> Iterator[tuple[Path, Callable[[], None]]]:
        """A folder with the checkpoint, and a function that sends back what has changed. The block's end does too."""
        # Under Ray's own folder, what a killed worker leaves goes when the cluster does.
        with tempfile.TemporaryDirectory(dir=ray.get_runtime_context().get_temp_dir()) as name:
            folder = Path(name)
            _write(folder, ray.get(self._actor.read.remote()))
            sent = _versions(folder)

            def send() -> None:
                now = _versions(folder)
                changed = {name: (folder / name).read_bytes() for name in now if now[name] != sent.get(name)}
                ray.get(self._actor.write.remote(changed))
                sent.update(now)

            yield folder, send
            send()


class _FolderActor:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> dict[str, bytes]:
        return {file.name: file.read_bytes() for file in self._path.glob("*.safetensors")}

    def write(self, files: dict[str, bytes]) -> None:
        _write(self._path, files)


def _versions(folder: Path) -> dict[str, tuple[int, int, int]]:
    """In the order of writing, so that no file arrives before one that it speaks of."""
    found = {str(file.relative_to(folder)): file.stat() for file in folder.rglob("*") if file.is_file()}
    versions = {name: (status.st_mtime_ns, status.st_ino, status.st_size) for name, status in found.items()}
    return dict(sorted(versions.items(), key=lambda item: item[1]))


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        with (folder / ".arriving").open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        (folder / ".arriving").replace(folder / name)
