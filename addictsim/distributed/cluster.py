"""Reach Ray: a cluster at an address, or an embedded one that stays on loopback and leaves nothing behind."""

import logging
import secrets
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import psutil
import ray
from ray._raylet import GcsClient  # type: ignore[attr-defined]
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.exceptions import AuthenticationError
from ray.util import placement_group, remove_placement_group

from addictsim.basics import InputError
from addictsim.distributed.loopback import environment, killed_afterwards, loopback_client, quiet_home, short_temp

Bundle = dict[str, float]
"""Ray's resources for one process, with memory in bytes."""
Result = TypeVar("Result")
SCALING_MINUTES = 20


@contextmanager
def connected(address: str | None, worker_output: bool = False, worker_setup: str | None = None) -> Iterator[None]:
    """Inside the block Ray is ready. A connection that the caller made is used as it is, and left open.

    `worker_setup` names a function that each worker of an embedded Ray calls first.
    """
    if ray.is_initialized():
        yield
    elif address is None:
        with _embedded(worker_setup):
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
    if is_autoscaler_v2(fetch_from_server=True):
        print(f"{needs}: asking the autoscaler for nodes.", file=sys.stderr)
        # Only the autoscaler knows which nodes it may add, and it answers only to a real demand.
        demand, deadline = placement_group(bundles), time.monotonic() + 60 * SCALING_MINUTES
        try:
            while not _ruled_out(demand.id.hex()):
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


def in_background(function: Callable[[], Result]) -> Future[Result]:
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


def _ruled_out(demand: str) -> bool:
    status = GetClusterStatusReply.FromString(GcsClient(ray.get_runtime_context().gcs_address).get_cluster_status())
    return any(demand in request.details for request in status.autoscaling_state.infeasible_gang_resource_requests)


def _total(bundles: list[Bundle], kinds: Iterable[str]) -> str:
    sums = {kind: sum(bundle.get(kind, 0) for bundle in bundles) for kind in kinds}
    return " and ".join(f"{n / 2**30:.1f} GiB" if kind == "memory" else f"{n:g} {kind}" for kind, n in sums.items())


@contextmanager
def _embedded(worker_setup: str | None) -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="ray-", dir=short_temp(), ignore_cleanup_errors=True) as folder:
        others, on_terminate = set(psutil.Process().children()), signal.getsignal(signal.SIGTERM)
        own: set[psutil.Process] = set()
        on_main_thread = threading.current_thread() is threading.main_thread()
        with loopback_client():
            try:
                try:
                    # A token of its own keeps the machine's other users out of this cluster.
                    with environment(quiet_home(Path(folder)) | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
                        ray.init(
                            address="local",
                            include_dashboard=False,
                            logging_level=logging.ERROR,
                            log_to_driver=False,
                            runtime_env={"worker_process_setup_hook": worker_setup} if worker_setup else None,
                            _temp_dir=f"{folder}/r",
                        )
                finally:
                    own = set(psutil.Process().children()) - others
                if on_main_thread:
                    # Takes Python's handler back from Ray's core, which would print a stack trace first.
                    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
                yield
            finally:
                # They end even if a second Ctrl-C cuts Ray's own shutdown short.
                with killed_afterwards(own):
                    ray.shutdown()
                if on_main_thread:
                    signal.signal(signal.SIGTERM, on_terminate)
