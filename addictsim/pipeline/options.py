"""Keyword arguments and command-line options: their configs, presets and recipes, and how a run records them."""

import inspect
import os
import textwrap
from collections.abc import Callable, Collection, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

import yaml
from pydantic import Field, ValidationError, model_validator
from pydantic.fields import FieldInfo

from addictsim.addiction.utility import UtilityConfig
from addictsim.arguments import checked, conformed, require_known
from addictsim.basics import InputError, Settings
from addictsim.evaluation import EvaluationConfig
from addictsim.experiments import ExperimentConfig, PlanConfig
from addictsim.logs.partitions import SampleConfig
from addictsim.logs.read import ReadConfig
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.sources.exports import DonationConfig
from addictsim.logs.synthetic.exports import ExportsConfig
from addictsim.logs.synthetic.world import World
from addictsim.service import ServeConfig
from addictsim.simulators.config import FastConfig
from addictsim.simulators.llm.config import Backend
from addictsim.studies import StudyConfig
from addictsim.training.config import Resources, TrainConfig

_BUILT_IN = {file.stem: file for file in sorted((Path(__file__).parents[1] / "recipes").glob("*.yaml"))}
_LARGEST_BYTES = 1 << 16
_UNQUOTED = ("users", "videos", "group")
"""Settings whose text could identify someone, as that of any list could."""
_INPUTS = {
    "fingerprint": "the log differs",
    "arms": "the arms differ",
    "treated": "other users or days are treated",
    "feeds": "the feeds differ",
    "own_policies": "a policy is a Python function",
    "own_simulators": "a simulator is a Python object",
    "predictions": "the predictions differ",
    "text_unread": "the text model loaded at one time and not at the other",
    "own_reward": "the reward is a Python function",
}
_FORMER_DEFAULTS = [("longest_gap_minutes", 60.0)]
"""A default that has changed is part of the method, and no setting that the user left out."""


class Recipe(Settings):
    """The hardware that a job trains on, and the settings that suit it."""

    base: Literal["cpu", "gpu"] = "cpu"
    """Whose model and step budget to start from."""
    trainer_gpus: int = Field(ge=0)
    """One data-parallel trainer on each. With 0, training is on CPUs."""
    vllm_gpus: int = Field(ge=0)
    """One rollout actor on each: none, or one for each trainer."""
    adapters: Literal["in-process", "object-store"]
    """How each step's adapter reaches what plays the rollouts. Neither way needs a shared disk."""
    models: str | None = Field(pattern="^/")
    """The folder that holds each model under its hub name. With null, each node's Hugging Face cache does."""
    settings: dict[str, Any] = {}
    """Any other options, by their Python names. They count as if they had been typed."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.vllm_gpus not in (0, self.trainer_gpus):
            raise ValueError("vllm_gpus must be 0 or equal trainer_gpus, as each trainer has one rollout actor")
        decided = {"gpu", "recipe", *(("workers", "rollout_backend") if self.trainer_gpus else ())}
        if clash := decided & self.settings.keys():
            raise ValueError(f"settings cannot hold {min(clash)}, which follows from base and the numbers of GPUs")
        inline = self.options.get("rollout_backend", "inline") == "inline"
        if inline != (self.adapters == "in-process"):
            raise ValueError("adapters must be object-store with rollout actors, and in-process without")
        return self

    @property
    def options(self) -> dict[str, Any]:
        """As keywords of the verbs."""
        actors = {"rollout_backend": "vllm"} if self.vllm_gpus else {}
        hardware = {"gpu": True, "workers": self.trainer_gpus, **actors} if self.trainer_gpus else {"gpu": False}
        return hardware | self.settings

    def find(self, model: str) -> str:
        """Where the nodes load a model from."""
        return str(Path(self.models, model)) if self.models else model


def load_recipe(name: str | Path) -> Recipe:
    """One of ours by its name, or a YAML file."""
    file = _BUILT_IN.get(str(name), Path(name).expanduser())
    if not file.is_file() or file.stat().st_size > _LARGEST_BYTES:
        raise InputError(f"--recipe {name} is neither {', '.join(_BUILT_IN)} nor a YAML file of up to 64 KiB.")
    try:
        return Recipe.model_validate(yaml.safe_load(file.read_bytes()))
    except yaml.YAMLError as error:
        raise InputError(f"The recipe {name} is not YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"{part}: " for part in first["loc"])
        raise InputError(f"The recipe {name}: {where}{first['msg'].removeprefix('Value error, ')}.") from None


class General(Settings):
    """Settings that every stage follows."""

    method: Literal["default", "paper"] = "default"
    """paper takes every equation as printed. Later stages follow the audit's choice."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The seed of all random draws. Later stages follow the audit's."""


class Execution(Settings):
    """Where the work is done. These do not change a result."""

    engine: Literal["auto", "local", "ray"] = "auto"
    """auto takes Ray to train the LLM, for a log larger than memory, and for everything if there is an address."""
    address: str | None = None
    """A Ray cluster to use, in place of an embedded one."""
    partitions: int | None = Field(None, ge=1, le=20_000)
    """How many sets of users a log is shuffled into. By default each has one to four million rows."""
    quiet: bool = False
    """Show no progress."""


class Replacing(Settings):
    """Consent to lose results."""

    overwrite: bool = False
    """Go ahead where changed settings or a changed log discard trained simulators, an evaluation or a study."""


class Naming(Settings):
    """What a study is kept as."""

    name: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")
    """Keep the study under this name. By default it is named after its policies."""


class Simulators(Settings):
    """Which simulators are trained."""

    simulator: Literal["fast", "llm"] = "llm"
    """fast trains only the fast simulator, in seconds. llm then trains a language model on top of it, in minutes."""
    recipe: Literal["auto", "cpu", "gpu"] = "auto"
    """The model and the step budget. auto takes gpu where this machine has a GPU with 32 GiB. `submit` has more."""
    name: str | None = Field(None, pattern=r"^[a-z0-9][a-z0-9.-]{0,63}$")
    """Keep this LLM as llm-NAME, beside others of its strategy."""


class Inference(Settings):
    """How a trained LLM is run."""

    backend: Backend = "transformers"
    """What runs a trained LLM."""


class Grid(Settings):
    """The cells that `reproduce` trains."""

    strategies: tuple[Literal["base", "sft", "ppo", "grpo", "m2a"], ...] = ("base", "sft", "ppo", "grpo", "m2a")
    """The ways of training to compare. By default all five."""
    ablations: bool = True
    """Also train M2A without each stage, and with the sparse reward."""
    backbones: tuple[str, ...] = ()
    """More models, each tried untrained, with GRPO and with M2A."""
    vary: tuple[str, ...] = ()
    """Training settings to try with M2A, one at a time, as in beta=0.1,0.9."""
    seeds: int = Field(3, ge=1, le=100)
    """How many times GRPO and M2A are trained. The other cells are trained once."""


class PlantedExperiment(Settings):
    """An A/B test inside a generated log."""

    experiment: str | None = None
    """Give a random half of the users a daily-limit, a limit or a curfew, as in curfew:22-6, and write their arms
    beside the log. It needs --days."""
    start: str | date | None = None
    """The experiment's first day. The log begins on 2025-03-03, and by default the experiment is its middle third."""
    end: str | date | None = None
    """Its last day, which is included."""
    minors_only: bool = False
    """Assign only the users under 18."""
    compliance: float = Field(1.0, ge=0, le=1)
    """The share of the treated users who keep to the policy."""


_AUDIT: list[type[Settings]] = [ReadConfig, DonationConfig, SessionConfig, UtilityConfig, SampleConfig]
_TRAIN: list[type[Settings]] = [Simulators, TrainConfig, Resources, FastConfig]
CONFIGS: dict[str, list[type[Settings]]] = {
    "audit": [General, Execution, Replacing, *_AUDIT],
    "train": [General, Execution, Replacing, *_TRAIN],
    "evaluate": [Execution, Inference, EvaluationConfig],
    "whatif": [General, Execution, Replacing, Naming, Inference, StudyConfig],
    "experiment": [Execution, Replacing, ExperimentConfig, PlanConfig, ReadConfig, SessionConfig],
    "run": [General, Execution, Replacing, Inference, *_AUDIT, *_TRAIN, EvaluationConfig, StudyConfig],
    "reproduce": [General, Execution, Replacing, Inference, Grid, *_AUDIT, *_TRAIN, EvaluationConfig, StudyConfig],
    "submit": [General, Execution, Replacing, Inference, Grid, *_AUDIT, *_TRAIN, EvaluationConfig, StudyConfig],
    "update": [Execution],
    "serve": [Inference, ServeConfig],
    "generate": [World, PlantedExperiment, ExportsConfig],
}
CONFIGS["submit"][:0] = [ExperimentConfig, PlanConfig]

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
    "rerank_from": "nfm",
}
GPU_RECIPE = load_recipe("gpu").options
_FLAGS = {"columns": "column", "policies": "policy", "strategies": "strategy", "backbones": "backbone"}


def fields_of(config: type[Settings]) -> dict[str, FieldInfo]:
    """By keyword. The fast simulator's are prefixed, as the LLM has settings of the same names."""
    return {("fast_" if config is FastConfig else "") + name: field for name, field in config.model_fields.items()}


def keywords(verb: str) -> dict[str, FieldInfo]:
    """Every setting of a verb, by keyword."""
    found = {name: field for config in CONFIGS[verb] for name, field in fields_of(config).items()}
    chosen_by_grid = ("name", "strategy", "ablation") if verb == "reproduce" else ()
    return {name: field for name, field in found.items() if name not in chosen_by_grid}


def with_settings[Verb: Callable[..., Any]](verb: Verb) -> Verb:
    """Check a verb's arguments, and show `help()` each keyword that its `**settings` stands for.

    __init__.pyi tells editors the same.
    """
    signature = inspect.signature(verb)
    own = [parameter for parameter in signature.parameters.values() if parameter.kind is not parameter.VAR_KEYWORD]
    fields = {name: field for name, field in keywords(verb.__name__).items() if name not in signature.parameters}
    lines = [inspect.getdoc(verb) or "", "", "Settings:"]
    for name, field in fields.items():
        default = field.get_default(call_default_factory=True)
        parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        own.append(parameter.replace(annotation=_accepted(name, field.annotation)))
        lines.append(f"    {own[-1]}")
        lines += textwrap.wrap(field.description or "", 112, initial_indent=" " * 8, subsequent_indent=" " * 8)
    verb = checked(verb, fields)
    vars(verb)["__signature__"] = signature.replace(parameters=own)
    verb.__doc__ = "\n".join(lines)
    return verb


def _accepted(name: str, annotation: Any) -> Any:
    """A field's type, widened by what `_plain` and pydantic convert."""
    if get_origin(annotation) is tuple:
        item = get_args(annotation)[0]
        return item | Sequence[item]  # type: ignore[valid-type]
    return annotation | Path if name in ("users", "videos", "model") and annotation is not int else annotation


def flag(keyword: str) -> str:
    """The command-line option for a keyword."""
    return "--" + _FLAGS.get(keyword, keyword).replace("_", "-")


class Options:
    """What a caller gave one verb. Every mistake in it is found here, before any work starts."""

    def __init__(self, verb: str, given: dict[str, Any], inherited: dict[str, Any] | None = None) -> None:
        known = keywords(verb)
        require_known(verb, given, known)
        self.given = {name: _plain(name, value, known[name]) for name, value in given.items() if value is not None}
        own = {"rerank_from": PAPER["rerank_from"]} if verb == "reproduce" else {}
        self._values = own | (inherited or {}) | self.given
        for config in CONFIGS[verb]:
            self.get(config)

    def get[Config: Settings](self, config: type[Config], recipe: dict[str, Any] | None = None) -> Config:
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
        """Those of the given settings that another verb takes."""
        return {name: value for name, value in self.given.items() if name in keywords(verb)}


def _plain(name: str, value: Any, field: FieldInfo) -> Any:
    """Take a path for its text, and one text for a list of one. Pydantic reads text, and judges every value."""
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, str) and "\0" not in value:
        return (value,) if get_origin(field.annotation) is tuple else value
    if isinstance(value, float) and value.is_integer() and int in (field.annotation, *get_args(field.annotation)):
        return int(value)  # as in sample_views=1e6
    value = conformed(name, value, _accepted(name, field.annotation))
    return tuple(value) if isinstance(value, list) else value


def changes(stored: dict[str, Any], settings: dict[str, Any], ignore: Collection[str] = ()) -> list[str]:
    """A phrase for each setting that differs. One that is newer than the stored ones counts as its default there."""
    phrases = []
    for key in dict.fromkeys([*settings, *stored]).keys() - set(ignore):
        value = settings.get(key)
        if isinstance(value, Settings):
            config, now = type(value), value.model_dump(mode="json")
            then = stored_config(config, stored.get(key, {})).model_dump(mode="json")
            for field, keyword in zip(config.model_fields, fields_of(config), strict=True):
                by_default = (field, then[field]) in _FORMER_DEFAULTS and field not in value.model_fields_set
                if then[field] != now[field] and not by_default:
                    phrases.append(_change(keyword, then[field], now[field]))
        elif value != stored.get(key):
            phrases.append(_INPUTS.get(key) or _change(key, stored.get(key), value))
    return sorted(phrases)


def _change(keyword: str, then: Any, now: Any) -> str:
    if keyword in _UNQUOTED or isinstance(then, list | dict) or isinstance(now, list | dict):
        return f"{flag(keyword)} {'differs' if now else 'was given, and is now left out'}"
    then, now = ("not set" if v is None else f"{v:.10g}" if isinstance(v, float) else v for v in (then, now))
    return f"{flag(keyword)} was {then} and is now {now}"


def stored_config[Config: Settings](config: type[Config], values: dict[str, Any]) -> Config:
    """A config as a stage recorded it, perhaps when it had other fields."""
    return config(**{name: value for name, value in values.items() if name in config.model_fields})


def plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings as the manifest holds them."""
    return {
        name: value.model_dump(mode="json") if isinstance(value, Settings) else value
        for name, value in settings.items()
    }
