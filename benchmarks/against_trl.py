"""Our training beside TRL's GRPOTrainer, in one run, on generated logs.

python -m benchmarks.against_trl [--prompts-per-step 1 2 4]

Both train SmolLM2-135M with the same LoRA, precision and learning rate, G = 8, and the energy reward. TRL gets the
paper's prompt for each view without titles, one-token answers limited to the answer letters, no reference pass (β = 0),
no activation checkpoints, and the quickest of the batch sizes.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import polars as pl
import torch
import transformers
import trl

import addictsim
from addictsim.basics import Array
from addictsim.simulators.llm.backends import default_device, load_model, load_tokenizer
from addictsim.simulators.llm.network import with_lora
from addictsim.simulators.llm.prompts import Prompter
from addictsim.training import rewards
from addictsim.training.batches import plan_training
from addictsim.training.config import Resources, TrainConfig, TrainingLog
from addictsim.training.loop import Trainer, run_training
from benchmarks.llm import fast_run
from benchmarks.titles import WORLD

SAME = {name: getattr(TrainConfig(), name) for name in ("lora_layers", "learning_rate")}
PER_VIEW = {"prompt": "per-view", "rollouts_per_step": 0, "validation_views": 1, **SAME}


class Contest:
    def __init__(self, folder: Path, log: pl.DataFrame) -> None:
        run = fast_run(folder, log, seed=0)
        self.folder, self.basis, self.fast = folder, run.basis(), run.fast()
        self.logged = self.basis.logged(run.views)

    def planned(self, config: TrainConfig) -> tuple[Any, Any, Prompter]:
        prompter = Prompter(load_tokenizer(config), self.basis, config)
        return *plan_training(config, self.basis, self.fast, prompter, self.logged, seed=0), prompter

    def ours(self, **settings: Any) -> tuple[float, float]:
        """Views a second in the steps, and in all of training with its planning, first reading and validation."""
        folder, started = Path(tempfile.mkdtemp(dir=self.folder)), time.perf_counter()
        setup, batches, _ = self.planned(TrainConfig(**settings))
        run_training(Trainer(setup, Resources(gpu=torch.cuda.is_available())), batches, folder)
        log = TrainingLog.model_validate_json((folder / "training.json").read_bytes())
        return log.views / log.seconds, log.views / (time.perf_counter() - started)

    def theirs(self, prompts_per_step: int, steps: int) -> float:
        """Views a second, after the first step."""
        config = TrainConfig(**PER_VIEW, prior=False, leaving=False, steps=2, views_per_step=prompts_per_step * steps)
        setup, batches, prompter = self.planned(config)
        examples, tokenizer, size = next(batches).examples, load_tokenizer(config), config.group_size
        letters = prompter.answers[: len(self.basis.bins)]

        def energy(completion_ids: list[list[int]], view: list[int], **_: Any) -> Array:
            targets = examples.targets[view[::size]]
            chosen = np.array([letters.index(ids[0]) for ids in completion_ids]).reshape(-1, size)
            drawn, logged = (
                np.take_along_axis(targets.given.centres_nk, bins, 1) for bins in (chosen, targets.bin[:, None])
            )
            stock, coefficients = targets.stock[:, None], setup.coefficients(targets.user, "pooled")
            answers = rewards.Answers(
                drawn[..., None], stock.repeat(size, 1)[..., None], logged, stock, coefficients, np.ones(1)
            )
            return rewards.sampled_energy(answers, setup.spread, centred=True).ravel()

        model = with_lora(load_model(config, default_device()), config.lora_rank, config.lora_layers, seed=0)
        arguments = trl.GRPOConfig(
            str(self.folder / "trl"), num_generations=size, per_device_train_batch_size=size * prompts_per_step,
            max_completion_length=1, generation_kwargs={"sequence_bias": [[[token], 100.0] for token in letters]},
            beta=0.0, epsilon=config.epsilon, scale_rewards="none", learning_rate=config.learning_rate, max_steps=steps,
            activation_checkpointing=False, bf16=model.dtype == torch.bfloat16, use_cpu=not torch.cuda.is_available(),
            save_strategy="no", logging_strategy="no", report_to="none", disable_tqdm=True,
        )  # fmt: skip
        texts = [tokenizer.decode(sequence.tokens) for sequence in examples.prompts.sequences]
        prompts, clock = datasets.Dataset.from_dict({"prompt": texts, "view": range(len(texts))}), _Clock()
        trainer = trl.GRPOTrainer(model, energy, arguments, prompts, processing_class=tokenizer, callbacks=[clock])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        return prompts_per_step * (steps - 1) / (clock.times[-1] - clock.times[0])


class _Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(time.perf_counter())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts-per-step", type=int, nargs="+", default=[1, 2, 4], help="TRL's batch sizes")
    sizes, log = parser.parse_args().prompts_per_step, addictsim.generate(**WORLD, titles="english", seed=11).log
    with tempfile.TemporaryDirectory() as folder:
        plain = Contest(Path(folder, "plain"), log.drop("title"))
        tried = {prompts: plain.theirs(prompts, steps=max(4 // prompts, 1) + 1) for prompts in sizes}
        print("TRL, views/s by prompts a step:", {prompts: round(speed, 3) for prompts, speed in tried.items()})
        distinct = log.with_columns(title=pl.col.title + " #" + pl.int_range(pl.len()).cast(pl.String))
        # A fifth of the steps and of the tokens keeps the default's proportions.
        fifth = {"steps": 8, "checkpoint_steps": 2, "read_tokens": TrainConfig().read_tokens // 5}
        cases = {
            "the same per-view prompts": lambda: plain.ours(**PER_VIEW, steps=2, views_per_step=12),
            "the default, sixteen titles": lambda: Contest(Path(folder, "titles"), log).ours(),
            "the default, no two titles alike": lambda: Contest(Path(folder, "distinct"), distinct).ours(**fifth),
        }
        for name, case in cases.items():
            in_steps, in_all = (f"{speed:.1f} views/s, {speed / max(tried.values()):.0f} times TRL" for speed in case())
            print(f"Ours, {name}: in the steps {in_steps}; with all else {in_all}", flush=True)


if __name__ == "__main__":
    main()
