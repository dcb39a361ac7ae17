"""run.json: the stages of a run, with what each read and wrote."""

import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from addictsim.basics import InputError, Record

FORMAT_VERSION = 2
MANIFEST = "run.json"


def _inside(name: str) -> str:
    if {"", ".", ".."} & set(name.split("/")):
        raise ValueError("not a file inside the run")
    return name


Name = Annotated[str, AfterValidator(_inside)]


class Stage(Record):
    settings: dict[str, Any]
    needs: dict[Name, str]
    """The SHA-256 of each file of the run that the stage read."""
    files: dict[Name, str]
    """The SHA-256 of each file that it wrote."""
    parts: dict[Name, int] = {}
    """The size of each part that its workers wrote. They are too large to hash."""
    costly: bool
    """Outdated results are removed, so that nobody reads them. A costly stage is only refused until it is redone."""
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
    kind: Literal["addictsim run"]
    format_version: int
    commit: Annotated[str, AfterValidator(lambda name: name and _inside(name))] = ""
    """A random name for the latest change, under which its parts wait to be published."""
    stages: dict[str, Stage]

    @classmethod
    def of(cls, stages: dict[str, Stage], commit: str = "") -> "Manifest":
        return cls(kind="addictsim run", format_version=FORMAT_VERSION, commit=commit, stages=_without_outdated(stages))

    @classmethod
    def parse(cls, text: bytes, location: str) -> "Manifest":
        try:
            content = json.loads(text)
            if content["kind"] == "addictsim run" and content["format_version"] > FORMAT_VERSION:
                raise InputError(f"{location} was written by a newer AddictSim: upgrade to open it.")
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError):
            raise not_a_run(location) from None

    def files(self) -> dict[str, str]:
        return {file: digest for stage in self.stages.values() for file, digest in stage.files.items()}

    def tables(self) -> dict[str, dict[str, int]]:
        return {table: parts for stage in self.stages.values() for table, parts in stage.tables().items()}


def not_a_run(location: str) -> InputError:
    return InputError(f"{location} exists and is not an AddictSim run, so it was left alone: use another folder.")


def _without_outdated(stages: dict[str, Stage]) -> dict[str, Stage]:
    present = {item for stage in stages.values() for item in stage.files.items()}
    kept = {name: stage for name, stage in stages.items() if stage.costly or stage.needs.items() <= present}
    return kept if len(kept) == len(stages) else _without_outdated(kept)
