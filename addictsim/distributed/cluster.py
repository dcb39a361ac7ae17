"""Reach Ray: a cluster at an address, or an embedded one that stays on loopback and leaves nothing behind."""

import logging
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import ray

from addictsim.basics import InputError
from addictsim.distributed.loopback import environment, killed_afterwards, loopback_client, quiet_home, short_temp


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Inside the block Ray is ready. A connection that the caller made is used as it is, and left open."""
    if ray.is_initialized():
        yield
    elif address is None:
        with _embedded():
            yield
    else:
        try:
            if address != "auto":
                # Ray would go on trying a dead address for many minutes.
                host, _, port = address.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, OverflowError, ValueError) as error:
            raise InputError(f"No Ray cluster answers at {address}: give its head's HOST:PORT, or auto.") from error
        try:
            yield
        finally:
            ray.shutdown()


def on_loopback() -> bool:
    """Whether the node that runs this can be reached only from its own machine."""
    return ray.util.get_node_ip_address() in ("127.0.0.1", "::1")


def require(bundles: list[dict[str, float]], purpose: str) -> None:
    """Refuse what the cluster cannot hold, since Ray would wait for it for ever. Each bundle needs one node."""
    free = [dict(node) for node in node_resources()]
    for bundle in bundles:
        node = next((node for node in free if all(node.get(kind, 0) >= n - 1e-9 for kind, n in bundle.items())), None)
        if node is None:
            wanted, there = (
                {kind: sum(b.get(kind, 0) for b in group) for kind in bundle} for group in (bundles, node_resources())
            )
            needs, has = (" and ".join(f"{n:g} {kind}" for kind, n in amounts.items()) for amounts in (wanted, there))
            raise InputError(f"{purpose} needs {needs}, and Ray has {has}: ask for less, or give --address.")
        node.update({kind: node.get(kind, 0) - n for kind, n in bundle.items()})


def node_resources() -> list[dict[str, float]]:
    """Of each node that is up."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


@contextmanager
def _embedded() -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="ray-", dir=short_temp(), ignore_cleanup_errors=True) as folder:
        others, on_terminate = set(psutil.Process().children()), signal.getsignal(signal.SIGTERM)
        own: set[psutil.Process] = set()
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
                            _temp_dir=f"{folder}/r",
                        )
                finally:
                    own = set(psutil.Process().children()) - others
                yield
            finally:
                # They end even if a second Ctrl-C cuts Ray's own shutdown short.
                with killed_afterwards(own):
                    ray.shutdown()
                if threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGTERM, on_terminate)
