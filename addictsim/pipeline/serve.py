"""addictsim serve."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from addictsim.distributed import serving
from addictsim.distributed.serving import ray_for_serving
from addictsim.pipeline.hosting import ServedRun
from addictsim.pipeline.options import Options, with_settings
from addictsim.pipeline.results import Run
from addictsim.pipeline.stages import Display
from addictsim.service import ServeConfig


@with_settings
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
        # Polars has the system resume a wait on a lock after Ctrl-C, so that would never end. A sleep is not resumed.
        while True:
            time.sleep(3600)
