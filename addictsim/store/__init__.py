"""The run folder. Here is its manifest, run.json: the stages of a run, with what each read and wrote."""

import json
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from addictsim.basics import InputError, Record

FORMAT_VERSION = 3
MANIFEST = "run.json"
METHODS = {"audit": 2, "basis": 1, "fast": 1, "llm": 1, "forecast": 1, "evaluation": 1, "study": 2, "reproduction": 1}
"""The version of each kind of stage's method. Raise it when the same input would give another result: stages that
were written before, and those made from them, are then outdated. A stage is named after its kind, as KIND or KIND-NAME.
"""
_OUTSIDE = "not a file inside the run"


def _inside(name: str) -> str:
    if {"", ".", ".."} & set(name.split("/")):
        raise ValueError(_OUTSIDE)
    return name


Name = Annotated[str, AfterValidator(_inside)]


class Stage(Record):
    """One step's results, and all that they depend on."""

    settings: dict[str, Any]
    needs: dict[Name, str]
    """The SHA-256 of each file of the run that the stage read."""
    files: dict[Name, str]
    """The SHA-256 of each file that it wrote."""
    parts: dict[Name, int] = {}
    """The size of each part that its workers wrote. They are too large to hash."""
    costly: bool
    """A stage is removed when a file that it needs is replaced. A costly one stays, and is only unfinished."""
    method: int = 0
    """Its entry in METHODS at the time. With 0 it is outdated whatever that says."""
    version: str
    created: str

    def tables(self) -> dict[str, dict[str, int]]:
        """The parts by their table, which is the first name on their path that has a suffix, as views.parquet has."""
        tables: dict[str, dict[str, int]] = {}
        for part, size in self.parts.items():
            stem, dot, rest = part.partition(".")
            tables.setdefault(stem + dot + rest.partition("/")[0], {})[part] = size
        return tables


class Manifest(Record):
    """The content of run.json."""

    kind: Literal["addictsim run"]
    format_version: int
    commit: Annotated[str, AfterValidator(lambda name: name and _inside(name))] = ""
    """A random name for the latest change, under which its parts wait to be published."""
    stages: dict[str, Stage]

    @classmethod
    def of(cls, stages: dict[str, Stage], commit: str = "") -> Manifest:
        """In today's format, without the stages whose inputs have been replaced."""
        return cls(kind="addictsim run", format_version=FORMAT_VERSION, commit=commit, stages=_without_orphans(stages))

    @classmethod
    def parse(cls, text: bytes, location: str, has_results: Callable[[], bool]) -> Manifest:
        """Of this format or an earlier one. `has_results` tells a damaged run from another program's folder."""
        try:
            content = json.loads(text)
            if content["kind"] == "addictsim run" and content["format_version"] > FORMAT_VERSION:
                raise InputError(f"{location} was written by a newer AddictSim: upgrade to open it.")
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            ours = _OUTSIDE not in str(error) and (b"addictsim" in text or has_results())
            raise (damaged_manifest if ours else not_a_run)(location) from None

    def files(self) -> dict[str, str]:
        """The SHA-256 of every stage's ordinary files."""
        return {file: digest for stage in self.stages.values() for file, digest in stage.files.items()}

    def tables(self) -> dict[str, dict[str, int]]:
        """The sizes of every stage's parts, by table."""
        return {table: parts for stage in self.stages.values() for table, parts in stage.tables().items()}


def not_a_run(location: str) -> InputError:
    """The refusal of a place that holds something else."""
    return InputError(
        f"{location} exists and is not an AddictSim run, so it was left alone: give a folder that `addictsim audit` "
        "wrote or, for a new run, an unused one."
    )


def damaged_manifest(location: str, state: str = "damaged") -> InputError:
    """The refusal of a run whose manifest cannot be read."""
    return InputError(
        f"{location}/{MANIFEST} is {state}, so the run cannot be opened. Its other files were left alone: "
        f"restore {MANIFEST} from a copy, or start again in another folder."
    )


def method_of(name: str) -> int:
    """Today's method version for a stage of this name."""
    return METHODS.get("study" if name == "whatif" else name.partition("-")[0], 1)


def outdated(stages: dict[str, Stage]) -> set[str]:
    """The stages of an earlier method, with those made from them.

    An LLM does not outdate what merely tests it, and the report says itself which of its results are outdated.
    """
    own = {name for name, stage in stages.items() if stage.method < method_of(name)}
    if baseline := stages.get("baseline"):  # then a simulator that was fitted without it learned from treated rows
        fitted = stages.keys() & {"basis", "days"}
        own |= {name for name in fitted if not stages[name].needs.keys() & baseline.files.keys()}
    return own | (dependents(stages, {name for name in own if not stages[name].costly}) - {"report"})


def dependents(stages: dict[str, Stage], names: set[str]) -> set[str]:
    """The stages that were made from these, directly or not."""
    files = {item for name in names for item in stages[name].files.items()}
    found = {name for name, stage in stages.items() if files & stage.needs.items()} - names
    return found and found | dependents(stages, names | found)


def carry_over(stages: dict[str, Stage], replaced: Stage, new: Stage) -> dict[str, Stage]:
    """Attach to a new stage, as outdated, those that would otherwise be removed with the one that it replaces."""
    gone, kept = replaced.files.items() - new.files.items(), dict(stages)
    for name, stage in stages.items():
        if gone & stage.needs.items():
            kept[name] = stage.model_copy(update={"needs": dict(stage.needs.items() - gone) | new.files, "method": 0})
    return kept


def _without_orphans(stages: dict[str, Stage]) -> dict[str, Stage]:
    present = {item for stage in stages.values() for item in stage.files.items()}
    kept = {name: stage for name, stage in stages.items() if stage.costly or stage.needs.items() <= present}
    return kept if len(kept) == len(stages) else _without_orphans(kept)
