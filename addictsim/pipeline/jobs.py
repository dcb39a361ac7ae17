"""addictsim job: one verb as a Ray job, checked before it starts, with the LLM's share of it on a GPU."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Self

import polars as pl

import addictsim
from addictsim.basics import InputError, Settings
from addictsim.pipeline.options import Options, keywords
from addictsim.pipeline.recipes import Recipe, load_recipe

ARGUMENTS = {
    "run": ("log", "out"),
    "audit": ("log", "out"),
    "train": ("run",),
    "evaluate": ("run",),
    "whatif": ("run", "feeds", "export_feeds"),
    "reproduce": ("log", "out"),
}
"""The verbs that can be jobs, and the paths that each takes, in order."""
_SIDE_TABLES = ("users", "videos")
_CREDENTIALS = re.compile(r"(?i)://[^/@]*:[^@]*@|://.*[?&][^=&]*(key|secret|sig|token|password)[^=&]*=")


class Job(Settings):
    verb: str
    paths: dict[str, str]
    given: dict[str, Any]
    recipe: Recipe
    dry_run: bool

    @classmethod
    def of(
        cls,
        verb: str,
        arguments: tuple[Any, ...],
        settings: dict[str, Any],
        recipe: str | Path,
        dry_run: bool,
        anchor: Callable[[str], str],
    ) -> Self:
        """Find every mistake that needs no cluster to find. `anchor` is applied to each local path."""
        if verb not in ARGUMENTS:
            raise InputError(f"{verb} cannot be a job: give one of {', '.join(ARGUMENTS)}.")
        names = ARGUMENTS[verb]
        paths = dict(zip(names, arguments, strict=False)) | {name: settings[name] for name in names if name in settings}
        paths = {name: path for name, path in paths.items() if path is not None}
        if len(arguments) > len(names) or not {"log", "out", "run"} & set(names) <= paths.keys():
            raise InputError(f"A {verb} job takes these paths: {', '.join(names)}.")
        if any(callable(value) for value in settings.values()):
            raise InputError("A job cannot take a Python function: call the verb yourself, with address=.")
        chosen = load_recipe(recipe)
        if unknown := chosen.settings.keys() - keywords("run").keys() - keywords("reproduce").keys():
            raise InputError(f"The recipe {recipe}: there is no setting called {min(unknown)}.")
        typed = {name: value for name, value in settings.items() if name not in names}
        inherited = load_recipe(chosen.base).options | chosen.options
        given = {name: inherited[name] for name in _SIDE_TABLES if name in inherited}
        given |= Options(verb, typed, inherited).given
        given |= {name: _path(name, given[name], anchor) for name in _SIDE_TABLES if name in given}
        paths = {name: _path(name, path, anchor) for name, path in paths.items()}
        job = cls(verb=verb, paths=paths, given=given, recipe=chosen, dry_run=dry_run)
        if (asked := inherited | given).get("address") or asked.get("engine") == "local":
            raise InputError("A job runs on the cluster that it is sent to: leave out --engine local and --address.")
        job.options()
        return job

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords for the verb. What comes from the base recipe stays below the method's preset."""
        recipe, base = self.recipe, load_recipe(self.recipe.base).options
        own = {name: value for name, value in recipe.options.items() if name not in base or base[name] != value}
        values = own | self.given | {"recipe": recipe.base}
        if recipe.models:
            model = values.get("model") or base.get("model") or keywords("train")["model"].default
            values |= {"model": recipe.find(model), "backbones": [*map(recipe.find, values.get("backbones", ()))]}
        if self.gpu and recipe.base == "cpu":
            # Left open, the budget would follow the CPU of whichever node asks.
            values.setdefault("steps", keywords("train")["steps"].default)
        return {name: value for name, value in values.items() if name in keywords(self.verb)}

    def options(self) -> Options:
        return Options(self.verb, self.settings)

    @property
    def folder(self) -> str:
        return self.paths.get("out") or self.paths["run"]

    @property
    def inputs(self) -> list[str]:
        named = self.paths | self.settings
        return [named[name] for name in ("log", "feeds", *_SIDE_TABLES) if name in named]

    @property
    def gpu(self) -> bool:
        return bool((self.recipe.options | self.given)["gpu"])


def _path(name: str, path: Any, anchor: Callable[[str], str]) -> str:
    path = getattr(path, "location", path)
    if not isinstance(path, str | PurePath):
        raise InputError(f"A job's {name} must be a path: write the table where every node can read it.")
    if _CREDENTIALS.search(text := str(path)):
        raise InputError(f"The address of {name} holds credentials, which Ray would log: give them to the nodes.")
    return text if re.match(r"\w\w+:/", text) else anchor(text)


def absolute_only(path: str) -> str:
    """Ray starts a job in a temporary folder, and deletes what is written there."""
    if not Path(path).is_absolute():
        raise InputError(f"A job starts in a temporary folder, so {path} must be an absolute path or an s3:// address.")
    return path


def carry_out(job: Job) -> str:
    """Run as the job's driver. Returns what to print."""
    from addictsim.distributed.cluster import connected
    from addictsim.pipeline.preflight import preflight

    # Ray gives a driver one OpenMP thread. Polars knows how many cores the node or its container has.
    os.environ["OMP_NUM_THREADS"] = str(pl.thread_pool_size())
    with connected("auto", worker_output=job.gpu):
        needs_llm = preflight(job)
        return "Dry run: every check passed." if job.dry_run else perform(job, job.gpu and needs_llm)


def perform(job: Job, with_gpu: bool) -> str:
    """The driver may be on a node without GPUs, and must not hold one that the trainers need."""
    from addictsim.distributed.cluster import on_gpu

    call = partial(_call, job.verb, job.paths, job.settings)
    if not with_gpu or job.verb == "train":
        return call()
    if "log" in job.paths:
        _train_first(job)
    # The verb skips what is done, which leaves it the stages that run the LLM.
    return on_gpu(call)


def _call(verb: str, paths: dict[str, str], settings: dict[str, Any]) -> str:
    return str(getattr(addictsim, verb)(**paths, **settings))


def _train_first(job: Job) -> None:
    from addictsim.pipeline.everything import remade_by_run, training_stages
    from addictsim.pipeline.reproducing import grid_stages, remade_by_grid
    from addictsim.pipeline.stages import working

    options = job.options()
    stages, remade = (training_stages, remade_by_run) if job.verb == "run" else (grid_stages, remade_by_grid)
    with working(job.folder, options, remade(options)) as work:
        stages(work, job.paths["log"], options)
