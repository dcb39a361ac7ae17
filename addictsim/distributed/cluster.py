"""Reach Ray: a cluster at an address, or an embedded one that stays on loopback and leaves nothing behind."""

import logging
import os
import secrets
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from addictsim.basics import InputError

_SOCKET_ROOM = 38
"""Ray's sockets lie about 70 characters below its folder, and a socket's path holds 107."""

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_PROMETHEUS_HOST": "disabled://",
    "GLOO_SOCKET_IFNAME": "lo" if psutil.LINUX else "lo0",
    "NCCL_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
}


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
    parent = None if len(tempfile.gettempdir()) + len("/ray-12345678/r") <= _SOCKET_ROOM else "/tmp"
    # The folder is private and then removed, as Ray may spill per-user data into it. Ray opens its own folder to all,
    # so it gets one inside.
    with tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True) as folder:
        others, on_terminate = set(psutil.Process().children()), signal.getsignal(signal.SIGTERM)
        multi_node, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        own: set[psutil.Process] = set()
        try:
            try:
                # A token of its own keeps the machine's other users out of this cluster.
                AuthenticationTokenLoader.instance().reset_cache()
                with _environment(_QUIET | _private_home(Path(folder)) | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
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
            _stop(own)
            AuthenticationTokenLoader.instance().reset_cache()
            ray_constants.ENABLE_RAY_CLUSTER = multi_node
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)


def _private_home(folder: Path) -> dict[str, str]:
    """Ray probes cloud metadata addresses unless its HOME has this file. Caches and credentials stay where they are."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    home, cache = Path.home(), os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
    kept = {"XDG_CACHE_HOME": cache, "PYTHONUSERBASE": site.getuserbase()}
    for name in (".aws", ".azure", ".config", ".netrc"):
        if (home / name).exists():
            (folder / name).symlink_to(home / name)
    return {"HOME": str(folder)} | {name: str(value) for name, value in kept.items()}


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _stop(roots: set[psutil.Process]) -> None:
    """End the processes that Ray started for us, even if a second Ctrl-C cuts its own shutdown short."""
    processes = set(roots)
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            processes.update(root.children(recursive=True))
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(list(processes), timeout=3)
