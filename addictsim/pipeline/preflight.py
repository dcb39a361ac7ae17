"""What a job checks before it starts work: placement, memory, and that every worker sees the same files."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from addictsim.basics import InputError
from addictsim.distributed.cluster import Bundle, on_every_worker, own_memory_bytes, require
from addictsim.logs.files import locate
from addictsim.pipeline.display import Display
from addictsim.pipeline.jobs import Job
from addictsim.pipeline.options import Execution, Grid, Inference, Simulators
from addictsim.store.folder import RunFolder
from addictsim.store.shelves import Shelf
from addictsim.training.config import Resources

GIB = 1 << 30
DRIVER_BYTES, TASK_BYTES, PROCESS_BYTES = 4 * GIB, 2 * GIB, 2 * GIB
"""The last is the least that a process needs beside its model's weights, on the host and on a GPU."""
_WEIGHTS = (".safetensors", ".bin")


@dataclass(frozen=True)
class _Expected:
    """What the driver sees. Called on a node, it raises the first thing that is otherwise there."""

    inputs: dict[str, dict[str, int]]
    markers: dict[str, Shelf]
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
    outputs += [job.paths["export_feeds"].rpartition("/")[0] or "/"] if "export_feeds" in job.paths else []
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
    from addictsim.pipeline.runs import Run

    run, options = Run(job.folder) if "run" in job.paths else None, job.options()
    if run and job.verb != "train":
        run.stage("fast")
        names = run.llms if job.verb == "evaluate" else filter(None, [run.main_llm])
        return sorted({run.llm_config(name).model for name in names}), None
    if job.verb == "audit" or options.get(Simulators).simulator == "fast":
        return [], None
    from addictsim.pipeline.fitting import llm_settings

    config, resources = llm_settings(options)
    return [config.model, *options.get(Grid).backbones], resources


def _listing(source: str) -> dict[str, int]:
    files = locate(source)
    files[0].open_seekable().close()
    return {str(file.path): file.size_bytes for file in files}


@contextmanager
def _marker(location: str) -> Iterator[Shelf]:
    """A private folder of a new name, in or above the location: a path that exists on two nodes need not be shared."""
    shelf, name = Shelf(location), f".partial-{secrets.token_hex(8)}"
    if not shelf.remote:
        # In the nearest folder that exists, so that a dry run leaves nothing behind.
        shelf = Shelf(str(next(path for path in (Path(location), *Path(location).parents) if path.exists())))
        Path(shelf.location, name).mkdir(mode=0o700)
    try:
        with (shelf / name).create("driver"):
            pass
        yield shelf / name
    finally:
        shelf.remove(name)


def _check_gpus(count: int, needed: int) -> None:
    import torch

    if (usable := torch.cuda.device_count()) < count:
        raise InputError(f"Ray counts {count} GPU and torch can use {usable}: check the driver and torch's CUDA build.")
    smallest = min(torch.cuda.get_device_properties(index).total_memory for index in range(count))
    if smallest < needed:
        raise InputError(
            f"The LLM needs {needed / GIB:.0f} GiB and a GPU has {smallest / GIB:.0f}: use a smaller model."
        )
