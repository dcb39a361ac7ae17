"""addictsim download."""

from pathlib import Path

from addictsim.arguments import checked
from addictsim.logs.sources.downloads import fetch_dataset
from addictsim.pipeline.stages import Display
from addictsim.store.files import local_path


@checked
def download(name: str, out: str | Path = "data", url: str | None = None, quiet: bool = False) -> Path:
    """Fetch an openly licensed data set into a folder of its name below `out`, ready to audit."""
    with Display(quiet).task(f"Download {name}") as progress:
        return fetch_dataset(name, local_path(out), url, progress)
