"""Every name that we take from Ray's private modules. Check each before widening Ray's range in pyproject.toml.

Every worker of a service imports this file, so Serve and the autoscaler are imported only where they are used.
"""

import asyncio
import ctypes
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import ray
from ray._common.constants import HEAD_NODE_RESOURCE_NAME as HEAD_NODE_RESOURCE_NAME
from ray._common.network_utils import find_free_port as find_free_port
from ray._common.utils import get_system_memory as get_system_memory
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, GcsClient  # type: ignore[attr-defined]

_PR_SET_PDEATHSIG = 1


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


def has_autoscaler_v2() -> bool:
    """Whether the connected cluster has the autoscaler that can say which demands it cannot meet."""
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    return is_autoscaler_v2(fetch_from_server=True)


def autoscaler_refused(placement_group_id: str) -> bool:
    """Whether no nodes that the autoscaler may add would hold this placement group."""
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]

    status = GetClusterStatusReply.FromString(GcsClient(ray.get_runtime_context().gcs_address).get_cluster_status())
    refused = status.autoscaling_state.infeasible_gang_resource_requests
    return any(placement_group_id in request.details for request in refused)


def empty_cluster() -> Any:
    """Ray's own test cluster, whose `add_node` starts a node on this machine."""
    from ray.cluster_utils import Cluster

    return Cluster()


def process_ids(node: Any) -> list[int]:
    """Of a node that `add_node` returned."""
    return [info.process.pid for infos in node.all_processes.values() for info in infos]


def fake_node_provider() -> ModuleType:
    """The module of the autoscaler's provider whose nodes are processes on this machine."""
    from ray.autoscaler._private.fake_multi_node import node_provider

    return node_provider


def serve_host() -> str | None:
    """The address on which Serve listens, or None if it is not running."""
    from ray.serve.context import _get_global_client

    client = _get_global_client(raise_if_no_controller_running=False)
    return None if client is None else client.http_config.host or "127.0.0.1"


def confine_replica() -> None:
    """Keep this replica's gRPC port on loopback. Ray opens it on every interface, and has no setting for that."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))


def confine_haproxy() -> None:
    """Keep HAProxy's statistics on loopback, and end it with a killed command. Ray has no setting for either."""
    from ray._private.authentication.http_token_authentication import start_metrics_wsgi_server

    start_metrics_wsgi_server.__defaults__ = ("127.0.0.1", False)
    end_with_parent = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))
    asyncio.create_subprocess_exec = partial(asyncio.create_subprocess_exec, preexec_fn=end_with_parent)


def leave_ctrl_c_alone(trainer: Any) -> None:
    """Stop a `TorchTrainer` from installing its handler, which would end the program with success."""
    trainer._register_sigint_handler = lambda controller: None
