"""The HTTP service as a Ray Serve application."""

import logging
import socket

from ray import serve
from ray.serve.config import AutoscalingConfig, BackpressureConfig
from ray.serve.context import _get_global_client

from addictsim.basics import InputError
from addictsim.distributed.cluster import node_resources
from addictsim.distributed.replicas import Api, Llm, Served
from addictsim.service.config import ServeConfig
from addictsim.service.guard import token_digest

_SPARE_SLOTS = 64
"""Places in a replica beyond a full batch, where the next batch gathers and slower requests wait."""
_TUNING = {
    # The app simulates in other threads, so it can share Serve's event loop and save thread switches.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    # So that glibc keeps freed arrays for the next step of a simulation.
    "MALLOC_TOP_PAD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}
_QUIET = serve.schema.LoggingConfig(log_level="ERROR", enable_access_log=False)


def bind(served: Served, config: ServeConfig) -> serve.Application:
    """For the Serve instance that is running. Its address cannot change, so it is checked here, once."""
    client = _get_global_client(raise_if_no_controller_running=False)
    if client is None:
        raise InputError("Ray Serve is not running: use `serve deploy`, or call `serve.start` first.")
    digest = token_digest(client.http_config.host or "127.0.0.1")
    gpus = float(any(node.get("GPU") for node in node_resources())) if config.llm_gpus is None else config.llm_gpus
    config, llm = config.model_copy(update={"llm_gpus": gpus}), None
    if served.llm:
        llm = serve.deployment(
            Llm,
            ray_actor_options={"num_cpus": config.replica_cpus, "num_gpus": gpus},
            autoscaling_config=AutoscalingConfig(max_replicas=config.llm_replicas, target_ongoing_requests=2),
            max_ongoing_requests=1,
            max_queued_requests=16,
            # A new replica that waited for the old one's GPU would wait for ever.
            max_surge_percent=0 if gpus else 100,
            graceful_shutdown_timeout_s=600,
            logging_config=_QUIET,
        ).bind(served)
    scaling = AutoscalingConfig(
        min_replicas=config.min_replicas,
        max_replicas=config.max_replicas,
        target_ongoing_requests=8,
        upscale_delay_s=10,
    )
    return serve.deployment(
        serve.ingress()(Api),
        ray_actor_options={"num_cpus": config.replica_cpus, "runtime_env": {"env_vars": _TUNING}},
        autoscaling_config=scaling,
        max_ongoing_requests=config.batch_requests + _SPARE_SLOTS,
        max_queued_requests=config.queued_requests,
        backpressure_config=BackpressureConfig(status_code=429, retry_after_s=1),
        max_surge_percent=100,  # in a rollout, old replicas answer until new ones are ready
        graceful_shutdown_timeout_s=600,
        logging_config=_QUIET,
    ).bind(served, config, digest, llm)


def deploy(served: Served, config: ServeConfig, port: int) -> None:
    """Start serving, and return once the service answers."""
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    serve.start(http_options={"host": config.host, "port": port}, logging_config=_QUIET)
    serve.run(bind(served, config), name="addictsim", logging_config=_QUIET)


def check_address(host: str, port: int) -> None:
    token_digest(host)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(f"Port {port} of {host} is taken or not allowed: choose another --port or --host.") from error
