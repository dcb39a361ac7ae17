"""Each of Ray's private names still exists, in the shape that we rely on."""

import ast
import asyncio
import inspect
import re
import socket
import tomllib
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import ray
from packaging.requirements import Requirement
from ray._private import ray_constants
from ray._private.authentication.http_token_authentication import start_metrics_wsgi_server
from ray._private.node import Node
from ray._private.services import ProcessInfo, resolve_ip_for_localhost
from ray.serve._private import haproxy, replica
from ray.serve._private.client import ServeControllerClient

from addictsim.distributed import private_api
from addictsim.distributed.cluster import connected, node_resources

ROOT = Path(__file__).parents[2]
PRIVATE = re.compile(r"ray(\.\w+)*\._[^_]|ray\.(autoscaler|core|cluster_utils|dashboard|serve\.context)\b")


def ray_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            within = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (within + alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)


def test_no_other_source_file_uses_a_private_name():
    files = [path for folder in ("addictsim", "cluster", "jobs", "serve") for path in (ROOT / folder).rglob("*.py")]
    assert {path.name for path in files if any(map(PRIVATE.match, ray_names(path)))} == {"private_api.py"}


def test_the_stated_range_is_the_minor_release_that_is_tested():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = [own.specifier for own in map(Requirement, dependencies) if own.name == "ray"]
    major, minor, *_ = ray.__version__.split(".")
    assert [f"{major}.{int(minor) + step}.0" in allowed for step in (-1, 0, 1)] == [False, True, False]


def test_a_free_port_can_be_listened_on():
    with socket.create_server(("127.0.0.1", port := private_api.find_free_port())) as server:
        assert server.getsockname()[1] == port


def test_system_memory_is_in_bytes():
    assert 1 << 28 < private_api.get_system_memory() <= psutil.virtual_memory().total


def test_a_loopback_client_keeps_its_address_and_reads_its_token_afresh(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    for token in ("first", "second"):
        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
        with private_api.loopback_client():
            assert resolve_ip_for_localhost("127.0.0.1") == "127.0.0.1"
            assert private_api.AuthenticationTokenLoader.instance().get_raw_token() == token
    assert ray_constants.ENABLE_RAY_CLUSTER


def test_a_running_ray_names_its_head_and_answers_for_its_autoscaler_and_serve():
    with connected(None):
        assert private_api.HEAD_NODE_RESOURCE_NAME in node_resources()[0]
        assert private_api.has_autoscaler_v2() is False
        assert private_api.autoscaler_refused("0" * 36) is False
        assert private_api.serve_host() is None
    assert isinstance(ServeControllerClient.http_config, property)


def test_the_test_cluster_adds_nodes_that_list_their_processes():
    assert "node_args" in inspect.signature(private_api.empty_cluster().add_node).parameters
    assert "self.all_processes" in inspect.getsource(Node.__init__)
    started = ProcessInfo(**dict.fromkeys(ProcessInfo._fields) | {"process": SimpleNamespace(pid=7)})
    assert private_api.process_ids(SimpleNamespace(all_processes={"raylet": [started]})) == [7]


def test_the_fake_provider_names_its_head_and_takes_our_settings():
    provider = private_api.fake_node_provider()
    assert bytes.fromhex(provider.FAKE_HEAD_NODE_ID) and isinstance(provider.FAKE_HEAD_NODE_TYPE, str)
    source = inspect.getsource(provider.FakeMultiNodeProvider)
    assert all(word in source for word in ("RAY_FAKE_CLUSTER", '"gcs_address"', '"head_node_id"'))


def test_a_replica_opens_its_port_through_the_function_that_we_replace(monkeypatch):
    assert re.search(r'[^.]add_port_to_grpc_server\(self\._server, "\[::\]:0"\)', inspect.getsource(replica))
    monkeypatch.setattr(replica, "add_port_to_grpc_server", lambda server, address: address)
    private_api.confine_replica()
    assert replica.add_port_to_grpc_server(None, "[::]:0") == "127.0.0.1:0"


def test_haproxy_starts_through_the_functions_that_we_change(monkeypatch):
    assert "asyncio.create_subprocess_exec(" in inspect.getsource(haproxy)
    assert list(inspect.signature(start_metrics_wsgi_server).parameters)[-2:] == ["addr", "reuse_port"]
    monkeypatch.setattr(start_metrics_wsgi_server, "__defaults__", start_metrics_wsgi_server.__defaults__)
    monkeypatch.setattr(asyncio, "create_subprocess_exec", asyncio.create_subprocess_exec)
    if not psutil.LINUX:
        pytest.skip("Ray brings HAProxy on Linux only")
    private_api.confine_haproxy()
    with start_metrics_wsgi_server(0, None) as server:
        server.shutdown()
    assert server.server_address[0] == "127.0.0.1"


def test_a_trainer_takes_ctrl_c_through_the_method_that_we_replace():
    from ray.train.torch import TorchTrainer

    trainer = TorchTrainer(lambda: None)
    assert list(inspect.signature(trainer._register_sigint_handler).parameters) == ["controller"]
    assert "self._register_sigint_handler(controller)" in inspect.getsource(TorchTrainer._initialize_and_run_controller)
    private_api.leave_ctrl_c_alone(trainer)
    assert trainer._register_sigint_handler(None) is None and "_register_sigint_handler" in vars(trainer)
