"""addictsim serve, and the same service for a Ray Serve config."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from addictsim.basics import InputError
from addictsim.distributed import serving
from addictsim.distributed.serving import ray_for_serving
from addictsim.pipeline.display import Display
from addictsim.pipeline.options import Options
from addictsim.pipeline.runs import Run
from addictsim.pipeline.served import ServedRun
from addictsim.service.config import ServeConfig


def serve(run: str | Path | Run, port: int = 8000, **settings: Any) -> None:
    """Answer what-if requests over HTTP until interrupted."""
    options = Options("serve", settings)
    served, config = ServedRun.checked(Run(run), options), options.get(ServeConfig)
    serving.check_address(config.host, port)
    if served.llm:
        from addictsim.simulators.llm.backends import check_backend, load_tokenizer

        # Found here, a mistake is one line. Found in a replica, it would be retried and then a traceback.
        check_backend(served.backend)
        load_tokenizer(Run(run).llm_config(served.llm))
    with suppress(KeyboardInterrupt), ray_for_serving(config.host):
        serving.deploy(served, config, port)
        host = f"[{config.host}]" if ":" in config.host else config.host
        Display(quiet=False).say(f"Serving {served.location} at http://{host}:{port}. Press Ctrl-C to stop.")
        threading.Event().wait()


def application(args: dict[str, Any]) -> Any:
    """The builder that a Ray Serve config names. `args` holds `run` and any settings of `serve`."""
    settings = dict(args)
    if "run" not in settings:
        raise InputError("The application's args lack `run`: give a run's path or s3:// address.")
    if settings.keys() & {"host", "port"}:
        raise InputError("Serve itself chooses the address: move host and port from args to http_options.")
    run, options = Run(settings.pop("run")), Options("serve", settings)
    return serving.bind(ServedRun.checked(run, options), options.get(ServeConfig))
