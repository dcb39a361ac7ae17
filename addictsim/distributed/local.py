"""Ray on this machine, on loopback and behind a token: embedded in a command, or as several nodes to try jobs on.

`ray start` cannot join a node without rewriting 127.0.0.1 to the machine's address, so one process starts them all.
"""

import json
import logging
import os
import secrets
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psutil
import ray
from pydantic import Field

from addictsim.basics import InputError, Record, Settings
from addictsim.distributed import private_api
from addictsim.distributed.private_api import find_free_port, loopback_client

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
Started = tuple[int, float]
"""A process's id and its start time, so that an id that has been reused is left alone."""
ONE_CORE = {"env_vars": {"POLARS_MAX_THREADS": "1"}}
"""For a task that has one core. Ray Data's shuffle asks for the same, so workers are reused and not started anew."""
_REUSED_MEMORY = {"MALLOC_TOP_PAD_": str(256 << 20), "MALLOC_MMAP_THRESHOLD_": str(1 << 30)}
"""Workers keep freed arrays for the next partition. Fetching fresh pages was a quarter of their time."""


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
    """Set these variables for the length of the block."""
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


@contextmanager
def embedded(worker_setup: str | None) -> Iterator[None]:
    """A Ray of this process's own for the length of the block, which leaves nothing behind."""
    with tempfile.TemporaryDirectory(prefix="ray-", dir=short_temp(), ignore_cleanup_errors=True) as folder:
        others, on_terminate = set(psutil.Process().children()), signal.getsignal(signal.SIGTERM)
        own: set[psutil.Process] = set()
        on_main_thread = threading.current_thread() is threading.main_thread()
        with loopback_client():
            try:
                try:
                    # A token of its own keeps the machine's other users out of this cluster.
                    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
                    with environment(quiet_home(Path(folder)) | token | _REUSED_MEMORY):
                        ray.init(
                            address="local",
                            include_dashboard=False,
                            logging_level=logging.ERROR,
                            log_to_driver=False,
                            runtime_env={"worker_process_setup_hook": worker_setup} if worker_setup else ONE_CORE,
                            _temp_dir=f"{folder}/r",
                            # Nothing reads them here, and their threads are known to crash a process as it ends.
                            _system_config={"enable_metrics_collection": False},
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


class Shape(Settings):
    """The nodes of a local cluster."""

    nodes: int = Field(2, ge=1, le=16)
    """The head included."""
    cpus: int = Field(2, ge=0)
    """Of each worker node. Ray does not enforce them, so the sum may exceed the machine's."""
    head_cpus: int | None = Field(None, ge=0)
    """By default as a worker's. With 0, every task runs on a worker node."""
    gpus: int = Field(0, ge=0)
    """The last node gets them."""
    object_store_mib: int = Field(512, ge=80)
    """Of each node."""
    autoscale: bool = False
    """Have one worker node, which starts only when Ray's autoscaler asks for it."""


class LocalCluster(Record):
    """A running local cluster. It is stored as JSON, so that another process can use and stop it."""

    folder: Path
    address: str
    """Of the GCS, for `ray.init` and the verbs' --address."""
    dashboard: str
    """For `addictsim submit`, `ray job` and `serve deploy`."""
    keeper: Started
    """The process that started the nodes, and that they end with."""
    workers: dict[str, list[Started]]
    """The processes of each node but the head, by node id."""

    @property
    def environment(self) -> dict[str, str]:
        """What a client needs."""
        return _client_environment(self.folder)

    @classmethod
    def start(cls, shape: Shape, outlive: bool = False) -> Self:
        """Unless it is to `outlive` this process, the cluster ends with it, however that ends."""
        folder = Path(tempfile.mkdtemp(prefix="ray-", dir=short_temp()))
        (folder / "token").write_text(secrets.token_hex(32))
        inherited = {name: value for name, value in os.environ.items() if name not in ("RAY_AUTH_TOKEN", "RAY_ADDRESS")}
        # A job's `python` is found on the PATH of its node.
        own = {
            "RAY_TMPDIR": str(folder),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        }
        with (folder / "keeper.log").open("w") as log:
            keeper = subprocess.Popen(
                [sys.executable, "-m", __name__, folder, shape.model_dump_json(), str(0 if outlive else os.getpid())],
                env=inherited | quiet_home(folder) | _client_environment(folder) | own,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            while not (folder / "cluster.json").exists():
                with suppress(subprocess.TimeoutExpired):
                    keeper.wait(0.1)
                    cause = (folder / "keeper.log").read_text().strip().rpartition("\n")[2]
                    raise InputError(f"The local cluster did not start: {cause}")
        except BaseException:
            _kill([_started(keeper.pid)] if keeper.returncode is None else [])
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return cls.model_validate_json((folder / "cluster.json").read_bytes())

    @property
    def running(self) -> bool:
        """Whether it has not been stopped."""
        return bool(_alive([self.keeper]))

    @contextmanager
    def client(self) -> Iterator[Self]:
        """In the block this process, and those that it starts, can reach the cluster."""
        with environment(self.environment | {"RAY_AUTH_TOKEN": (self.folder / "token").read_text()}), loopback_client():
            yield self

    def kill_worker(self, index: int = -1) -> str:
        """End a worker node and all that runs on it without warning, as a power cut would. Returns its node id."""
        node = list(self.workers)[index]
        _kill(self.workers[node])
        return node

    def stop(self) -> None:
        """End the cluster's own processes, and remove its files."""
        _kill([self.keeper])
        shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def local_cluster(**shape: Any) -> Iterator[LocalCluster]:
    """A cluster of this `Shape` for the length of the block, with this process as its client."""
    cluster = LocalCluster.start(Shape(**shape))
    try:
        with cluster.client():
            yield cluster
    finally:
        cluster.stop()


def _client_environment(folder: Path) -> dict[str, str]:
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(folder / "token")}
    return token | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def _started(pid: int) -> Started:
    return pid, psutil.Process(pid).create_time()


def _alive(processes: list[Started]) -> list[psutil.Process]:
    found = []
    for pid, created in processes:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            # The start time is reckoned from the boot time, which moves a little when the clock is set.
            if abs(process.create_time() - created) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def _kill(processes: list[Started]) -> None:
    with killed_afterwards(_alive(processes)):
        pass


def _autoscaler(folder: Path, shape: Shape, head_cpus: int) -> dict[str, Any]:
    """The head's options for Ray's real autoscaler, with a provider whose nodes are processes on this machine."""
    fake = private_api.fake_node_provider()
    port, head = find_free_port(), fake.FAKE_HEAD_NODE_ID
    os.environ.update(RAY_FAKE_CLUSTER="1", AUTOSCALER_UPDATE_INTERVAL_S="1", RAY_OVERRIDE_NODE_ID_FOR_TESTING=head)
    os.environ.update(RAY_CLOUD_INSTANCE_ID=head, RAY_NODE_TYPE_NAME=fake.FAKE_HEAD_NODE_TYPE)
    worker = {"CPU": shape.cpus, "GPU": shape.gpus, "object_store_memory": shape.object_store_mib << 20}
    # Named as an external one, because Ray's wheel lacks the defaults that its own name for this provider would load.
    provider: dict[str, Any] = {"type": "external", "module": f"{fake.__name__}.FakeMultiNodeProvider"}
    provider |= dict.fromkeys(("launch_multiple", "use_node_id_as_ip", "disable_node_updaters"), True)
    config = {
        "cluster_name": "local",
        "max_workers": 1,
        "idle_timeout_minutes": 5,
        "cluster_synced_files": [],
        **{f"{step}_commands": [] for step in ("setup", "head_setup", "worker_setup")},
        "provider": provider | {"gcs_address": f"127.0.0.1:{port}", "head_node_id": head},
        "head_node_type": fake.FAKE_HEAD_NODE_TYPE,
        "available_node_types": {
            fake.FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": head_cpus}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker, "node_config": {}, "max_workers": 1},
        },
    }
    (file := folder / "autoscaler.yaml").write_text(json.dumps(config))
    return {"gcs_server_port": port, "autoscaling_config": str(file), "_system_config": {"enable_autoscaler_v2": True}}


def _supervise(folder: Path, shape: Shape, owner: int) -> None:
    watched, cluster, nodes = psutil.Process(owner or None), private_api.empty_cluster(), []
    try:
        for index in range(1 if shape.autoscale else shape.nodes):
            cpus = shape.cpus if index or shape.head_cpus is None else shape.head_cpus
            head: dict[str, Any] = {} if index else {"include_dashboard": True, "dashboard_port": find_free_port()}
            head |= _autoscaler(folder, shape, cpus) if shape.autoscale else {}
            nodes.append(
                cluster.add_node(
                    num_cpus=cpus,
                    num_gpus=shape.gpus if index == shape.nodes - 1 and not shape.autoscale else 0,
                    object_store_memory=shape.object_store_mib << 20,
                    dashboard_agent_listen_port=find_free_port(),
                    # In a shared folder, a node that unpacks a job's code would delete it under the others.
                    runtime_env_dir_name=f"code-{index}",
                    **head,
                )
            )
        workers = {node.node_id: [_started(pid) for pid in private_api.process_ids(node)] for node in nodes[1:]}
        state = LocalCluster(
            folder=folder,
            address=cluster.address,
            dashboard=f"http://{cluster.webui_url}",
            keeper=_started(os.getpid()),
            workers=workers,
        )
        (folder / "partial").write_text(state.model_dump_json())
        (folder / "partial").replace(folder / "cluster.json")
        if owner:
            watched.wait()
        else:
            signal.pause()
    finally:
        _kill([_started(child.pid) for child in psutil.Process().children()])
        if (folder / "cluster.json").exists():
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _supervise(Path(sys.argv[1]), Shape.model_validate_json(sys.argv[2]), int(sys.argv[3]))
