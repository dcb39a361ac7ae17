"""addictsim generate and addictsim download."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.logs.downloads import fetch_dataset
from addictsim.logs.synthetic import generate_log
from addictsim.logs.world import World
from addictsim.pipeline.display import Display
from addictsim.pipeline.options import Options
from addictsim.pipeline.tables import write_table
from addictsim.store.files import local_path, replacing_own, require_own


@dataclass(frozen=True, repr=False)
class Generated:
    log: pl.DataFrame
    truth: World
    path: Path | None

    def __repr__(self) -> str:
        where = f" in {self.path}, with its truth beside it" if self.path else ""
        size = f"{len(self.log):,} views by {self.truth.users:,} users"
        return f"A synthetic log of {size}{where}. The planted carry-over is {self.truth.carryover:+g}."


def generate(out: str | Path | None = None, **settings: Any) -> Generated:
    """Make a synthetic log with known truth, which goes in NAME.truth.json beside it."""
    world = Options("generate", settings).get(World)
    path = None if out is None else local_path(out)
    log = generate_log(world)
    if path:
        truth = path.with_name(Path(path.name.removesuffix(".gz")).stem + ".truth.json")
        with replacing_own(truth, "truth") as new_truth, replacing_own(path, "synthetic log") as new_log:
            new_truth.write_text(world.model_dump_json(indent=1), encoding="utf-8")
            # The log is replaced first, and must not be if its truth cannot.
            require_own(truth, "truth", new_truth)
            write_table(log, new_log)
    return Generated(log, world, path)


def download(name: str, out: str | Path = "data", url: str | None = None, quiet: bool = False) -> Path:
    """Fetch an openly licensed data set into a folder of its name below `out`, ready to audit."""
    with Display(quiet).task(f"Download {name}") as progress:
        return fetch_dataset(name, local_path(out), url, progress)
