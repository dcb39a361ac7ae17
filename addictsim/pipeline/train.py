"""addictsim train."""

import secrets
import shutil
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import InputError, Progress
from addictsim.logs.sessions import Split
from addictsim.pipeline.audit import audit_stored_views
from addictsim.pipeline.baseline import baseline_from_log
from addictsim.pipeline.days import try_days_stage
from addictsim.pipeline.options import GPU_RECIPE, General, Options, Simulators, plain, stored_config, with_settings
from addictsim.pipeline.results import FAST_WEIGHTS, Run
from addictsim.pipeline.stages import Work, working
from addictsim.report.tables import UNTRAINED
from addictsim.simulators.config import TEXT_MODEL, FastConfig, TextReading
from addictsim.simulators.fast import fit_fast
from addictsim.simulators.features import fit_basis
from addictsim.simulators.features.encoder import open_encoder
from addictsim.simulators.features.text import has_text
from addictsim.simulators.features.text_choice import read_text
from addictsim.simulators.llm.config import LlmConfig
from addictsim.training.config import Resources, TrainConfig, TrainingLog
from addictsim.training.rewards import Reward

MIN_TRAINING_VIEWS = 50


@with_settings
def train(run: str | Path | Run, reward: str | Reward | None = None, **settings: Any) -> Run:
    """Train the simulator over days, the fast simulator and, unless simulator="fast", the LLM.

    `reward` may be a function of your own.
    """
    run, custom = Run(run), reward if callable(reward) else None
    options = Options("train", settings | {"reward": None if custom else reward}, run.general)
    with working(run.location, options) as work:
        audit_stored_views(work, options)
        try_days_stage(work)
        if not run.audit.source.has_videos:
            return run
        llm = options.get(Simulators).simulator == "llm"
        # Every LLM is built on the fast simulator, so training one more must not refit that under the others.
        if not llm or "fast" not in work.folder.stages() or any(name.startswith("fast_") for name in options.given):
            fast_stages(work, options.get(FastConfig), options.get(General).seed)
        elif not work.folder.finished("fast") or "fast" in work.folder.outdated():
            refit(work)
        if llm:
            llm_stages(work, options, custom)
    return run


def refit(work: Work) -> None:
    """Train the fast simulator again, with the settings that it had."""
    stored = work.folder.stages()["fast"].settings
    fast_stages(work, stored_config(FastConfig, stored["fast"]), stored["seed"])


def _text_settings(work: Work, config: FastConfig, shared: dict[str, Any]) -> dict[str, Any]:
    """What the stage of the basis records of text: nothing for a log without any. Loads the model if it is needed."""
    run = work.run
    if config.text_model == "none" or not has_text(pl.scan_parquet(run.path / run.sample_files[0], glob=False)):
        return {}
    model = _anchored_model(config.text_model)
    settings = {"fast_text_model": model, "fast_text_limit": config.text_limit}
    if not work.is_done("basis", shared | settings, run.sample_files):
        try:
            open_encoder(model)
        except InputError:
            if model != TEXT_MODEL:  # the user asked for this one
                raise
            work.display.say(TextReading().sentence())
            return settings | {"text_unread": True}
    return settings


def fast_stages(work: Work, config: FastConfig, seed: int) -> None:
    """Fit the features that simulators share, and then the fast simulator."""
    baseline_from_log(work)
    run = work.run
    utility = stored_config(UtilityConfig, run.stage("audit").settings["utility"])

    def write_basis(out: Path, progress: Progress) -> None:
        views, profiles = run.sample, run.sample_profiles
        if (count := (views["split"] == Split.TRAIN).sum()) < MIN_TRAINING_VIEWS:
            raise InputError(f"The log has {count} training views, and a simulator needs {MIN_TRAINING_VIEWS} or more.")
        own_scores, sampled_feed = views["own_score"][0], run.audit.source.sampled_feed
        basis = fit_basis(views, profiles, own_scores, utility, run.general["seed"], sampled_feed)
        if text and "text_unread" not in text:
            basis = read_text(basis, views, open_encoder(text["fast_text_model"]), config.text_limit, progress)
        basis.save(out / "basis")
        if basis.text:
            work.display.say(basis.text.reading.sentence())

    def write_fast(out: Path, progress: Progress) -> None:
        (out / FAST_WEIGHTS).parent.mkdir()
        fit_fast(run.basis(), run.sample, config, seed, progress).save(out / FAST_WEIGHTS)

    shared = {"utility": utility, "seed": run.general["seed"]}
    text = _text_settings(work, config, shared)
    work.stage("basis", "Fit habits and ranking", write_basis, shared | text, run.sample_files)
    open_encoder.cache_clear()  # an LLM may need the memory
    work.stage("fast", "Train the fast simulator", write_fast, {"fast": config, "seed": seed}, run.files("basis"))


def llm_stages(work: Work, options: Options, reward: Reward | None = None) -> None:
    """Train one LLM. Unless it has a name of its own, its untrained form is kept beside it for comparison."""
    (_, resources), seed, planned = llm_settings(options), options.get(General).seed, planned_llms(options)
    for name, config in planned.items():
        work.check(name, _recorded(config, seed, reward), work.run.files("fast"))
    for name, config in planned.items():
        llm_stage(work, name, config, resources, seed, reward if config.phases else None)


def planned_llms(options: Options) -> dict[str, TrainConfig]:
    """What `llm_stages` makes, by name."""
    config, label = llm_settings(options)[0], options.get(Simulators).name
    if label:
        return {f"llm-{label}": config}
    return {config.name: config} | {UNTRAINED: config.model_copy(update={"strategy": "base"})}


def llm_settings(options: Options) -> tuple[TrainConfig, Resources]:
    """Training settings, with the recipe that suits this machine."""
    import torch

    from addictsim.simulators.llm.network import best_dtype

    large_gpu = torch.cuda.is_available() and torch.cuda.get_device_properties(0).total_memory >= 31 << 30
    recipe: dict[str, Any] = {}
    if (chosen := options.get(Simulators).recipe) == "gpu" or (chosen == "auto" and large_gpu):
        recipe = GPU_RECIPE
    elif best_dtype(torch.device("cpu")) == torch.float32 and "warm_start_steps" not in options.given:
        recipe = {} if options.get(TrainConfig).prompt == "words" else {"steps": TrainConfig.FOR_LETTERS["steps"] // 2}
    return options.get(TrainConfig, recipe), options.get(Resources, recipe)


def llm_stage(
    work: Work, name: str, config: TrainConfig, resources: Resources, seed: int, reward: Reward | None = None
) -> None:
    """Train one LLM, or set up an untrained one."""
    config, settings, needs = _anchored(config), _recorded(config, seed, reward), work.run.files("fast")
    simulator = stored_config(LlmConfig, config.model_dump())

    def write(out: Path, progress: Progress) -> None:
        from addictsim.simulators.llm.backends import load_tokenizer

        folder, tokenizer = out / "simulators" / name, load_tokenizer(config)
        folder.mkdir(parents=True)
        (folder / "simulator.json").write_text(simulator.model_dump_json(indent=1), encoding="utf-8")
        if not config.phases:
            log = TrainingLog(model=config.model, strategy="base")
            (folder / "training.json").write_text(log.model_dump_json(indent=1), encoding="utf-8")
            return
        scratch = work.folder.scratch(name, plain(settings), needs)
        _train(work, tokenizer, config, resources, seed, reward, scratch, progress)
        shutil.copy(scratch / "training.json", folder)
        for part in ("adapter", "tensorboard"):
            shutil.copytree(scratch / part, folder / part)

    work.stage(name, f"{'Train' if config.phases else 'Set up'} {name}", write, settings, needs, costly=True)


def _anchored(config: TrainConfig) -> TrainConfig:
    return config.model_copy(update={"model": _anchored_model(config.model)})


def _anchored_model(model: str) -> str:
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model


def _recorded(config: TrainConfig, seed: int, reward: Reward | None) -> dict[str, Any]:
    """The settings of an LLM's stage."""
    config = _anchored(config)
    if not config.phases:
        return {"simulator": stored_config(LlmConfig, config.model_dump())}
    if reward:
        # What a function computes cannot be read off it, so a run with one is never taken for done.
        own = f"{getattr(reward, '__name__', 'callable')} {secrets.token_hex(4)}"
        return {"training": config, "seed": seed, "own_reward": own}
    return {"training": config, "seed": seed}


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
    from addictsim.simulators.llm.simulator import Prompter
    from addictsim.training.batches import plan_training
    from addictsim.training.loop import Trainer, run_training

    check_backend(resources.rollout_backend)
    run = work.run
    basis = run.basis()
    setup, batches = plan_training(
        config, basis, run.fast(), Prompter(tokenizer, basis, config), basis.logged(run.sample), seed
    )
    with work.ray(by_default=True) as on_ray:
        if on_ray:
            from addictsim.distributed.trainers import train_on_ray

            train_on_ray(setup, batches, resources, reward, scratch, progress)
        elif resources.workers > 1 or resources.rollout_backend != "inline":
            raise InputError("Several workers and rollout actors need Ray: leave out --engine local.")
        else:
            run_training(Trainer(setup, resources, reward), batches, scratch, progress=progress)
