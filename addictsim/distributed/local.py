"""Several Ray nodes on this machine, on loopback and behind a token, to try jobs and failures on.

`ray start` cannot join a node without rewriting 127.0.0.1 to the machine's address, so one process starts them all.
"""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psutil
from pydantic import Field
from ray._common.network_utils import find_free_port
from ray.autoscaler._private.fake_multi_node import node_provider as fake
from ray.cluster_utils import Cluster

from addictsim.basics import InputError, Record, Settings
from addictsim.distributed.loopback import environment, killed_afterwards, loopback_client, quiet_home, short_temp

Started = tuple[int, float]
"""A process's id and its start time, so that an id that has been reused is left alone."""


class Shape(Settings):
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
    folder: Path
    address: str
    """Of the GCS, for `ray.init` and the verbs' --address."""
    dashboard: str
    """For `addictsim submit`, `ray job` and `serve deploy`."""
    keeper: Started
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


def _keep(folder: Path, shape: Shape, owner: int) -> None:
    watched, cluster, nodes = psutil.Process(owner or None), Cluster(), []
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
        workers = {
            node.node_id: [_started(info.process.pid) for infos in node.all_processes.values() for info in infos]
            for node in nodes[1:]
        }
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
    _keep(Path(sys.argv[1]), Shape.model_validate_json(sys.argv[2]), int(sys.argv[3]))
