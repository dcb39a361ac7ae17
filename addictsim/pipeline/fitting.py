"""addictsim train."""

import secrets
import shutil
from pathlib import Path
from typing import Any

import torch

from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import InputError, Progress
from addictsim.logs.sessions import Split
from addictsim.pipeline.options import GPU_RECIPE, General, Options, Simulators
from addictsim.pipeline.runs import FAST_WEIGHTS, Run
from addictsim.pipeline.stages import Work, plain, working
from addictsim.report.simulators import UNTRAINED
from addictsim.simulators.basis import fit_basis
from addictsim.simulators.config import FastConfig
from addictsim.simulators.fast import fit_fast
from addictsim.simulators.llm.config import LlmConfig
from addictsim.training.config import Resources, TrainConfig
from addictsim.training.history import TrainingLog
from addictsim.training.rewards import Reward

MIN_TRAINING_VIEWS = 50


def train(run: str | Path | Run, reward: "str | Reward | None" = None, **settings: Any) -> Run:
    """Train the fast simulator and, unless simulator="fast", the LLM. `reward` may be a function of your own."""
    run, custom = Run(run), reward if callable(reward) else None
    options = Options("train", settings | {"reward": None if custom else reward}, run.general)
    with working(run.location, options) as work:
        llm = options.get(Simulators).simulator == "llm"
        # Every LLM is built on the fast simulator, so training one more must not refit that under the others.
        if not llm or not work.folder.finished("fast") or any(name.startswith("fast_") for name in options.given):
            fast_stages(work, options)
        if llm:
            llm_stages(work, options, custom)
    return run


def fast_stages(work: Work, options: Options) -> None:
    run, config, seed = work.run, options.get(FastConfig), options.get(General).seed
    utility = UtilityConfig(**run.stage("audit").settings["utility"])

    def write_basis(out: Path, _progress: Progress) -> None:
        views, profiles = run.sample, run.sample_profiles
        if (count := (views["split"] == Split.TRAIN).sum()) < MIN_TRAINING_VIEWS:
            raise InputError(f"The log has {count} training views, and a simulator needs {MIN_TRAINING_VIEWS} or more.")
        fit_basis(views, profiles, views["own_score"][0], utility, run.general["seed"]).save(out / "basis")

    def write_fast(out: Path, progress: Progress) -> None:
        basis = run.basis()
        (out / FAST_WEIGHTS).parent.mkdir()
        fit_fast(basis.logged(run.sample), len(basis.bins), config, seed, progress).save(out / FAST_WEIGHTS)

    shared = {"utility": utility, "seed": run.general["seed"]}
    work.stage("basis", "Fit habits and ranking", write_basis, shared, run.sample_files)
    work.stage("fast", "Train the fast simulator", write_fast, {"fast": config, "seed": seed}, run.files("basis"))


def llm_stages(work: Work, options: Options, reward: Reward | None = None) -> None:
    """Train one LLM. Unless it has a name of its own, its untrained form is kept beside it for comparison."""
    config, resources = llm_settings(options)
    label, seed = options.get(Simulators).name, options.get(General).seed
    name = f"llm-{label}" if label else config.name
    llm_stage(work, name, config, resources, seed, reward)
    if not label and name != UNTRAINED:
        llm_stage(work, UNTRAINED, config.model_copy(update={"strategy": "base"}), resources, seed)


def llm_settings(options: Options) -> tuple[TrainConfig, Resources]:
    from addictsim.simulators.llm.network import best_dtype

    large_gpu = torch.cuda.is_available() and torch.cuda.get_device_properties(0).total_memory >= 31 << 30
    recipe: dict[str, Any] = {}
    if (chosen := options.get(Simulators).recipe) == "gpu" or (chosen == "auto" and large_gpu):
        recipe = GPU_RECIPE
    elif best_dtype(torch.device("cpu")) == torch.float32 and "warm_start_steps" not in options.given:
        recipe = {"steps": TrainConfig().steps // 2}
    return options.get(TrainConfig, recipe), options.get(Resources, recipe)


def llm_stage(
    work: Work, name: str, config: TrainConfig, resources: Resources, seed: int, reward: Reward | None = None
) -> None:
    run = work.run
    if Path(config.model).expanduser().is_dir():
        config = config.model_copy(update={"model": str(Path(config.model).expanduser().resolve())})
    simulator = LlmConfig(**config.model_dump(include=set(LlmConfig.model_fields)))
    settings = plain({"training": config, "seed": seed} if config.phases else {"simulator": simulator})
    if reward:
        # What a function computes cannot be read off it, so a run with one is never taken for done.
        settings["own_reward"] = f"{getattr(reward, '__name__', 'callable')} {secrets.token_hex(4)}"
    needs = run.files("fast")

    def write(out: Path, progress: Progress) -> None:
        from addictsim.simulators.llm.backends import load_tokenizer

        folder, tokenizer = out / "simulators" / name, load_tokenizer(config)
        folder.mkdir(parents=True)
        (folder / "simulator.json").write_text(simulator.model_dump_json(indent=1), encoding="utf-8")
        if not config.phases:
            log = TrainingLog(model=config.model, strategy="base")
            (folder / "training.json").write_text(log.model_dump_json(indent=1), encoding="utf-8")
            return
        scratch = work.folder.scratch(name, settings, needs)
        _train(work, tokenizer, config, resources, seed, reward, scratch, progress)
        shutil.copy(scratch / "training.json", folder)
        for part in ("adapter", "tensorboard"):
            shutil.copytree(scratch / part, folder / part)

    work.stage(name, f"{'Train' if config.phases else 'Set up'} {name}", write, settings, needs, costly=True)


def _train(
    work: Work,
    tokenizer: Any,
    config: TrainConfig,
    resources: Resources,
    seed: int,
    reward: Reward | None,
    scratch: Path,
    progress: Progress,
) -> None:
    from addictsim.simulators.llm.backends import check_backend
    from addictsim.simulators.llm.prompts import Prompter
    from addictsim.training.lessons import plan
    from addictsim.training.loop import Trainer, run_lessons

    check_backend(resources.rollout_backend)
    run = work.run
    basis = run.basis()
    course, lessons = plan(
        config, basis, run.fast(), Prompter(tokenizer, basis, config), basis.logged(run.sample), seed
    )
    with work.ray(by_default=True) as on_ray:
        if on_ray:
            from addictsim.distributed.trainers import train_on_ray

            train_on_ray(course, lessons, resources, reward, scratch, progress)
        elif resources.workers > 1 or resources.rollout_backend != "inline":
            raise InputError("Several workers and rollout actors need Ray: leave out --engine local.")
        elif resources.gpu and not torch.cuda.is_available():
            raise InputError("This machine has no GPU that torch can use: give --recipe cpu.")
        else:
            run_lessons(Trainer(course, resources, reward), lessons, scratch, progress=progress)
