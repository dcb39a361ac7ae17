"""The HTTP service on Ray Serve."""

import logging
import socket
from collections.abc import Callable

from fastapi import FastAPI
from ray import serve
from ray.serve._private import replica

from addictsim.basics import InputError
from addictsim.distributed.cluster import on_loopback

HOST = "127.0.0.1"


class _Replica:
    """The FastAPI app holds all the state."""


def bind(build: Callable[[], FastAPI], gpu: bool) -> serve.Application:
    def app() -> FastAPI:
        if on_loopback():
            _keep_replica_on_loopback()
        return build()

    deployment = serve.deployment(
        serve.ingress(app)(_Replica),
        max_ongoing_requests=8,
        max_queued_requests=256,
        ray_actor_options={"num_cpus": 0.5, "num_gpus": int(gpu)},
    )
    return deployment.bind()


def deploy(build: Callable[[], FastAPI], port: int, gpu: bool) -> None:
    """Start serving the app that `build` makes, and return once it answers."""
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    quiet = serve.schema.LoggingConfig(log_level="ERROR", enable_access_log=False)
    serve.start(http_options={"host": HOST, "port": port}, logging_config=quiet)
    serve.run(bind(build, gpu), name="addictsim", logging_config=quiet)


def check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} is taken or not allowed: choose another with --port.") from error


def _keep_replica_on_loopback() -> None:
    """A replica opens a port of its own on every interface, and Ray has no setting for that."""
    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", HOST))
