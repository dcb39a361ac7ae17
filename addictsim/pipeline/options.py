"""Keyword arguments and command-line options: which config each belongs to, and the presets behind them."""

from difflib import get_close_matches
from pathlib import PurePath
from typing import Any, Literal, TypeVar, get_origin

from pydantic import Field, ValidationError
from pydantic.fields import FieldInfo

from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import InputError, Settings
from addictsim.evaluation.config import EvaluationConfig
from addictsim.logs.config import ReadConfig
from addictsim.logs.partitions import SampleConfig
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.world import World
from addictsim.pipeline.recipes import load_recipe
from addictsim.service.config import ServeConfig
from addictsim.simulators.config import FastConfig
from addictsim.simulators.llm.config import Backend
from addictsim.studies.config import StudyConfig
from addictsim.training.config import Resources, TrainConfig

Config = TypeVar("Config", bound=Settings)


class General(Settings):
    method: Literal["default", "paper"] = "default"
    """paper takes every equation as printed. Later stages follow the audit's choice."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Later stages follow the audit's."""


class Execution(Settings):
    engine: Literal["auto", "local", "ray"] = "auto"
    """auto takes Ray to train the LLM, for a log larger than memory, and for everything if there is an address."""
    address: str | None = None
    """A Ray cluster to use, in place of an embedded one."""
    partitions: int | None = Field(None, ge=1, le=20_000)
    """How many sets of users a log is shuffled into. By default each has one to four million rows."""
    quiet: bool = False
    """Show no progress."""


class Replacing(Settings):
    overwrite: bool = False
    """Go ahead where changed settings or a changed log discard trained simulators, an evaluation or a study."""


class Naming(Settings):
    name: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")
    """Keep the study under this name. By default it is named after its policies."""


class Simulators(Settings):
    simulator: Literal["fast", "llm"] = "llm"
    """fast leaves out the LLM, which is built on top of it."""
    recipe: Literal["auto", "cpu", "gpu"] = "auto"
    """The model and the step budget. auto takes gpu where this machine has a GPU with 32 GiB. `submit` has more."""
    name: str | None = Field(None, pattern=r"^[a-z0-9][a-z0-9.-]{0,63}$")
    """Keep this LLM as llm-NAME, beside others of its strategy."""


class Inference(Settings):
    backend: Backend = "transformers"
    """What runs a trained LLM."""


class Grid(Settings):
    strategies: tuple[Literal["base", "sft", "ppo", "grpo", "m2a"], ...] = ("base", "sft", "ppo", "grpo", "m2a")
    ablations: bool = True
    """Also train M2A without each stage, and with the sparse reward."""
    backbones: tuple[str, ...] = ()
    """More models, each tried untrained, with GRPO and with M2A."""
    vary: tuple[str, ...] = ()
    """Training settings to try with M2A, one at a time, as in beta=0.1,0.9."""
    seeds: int = Field(3, ge=1, le=100)
    """How many times GRPO and M2A are trained. The other cells are trained once."""


_AUDIT: list[type[Settings]] = [ReadConfig, SessionConfig, UtilityConfig, SampleConfig]
_TRAIN: list[type[Settings]] = [Simulators, TrainConfig, Resources, FastConfig]
CONFIGS: dict[str, list[type[Settings]]] = {
    "audit": [General, Execution, Replacing, *_AUDIT],
    "train": [General, Execution, Replacing, *_TRAIN],
    "evaluate": [Execution, Inference, EvaluationConfig],
    "whatif": [General, Execution, Replacing, Naming, Inference, StudyConfig],
    "run": [General, Execution, Replacing, Inference, *_AUDIT, *_TRAIN, EvaluationConfig, StudyConfig],
    "reproduce": [General, Execution, Replacing, Inference, Grid, *_AUDIT, *_TRAIN, EvaluationConfig, StudyConfig],
    "update": [Execution],
    "serve": [Inference, ServeConfig],
    "generate": [World],
}

PAPER = {
    "stock": "positional",
    "cap_completion": False,
    "shrink": False,
    "reward": "utility",
    "views_per_step": 0,
    "scale_advantage": True,
    "prompt": "per-view",
    "prior": False,
    "beta": 0.9,
    "kl": "sampled",
    "leaving": False,
    "candidates": "own",
}
GPU_RECIPE = load_recipe("gpu").options
_FLAGS = {"columns": "column", "policies": "policy", "strategies": "strategy", "backbones": "backbone"}


def fields_of(config: type[Settings]) -> dict[str, FieldInfo]:
    """By keyword. The fast simulator's are prefixed, as the LLM has settings of the same names."""
    return {("fast_" if config is FastConfig else "") + name: field for name, field in config.model_fields.items()}


def keywords(verb: str) -> dict[str, FieldInfo]:
    found = {name: field for config in CONFIGS[verb] for name, field in fields_of(config).items()}
    chosen_by_grid = ("simulator", "name", "strategy", "ablation") if verb == "reproduce" else ()
    return {name: field for name, field in found.items() if name not in chosen_by_grid}


def flag(keyword: str) -> str:
    return "--" + _FLAGS.get(keyword, keyword).replace("_", "-")


class Options:
    """What a caller gave one verb. Every mistake in it is found here, before any work starts."""

    def __init__(self, verb: str, given: dict[str, Any], inherited: dict[str, Any] | None = None) -> None:
        known = keywords(verb)
        for name in given.keys() - known.keys():
            hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, known, 1))
            raise InputError(f"{verb} has no setting called {name}.{hint}")
        self.given = {name: _plain(value, known[name]) for name, value in given.items() if value is not None}
        self._values = (inherited or {}) | self.given
        for config in CONFIGS[verb]:
            self.get(config)

    def get(self, config: type[Config], recipe: dict[str, Any] | None = None) -> Config:
        """What was given wins over the method's preset, and that over the recipe."""
        values = (recipe or {}) | (PAPER if self._values.get("method") == "paper" else {}) | self._values
        names = dict(zip(config.model_fields, fields_of(config), strict=True))
        try:
            return config(**{name: values[keyword] for name, keyword in names.items() if keyword in values})
        except ValidationError as error:
            first = error.errors()[0]
            where = f"{flag(names[str(first['loc'][0])])}: " if first["loc"] else "These settings do not go together: "
            raise InputError(f"{where}{first['msg'].removeprefix('Value error, ')}.") from None

    def for_verb(self, verb: str) -> dict[str, Any]:
        return {name: value for name, value in self.given.items() if name in keywords(verb)}


def _plain(value: Any, field: FieldInfo) -> Any:
    """Take a path for its text, and one text for a list of one."""
    value = str(value) if isinstance(value, PurePath) else value
    return (value,) if isinstance(value, str) and get_origin(field.annotation) is tuple else value
