"""Recipes: the hardware that a job trains on, and the settings that suit it."""

from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, ValidationError, model_validator

from addictsim.basics import InputError, Settings

_BUILT_IN = {file.stem: file for file in sorted((Path(__file__).parents[1] / "recipes").glob("*.yaml"))}
_LARGEST_BYTES = 1 << 16


class Recipe(Settings):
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
