"""addictsim serve."""

import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from fastapi import FastAPI

from addictsim.distributed import serving
from addictsim.distributed.cluster import connected
from addictsim.pipeline.display import Display
from addictsim.pipeline.options import Inference, Options
from addictsim.pipeline.runs import Run
from addictsim.service.answers import Answerer
from addictsim.service.app import build_app
from addictsim.simulators.llm.config import Backend


def serve(run: str | Path | Run, port: int = 8000, **settings: Any) -> None:
    """Answer what-if requests over HTTP, on loopback, until interrupted."""
    run, backend = Run(run), Options("serve", settings).get(Inference).backend
    run.stage("fast")
    if name := run.main_llm:
        from addictsim.simulators.llm.backends import check_backend, load_tokenizer

        # Found here, a mistake is one line. Found in a replica, it would be retried and then a traceback.
        check_backend(backend)
        load_tokenizer(run.llm_config(name))
    serving.check_port(port)
    with suppress(KeyboardInterrupt), connected(None):
        serving.deploy(partial(_load, run.path, backend, torch.get_num_threads()), port, torch.cuda.is_available())
        Display(quiet=False).say(f"Serving {run.path} at http://{serving.HOST}:{port}. Press Ctrl-C to stop.")
        threading.Event().wait()


def application(args: dict[str, Any]) -> Any:
    """The builder that a Ray Serve config names. `args` holds `run` and any settings of `serve`."""
    settings = dict(args)
    run, options = Run(settings.pop("run")), Options("serve", settings)
    run.stage("fast")
    return serving.bind(partial(_load, run.location, options.get(Inference).backend, 1), False)


def _load(path: str | Path, backend: Backend, threads: int) -> FastAPI:
    torch.set_num_threads(threads)
    run = Run(path)
    basis = run.basis()
    return build_app(Answerer(basis, run.simulators(basis, backend), run.audit.source.synthetic))
