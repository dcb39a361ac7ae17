"""The paper's claim on its own terms: base, SFT, PPO, GRPO and M2A with no prior, under both rewards, over seeds.

python -m benchmarks.strategies FOLDER --log LOG [--steps N]

The paper's order, from the highest error to the lowest, is base, SFT, GRPO, PPO, M2A. To fit one core, all models share
the frozen lower blocks' states, and GRPO and M2A share stage 1. Neither changes a result beyond rounding.
"""

import argparse
import shutil
import tempfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from addictsim.evaluation.scoring import errors_of, mean_gap
from addictsim.logs.sessions import Split
from addictsim.simulators.baselines import LEVELS
from addictsim.simulators.interface import Simulator
from addictsim.simulators.llm.backends import load_tokenizer
from addictsim.simulators.llm.prompts import Prompter
from addictsim.stats.intervals import ClusteredEstimate
from addictsim.training.batches import plan_training
from addictsim.training.config import Resources, TrainConfig
from addictsim.training.loop import Trainer, run_training
from benchmarks.llm import fast_run

ORDER = ("base", "sft", "grpo", "ppo", "m2a")
SHOWN = ("session_mae", "video_mae", "crps")


class Grid:
    def __init__(self, folder: Path, log: Path, settings: dict[str, Any]) -> None:
        run = fast_run(folder / f"{log.name}-1", log, 1)
        self.basis, self.fast, self.settings = run.basis(), run.fast(), settings
        self.logged = self.basis.logged(run.sample)
        self.rows = self.logged.session_rows(Split.TEST, 4000, np.random.default_rng(0), 4000)
        config = TrainConfig(**settings)
        self.prompter = Prompter(load_tokenizer(config), self.basis, config)
        self.kept: dict[tuple[int, ...], Any] = {}

    def errors(self, simulator: Simulator) -> dict[str, ClusteredEstimate]:
        context = self.logged.context[self.rows]
        quantiles = simulator.replay(context).invert(self.basis.bins, LEVELS, context.showing.duration_seconds)[1]
        return errors_of(self.logged, self.rows, quantiles).estimates()

    def train(self, strategy: str, reward: str, seed: int, folder: Path, steps: int | None = None) -> Trainer:
        """From the checkpoint in the folder, if there is one, up to this step."""
        config = TrainConfig(**self.settings, strategy=strategy, reward=reward)
        setup, planned = plan_training(config, self.basis, self.fast, self.prompter, self.logged, seed)
        trainer, batches = Trainer(setup, Resources()), list(planned)[:steps]
        trainer.frozen.kept = self.kept
        trainer.frozen.keep(self.prompter.sequences(self.logged.context[self.rows]))
        for examples in filter(None, [setup.validation, *(batch.examples for batch in batches)]):
            trainer.frozen.keep(examples.prompts.sequences)
        folder.mkdir(exist_ok=True)
        if batches:
            run_training(trainer, batches, folder)
        return trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    sizes = {"steps": options.steps, "checkpoint_steps": options.steps // 2, "lora_layers": 4, "rollout_views": 3}
    grid = Grid(options.folder, options.log, {"prior": False, "leaving": False, "group_size": 4, **sizes})
    found: dict[tuple[str, str], list[dict[str, ClusteredEstimate]]] = defaultdict(list)

    def record(strategy: str, rewards: list[str], simulator: Simulator) -> None:
        errors = grid.errors(simulator)
        print(strategy, *rewards, *(f"{errors[name].value:.4f}" for name in SHOWN), flush=True)
        for reward in rewards:
            found[reward, strategy].append(errors)

    both = ["energy", "utility"]
    record("fast", [], grid.fast)
    with tempfile.TemporaryDirectory() as name:
        record("base", both, grid.train("base", "energy", 0, Path(name)).simulator)
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as name:
            record("sft", both, grid.train("sft", "energy", seed, Path(name, "sft")).simulator)
            for reward in both:
                folders = {strategy: Path(name, f"{strategy}-{reward}") for strategy in ("ppo", "grpo", "m2a")}
                grid.train("grpo", reward, seed, folders["grpo"], options.steps - options.steps // 2)
                shutil.copytree(folders["grpo"], folders["m2a"])
                for strategy, folder in folders.items():
                    record(strategy, [reward], grid.train(strategy, reward, seed, folder).simulator)
    for reward in both:
        found[reward, "base"] *= len(options.seeds)
        print(f"\n{reward} reward, {len(grid.rows):,} test views:", *SHOWN)
        for strategy in ORDER:
            print(
                f"  {strategy:5}", *(f"{np.mean([own[n].value for own in found[reward, strategy]]):.4f}" for n in SHOWN)
            )
        for worse, better in [*pairwise(ORDER), ("grpo", "m2a")]:
            gaps = (mean_gap(*([own[n] for own in found[reward, key]] for key in (better, worse))) for n in SHOWN)
            print(f"  {better} less {worse}:", *(f"{gap:+z.4f}" for gap in gaps))


if __name__ == "__main__":
    main()
