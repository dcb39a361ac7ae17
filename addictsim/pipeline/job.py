"""addictsim job: one verb as a Ray job, with the LLM's share of it on a GPU.

Before it starts work it checks placement, memory, and that every worker sees the same files.
"""

import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any, Self

import polars as pl

import addictsim
from addictsim.basics import InputError, Settings
from addictsim.distributed.cluster import Bundle, on_every_worker, own_memory_bytes, require
from addictsim.logs.read.files import locate
from addictsim.pipeline.options import Execution, Grid, Inference, Options, Recipe, Simulators, keywords, load_recipe
from addictsim.pipeline.stages import Display
from addictsim.store.filesystem import StoragePath
from addictsim.store.folder import RunFolder
from addictsim.training.config import Resources

ARGUMENTS = {
    "run": ("log", "out"),
    "audit": ("log", "out"),
    "train": ("run",),
    "evaluate": ("run", "predictions", "export_views"),
    "whatif": ("run", "feeds", "export_feeds"),
    "experiment": ("run", "arms"),
    "reproduce": ("log", "out"),
}
"""The verbs that can be jobs, and the paths that each takes, in order."""
_SIDE_TABLES = ("users", "videos")
_CREDENTIALS = re.compile(r"(?i)://[^/@]*:[^@]*@|://.*[?&][^=&]*(key|secret|sig|token|password)[^=&]*=")
GIB = 1 << 30
DRIVER_BYTES, TASK_BYTES, PROCESS_BYTES = 4 * GIB, 2 * GIB, 2 * GIB
"""The last is the least that a process needs beside its model's weights, on the host and on a GPU."""
_WEIGHTS = (".safetensors", ".bin")


class Job(Settings):
    """A verb with its paths, settings and recipe, in a form that can be sent to a cluster."""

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
        """The verb's checked settings."""
        return Options(self.verb, self.settings)

    @property
    def folder(self) -> str:
        """The run that the job writes to."""
        return self.paths.get("out") or self.paths["run"]

    @property
    def inputs(self) -> list[str]:
        """The paths that every worker has to read."""
        named = self.paths | self.settings
        return [named[name] for name in ("log", "arms", "feeds", "predictions", *_SIDE_TABLES) if name in named]

    @property
    def gpu(self) -> bool:
        """Whether the LLM is trained and run on GPUs."""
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
    from addictsim.pipeline.reproduce import grid_stages, remade_by_grid
    from addictsim.pipeline.run import remade_by_run, training_stages
    from addictsim.pipeline.stages import working

    options = job.options()
    stages, remade = (training_stages, remade_by_run) if job.verb == "run" else (grid_stages, remade_by_grid)
    with working(job.folder, options, remade(options)) as work:
        stages(work, job.paths["log"], options)


@dataclass(frozen=True)
class _Expected:
    """What the driver sees. Called on a node, it raises the first thing that is otherwise there."""

    inputs: dict[str, dict[str, int]]
    markers: dict[str, StoragePath]
    models: dict[str, int]
    gpu: bool
    vllm: bool

    def __call__(self, resources: Bundle) -> None:
        for source, files in self.inputs.items():
            if _listing(source) != files:
                raise InputError(f"{source} holds other files than on the driver's node: put it on shared storage.")
        for location, marker in self.markers.items():
            if marker.read("driver") is None:
                raise InputError(f"{location} is not the folder that the driver sees: put it on shared storage or S3.")
            with marker.create(secrets.token_hex(8)):
                pass
        if not self.models or (self.gpu and not resources.get("GPU")):
            return
        if self.vllm and find_spec("vllm") is None:
            raise InputError("vLLM is not installed: install AddictSim with its vllm extra on every node.")
        for model, size in self.models.items():
            if weight_bytes(model) != size and Path(model).is_absolute():
                raise InputError(f"The model {model} differs from the driver's copy: copy it again.")
        if self.gpu:
            _check_gpus(int(resources["GPU"]), max(self.models.values()) + PROCESS_BYTES)


def preflight(job: Job) -> bool:
    """Raises `InputError` where the job could not succeed. Returns whether it has an LLM to run."""
    options = job.options()
    say = Display(options.get(Execution).quiet).say
    if (memory := own_memory_bytes()) < DRIVER_BYTES:
        raise InputError(f"The driver needs {DRIVER_BYTES // GIB} GiB and its node has {memory / GIB:.1f}: enlarge it.")
    inputs, outputs = {source: _listing(source) for source in job.inputs}, [RunFolder(job.folder).location]
    outputs += [path.rpartition("/")[0] or "/" for name, path in job.paths.items() if name.startswith("export_")]
    names, resources = _llms(job)
    models = {model: weight_bytes(model) for model in names}

    # The largest demand comes first, as its nodes can serve the smaller.
    if models:
        # On a CPU without bfloat16, weights take twice the room of their files.
        room = max(models.values()) * (1 if job.gpu else 2) + PROCESS_BYTES
        if not job.gpu and job.verb != "train" and memory < room:
            raise InputError(f"The driver needs {room / GIB:.1f} GiB to run the LLM: use a GPU, or a smaller model.")
        if resources:
            _place("Training", resources.bundle, room, resources.processes)
            actors = resources.processes - resources.workers
            say(f"Placement: {resources.workers} training and {actors} for rollouts, on {'GPU' if job.gpu else 'CPU'}s")
        elif job.gpu:
            _place("Running the LLM", {"GPU": 1}, room)
        say(f"Memory: {room / GIB:.1f} GiB for each process that holds the LLM")
    _place("A task", {"CPU": 1}, TASK_BYTES)

    backends = [options.get(Inference).backend, resources.rollout_backend if resources else None]
    with ExitStack() as markers:
        marked = {location: markers.enter_context(_marker(location)) for location in outputs}
        nodes = on_every_worker(_Expected(inputs, marked, models, job.gpu, "vllm" in backends))
    say(f"Paths: every worker node ({nodes}) sees {', '.join([*inputs, *outputs, *models])}")
    return bool(models)


def _place(purpose: str, bundle: Bundle, memory_bytes: int, count: int = 1) -> None:
    # First without memory, as an autoscaler may not know a node's until it is up.
    for asked in (bundle, bundle | {"memory": memory_bytes}):
        require([asked] * count, purpose)


def weight_bytes(model: str) -> int:
    """From a folder, from this node's Hugging Face cache, or else from the hub's listing. Nothing is downloaded."""
    from huggingface_hub import model_info, try_to_load_from_cache

    folder = Path(model)
    if not folder.is_absolute():
        try:
            cached = try_to_load_from_cache(model, "config.json")
            folder = Path(cached).parent if isinstance(cached, str) else folder
            if not isinstance(cached, str) or not _sum(_files(folder)):
                listed = model_info(model, files_metadata=True, timeout=20).siblings or []
                return _sum({file.rfilename: file.size or 0 for file in listed if "/" not in file.rfilename})
        except Exception as error:  # the hub's client has no common base class for its errors and its transport's
            raise InputError(
                f"The model {model} is not in the Hugging Face cache, and the hub did not offer it "
                f"({type(error).__name__}): download it to shared storage, and name that as the recipe's `models`."
            ) from error
    if not (folder / "config.json").is_file() or not (size := _sum(_files(folder))):
        raise InputError(f"There is no model at {model}: put it there with `hf download NAME --local-dir {model}`.")
    return size


def _files(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.is_file()}


def _sum(files: dict[str, int]) -> int:
    """Of one copy of the weights, since some models come in several formats."""
    files = {name: size for name, size in files.items() if not name.startswith("consolidated")}
    sums = (sum(size for name, size in files.items() if name.endswith(kind)) for kind in _WEIGHTS)
    return next(filter(None, sums), 0)


def _llms(job: Job) -> tuple[list[str], Resources | None]:
    """The models that the job loads, and where it trains them, if it does."""
    from addictsim.pipeline.results import Run

    run, options = Run(job.folder) if "run" in job.paths else None, job.options()
    if job.verb == "experiment":
        return [], None
    if run and not run.folder.finished("fast") and (options.given.get("days") or not run.audit.source.has_videos):
        return [], None  # limits over days need no simulator of sessions
    if run and job.verb != "train":
        run.stage("fast")
        names = run.llms if job.verb == "evaluate" else filter(None, [run.main_llm])
        return sorted({run.llm_config(name).model for name in names}), None
    if job.verb == "audit" or options.get(Simulators).simulator == "fast":
        return [], None
    from addictsim.pipeline.train import llm_settings

    config, resources = llm_settings(options)
    return [config.model, *options.get(Grid).backbones], resources


def _listing(source: str) -> dict[str, int]:
    files = locate(source)
    files[0].open_seekable().close()
    return {str(file.path): file.size_bytes for file in files}


@contextmanager
def _marker(location: str) -> Iterator[StoragePath]:
    """A private folder of a new name, in or above the location: a path that exists on two nodes need not be shared."""
    storage, name = StoragePath(location), f".partial-{secrets.token_hex(8)}"
    if not storage.remote:
        # In the nearest folder that exists, so that a dry run leaves nothing behind.
        storage = StoragePath(str(next(path for path in (Path(location), *Path(location).parents) if path.exists())))
        Path(storage.location, name).mkdir(mode=0o700)
    try:
        with (storage / name).create("driver"):
            pass
        yield storage / name
    finally:
        storage.remove(name)


def _check_gpus(count: int, needed: int) -> None:
    import torch

    # The count alone comes from the driver, which lists its GPUs even where it is too old for torch.
    if (usable := torch.cuda.device_count() if torch.cuda.is_available() else 0) < count:
        raise InputError(f"Ray counts {count} GPU and torch can use {usable}: check the driver and torch's CUDA build.")
    smallest = min(torch.cuda.get_device_properties(index).total_memory for index in range(count))
    if smallest < needed:
        raise InputError(
            f"The LLM needs {needed / GIB:.0f} GiB and a GPU has {smallest / GIB:.0f}: use a smaller model."
        )
