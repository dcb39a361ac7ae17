"""Our GRPO beside TRL's GRPOTrainer, in one run, on a generated log without titles.

python -m benchmarks.against_trl [--seconds N]

Both train SmolLM2-135M with the same LoRA, precision and learning rate, G = 8, and the energy reward. TRL gets
one-token answers, limited to the answer letters, no reference pass (β = 0), no activation checkpoints, and the
quickest of several batch sizes.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
import transformers
import trl

import addictsim
from addictsim.basics import Array
from addictsim.evaluation.scoring import crps
from addictsim.logs.sessions import Split
from addictsim.simulators.baselines import LEVELS
from addictsim.simulators.interface import Simulator
from addictsim.simulators.llm.backends import TransformersBackend, default_device, load_model, load_tokenizer
from addictsim.simulators.llm.network import Network, with_lora
from addictsim.simulators.llm.prompts import Prompter
from addictsim.simulators.llm.simulator import LlmSimulator
from addictsim.training import rewards
from addictsim.training.batches import plan_training
from addictsim.training.config import Resources, TrainConfig, TrainingLog
from addictsim.training.loop import Trainer, run_training

LOGGED_ONLY = {"rollouts_per_step": 0, "validation_views": 1}
PER_VIEW = {"prompt": "per-view", **LOGGED_ONLY}


class Contest:
    def __init__(self, folder: Path) -> None:
        run = addictsim.audit(addictsim.generate(seed=11).log, folder / "run", quiet=True)
        started = time.perf_counter()
        addictsim.train(run, simulator="fast", quiet=True)
        self.fast_seconds = time.perf_counter() - started
        self.folder, self.basis, self.fast = folder, run.basis(), run.fast()
        self.logged = self.basis.logged(run.views)
        self.test = self.logged[self.logged.session_rows(Split.TEST, 500, np.random.default_rng(0), 64)]

    def crps(self, simulator: Simulator) -> float:
        context = self.test.context
        _, quantiles = self.basis.bins.invert(
            simulator.replay(context).watch_nk, LEVELS, context.showing.duration_seconds
        )
        return crps(quantiles, self.test.consumption).mean()

    def planned(self, config: TrainConfig) -> tuple[Any, Any, Prompter]:
        prompter = Prompter(load_tokenizer(config), self.basis, config)
        return *plan_training(config, self.basis, self.fast, prompter, self.logged, seed=0), prompter

    def ours(self, **settings: Any) -> tuple[float, float, Simulator]:
        """Views a second after the first step, the seconds of all training, and the result."""
        setup, batches, _ = self.planned(TrainConfig(**settings))
        trainer, folder = (
            Trainer(setup, Resources(gpu=torch.cuda.is_available())),
            Path(tempfile.mkdtemp(dir=self.folder)),
        )
        started = time.perf_counter()
        run_training(trainer, batches, folder)
        seconds = time.perf_counter() - started
        steps = TrainingLog.model_validate_json((folder / "training.json").read_bytes()).steps[1:]
        return sum(step.views for step in steps) / sum(step.seconds for step in steps), seconds, trainer.simulator

    def theirs(self, prompts_per_step: int, steps: int) -> tuple[float, float, Simulator]:
        config = TrainConfig(**PER_VIEW, prior=False, leaving=False, steps=2, views_per_step=prompts_per_step * steps)
        setup, batches, prompter = self.planned(config)
        examples, tokenizer, size = next(batches).examples, load_tokenizer(config), config.group_size
        letters = prompter.answers[: len(self.basis.bins)]

        def energy(completion_ids: list[list[int]], view: list[int], **_: Any) -> Array:
            targets = examples.targets[view[::size]]
            chosen = np.array([letters.index(ids[0]) for ids in completion_ids]).reshape(-1, size)
            drawn, logged = (np.take_along_axis(targets.centres_nk, bins, 1) for bins in (chosen, targets.bin[:, None]))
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
        texts = [tokenizer.decode(sequence.tokens) for sequence in examples.sequences]
        prompts, clock = datasets.Dataset.from_dict({"prompt": texts, "view": range(len(texts))}), _Clock()
        trainer = trl.GRPOTrainer(model, energy, arguments, prompts, processing_class=tokenizer, callbacks=[clock])
        trainer.remove_callback(transformers.PrinterCallback)
        started = time.perf_counter()
        trainer.train()
        speed = prompts_per_step * (steps - 1) / (clock.times[-1] - clock.times[0])
        simulator = LlmSimulator(config, prompter, TransformersBackend(Network(model, prompter.answers)), self.fast)
        return speed, clock.times[-1] - started, simulator


class _Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(time.perf_counter())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="how long TRL trains")
    budget = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        contest = Contest(Path(folder))
        tried = {prompts: contest.theirs(prompts, steps=8 // prompts + 1)[0] for prompts in (1, 2, 4)}
        print("TRL, views/s by prompts a step:", {prompts: round(speed, 2) for prompts, speed in tried.items()})
        best = max(tried, key=tried.__getitem__)
        trl_speed, trl_seconds, trained = contest.theirs(best, steps=max(2, round(budget * tried[best] / best)))
        trl_speed = max(trl_speed, tried[best])
        print(f"TRL: {trl_speed:.2f} views/s; held-out CRPS {contest.crps(trained):.4f} after {trl_seconds:.0f} s")

        speeds = {
            "the same per-view prompts": contest.ours(**PER_VIEW, steps=6, views_per_step=24)[0],
            "transcripts on logged history": contest.ours(**LOGGED_ONLY, steps=12)[0],
            "the full default": contest.ours(steps=8, validation_views=1)[0],
        }
        for name, speed in speeds.items():
            print(f"Ours, {name}: {speed:.1f} views/s, {speed / trl_speed:.1f} times TRL")

        print(f"The fast simulator alone: CRPS {contest.crps(contest.fast):.4f} after {contest.fast_seconds:.0f} s")
        step_seconds = 1.15 * TrainConfig().views_per_step / speeds["the full default"]
        for prior in (True, False):
            spent, slower = (contest.fast_seconds, 1) if prior else (0, 1.7)
            steps = max(2, int(0.8 * (trl_seconds / 10 - spent) / (slower * step_seconds)))
            _, seconds, trained = contest.ours(steps=steps, prior=prior, validation_views=100)
            seconds += spent
            print(
                f"Ours {'with' if prior else 'without'} the fast simulator: CRPS "
                f"{contest.crps(trained):.4f} after {seconds:.0f} s, {seconds / trl_seconds:.1%} of TRL's time"
            )


if __name__ == "__main__":
    main()
