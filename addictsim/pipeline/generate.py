"""addictsim generate."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.basics import InputError
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.exports import ExportsConfig, write_study
from addictsim.logs.synthetic.world import World
from addictsim.pipeline.export import write_table
from addictsim.pipeline.options import Options, with_settings
from addictsim.store.files import local_path, replacing, replacing_own, require_own


@dataclass(frozen=True, repr=False)
class Generated:
    """A synthetic log, the world that it came from, and its file if it has one."""

    log: pl.DataFrame
    truth: World
    path: Path | None
    participants: pl.DataFrame | None = None
    """Where personal exports were made from the log: each one's `user_id`, and true `views` and `minutes_per_day`."""

    def __repr__(self) -> str:
        if self.participants is not None:
            return (
                f"Synthetic exports of {len(self.participants):,} people in {self.path}, with survey.csv and the truth."
            )
        where = f" in {self.path}, with its truth beside it" if self.path else ""
        size = f"{len(self.log):,} views by {self.truth.users:,} users"
        return f"A synthetic log of {size}{where}. The planted carry-over is {self.truth.carryover:+g}."


@with_settings
def generate(out: str | Path | None = None, **settings: Any) -> Generated:
    """Make a synthetic log with known truth, which goes in NAME.truth.json beside it."""
    options = Options("generate", settings)
    world, path = options.get(World), None if out is None else local_path(out)
    if options.get(ExportsConfig).exports:
        return _exports(world, options.get(ExportsConfig), path)
    log = generate_log(world)
    if path:
        truth = path.with_name(Path(path.name.removesuffix(".gz")).stem + ".truth.json")
        with replacing_own(path, "synthetic log") as new_log:
            write_table(log, new_log)
            # The truth is replaced first, and must not be if its log cannot.
            require_own(path, "synthetic log", new_log)
            with replacing_own(truth, "truth") as new_truth:
                new_truth.write_text(world.model_dump_json(indent=1), encoding="utf-8")
    return Generated(log, world, path)


def _exports(world: World, config: ExportsConfig, folder: Path | None) -> Generated:
    if folder is None or (folder.exists() and not (folder.is_dir() and not any(folder.iterdir()))):
        raise InputError("Exports are written to a new or empty folder: name one with --out.")
    log = generate_log(world)
    with replacing(folder.absolute()) as partial:
        partial.mkdir()
        participants = write_study(log, partial, config, world.seed)
    return Generated(log, world, folder, participants)
