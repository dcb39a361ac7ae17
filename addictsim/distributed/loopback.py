"""What keeps a Ray that we start on this machine private and quiet, and ends it."""

import os
import site
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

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


def short_temp() -> str | None:
    """Where Ray's folder goes, inside a private one: Ray opens its own to all, and may spill per-user data into it."""
    return None if len(tempfile.gettempdir()) + len("/ray-12345678/ray") <= _SOCKET_ROOM else "/tmp"


def quiet_home(folder: Path) -> dict[str, str]:
    """Ray probes cloud metadata addresses unless its HOME has this file. Caches and credentials stay where they are."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    home, cache = Path.home(), os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
    kept = {"XDG_CACHE_HOME": cache, "PYTHONUSERBASE": site.getuserbase()}
    for name in (".aws", ".azure", ".config", ".netrc"):
        if (home / name).exists():
            (folder / name).symlink_to(home / name)
    return _QUIET | {"HOME": str(folder)} | {name: str(value) for name, value in kept.items()}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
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


@contextmanager
def loopback_client() -> Iterator[None]:
    """In the block Ray reads its token afresh, and does not rewrite 127.0.0.1 to the machine's address."""
    multi_node, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        AuthenticationTokenLoader.instance().reset_cache()
        ray_constants.ENABLE_RAY_CLUSTER = multi_node


@contextmanager
def killed_afterwards(roots: Iterable[psutil.Process]) -> Iterator[None]:
    """End these processes after the block, with all that they had started before it."""
    processes = list(roots)
    for root in list(processes):
        with suppress(psutil.NoSuchProcess):
            processes += root.children(recursive=True)
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=3)
