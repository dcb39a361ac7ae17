"""A run as it stands on disk. Every verb returns one."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import polars as pl

from addictsim.addiction.findings import Audit
from addictsim.basics import InputError, Record
from addictsim.evaluation.grid import Reproduction
from addictsim.evaluation.results import Evaluation
from addictsim.logs.stored import look_up, video_table
from addictsim.logs.table import DURATION_SECONDS
from addictsim.report.summary import summarise
from addictsim.simulators.basis import Basis
from addictsim.simulators.interface import Simulator
from addictsim.simulators.llm.config import Backend, LlmConfig
from addictsim.store.folder import RunFolder, Stage
from addictsim.studies.results import Study
from addictsim.training.history import TrainingLog

if TYPE_CHECKING:
    from pyarrow.dataset import Dataset

    from addictsim.simulators.fast import FastSimulator

FAST_WEIGHTS = "simulators/fast.safetensors"
SAMPLE_FILES = ("sample/views.parquet", "sample/profiles.parquet")
_Result = TypeVar("_Result", bound=Record)


class Run:
    """Results are read when asked for. One that the run lacks, or that a change has outdated, is None."""

    def __init__(self, path: "str | Path | Run") -> None:
        self.folder = RunFolder(path.location if isinstance(path, Run) else path)
        self.location: str = self.folder.location
        self.path: Path = self.folder.path
        if not self.folder.finished("audit"):
            raise InputError(
                f"{self.location} holds no finished audit: run `addictsim audit LOG --out {self.location}` first."
            )

    def __str__(self) -> str:
        trained = [f"{name}: {log}" for name, log in self.trainings.items() if log.steps]
        sentences = summarise(self.audit, self.evaluation, self.study)
        sentences += reproduction.sentences() if (reproduction := self.reproduction) else []
        return "\n".join(
            [*sentences, *(trained if not self.evaluation else []), f"Report: {self.location}/report.html"]
        )

    __repr__ = __str__

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def audit(self) -> Audit:
        return Audit.model_validate_json((self.path / "audit.json").read_bytes())

    @property
    def evaluation(self) -> Evaluation | None:
        return self._result("evaluation", Evaluation)

    @property
    def study(self) -> Study | None:
        return self._result("whatif", Study)

    @property
    def reproduction(self) -> Reproduction | None:
        return self._result("reproduction", Reproduction)

    @property
    def trainings(self) -> dict[str, TrainingLog]:
        files = {name: self.path / "simulators" / name / "training.json" for name in self.llms}
        return {name: TrainingLog.model_validate_json(file.read_bytes()) for name, file in files.items()}

    @property
    def users(self) -> pl.DataFrame:
        """Each user's raw and shrunk a, b and w. This is sensitive."""
        return self._table("users.parquet")

    @property
    def views(self) -> pl.DataFrame:
        """The log as it was read, with sessions, split, stock and preference. For a large log, use `dataset`."""
        return self._table("views.parquet")

    def dataset(self, table: Literal["views", "users", "profiles"]) -> "Dataset":
        """A table as an Arrow dataset, to be filtered or read in batches."""
        return self.folder.shelf.dataset(f"{table}.parquet")

    @property
    def sample(self) -> pl.DataFrame:
        """The views that simulators are built on: all of a small log's, or those of a random set of users."""
        return pl.read_parquet(self.path / self.sample_files[0], glob=False)

    @property
    def sample_profiles(self) -> pl.DataFrame:
        return pl.read_parquet(self.path / self.sample_files[1], glob=False)

    @property
    def sample_files(self) -> list[str]:
        return ["views.parquet", "profiles.parquet"] if self.whole else list(SAMPLE_FILES)

    @property
    def whole(self) -> bool:
        """Whether the sample holds every view of the log."""
        return SAMPLE_FILES[0] not in self.folder.stages()["audit"].files

    def history(self, user_ids: Sequence[str]) -> pl.DataFrame:
        """These users' views, in session order, from anywhere in the log. They have no `user` and `video` codes."""
        return self._look_up("views.parquet", "user_id", user_ids).drop("user", "video", strict=False)

    def profiles(self, user_ids: Sequence[str]) -> pl.DataFrame:
        """The profile columns of those of these users that the log has."""
        return self._look_up("profiles.parquet", "user_id", user_ids)

    def videos(self, video_ids: Sequence[str]) -> pl.DataFrame:
        """`video_id`, `duration_seconds`, `category` and `title` of those of these videos that the log has."""
        table = "videos.parquet" if self._parts("videos.parquet") else "views.parquet"
        return video_table(self._look_up(table, "video_id", video_ids)).with_columns(DURATION_SECONDS)

    @property
    def predictions(self) -> pl.DataFrame | None:
        finished = self.folder.finished("evaluation")
        return pl.read_parquet(self.path / "predictions.parquet", glob=False) if finished else None

    @property
    def general(self) -> dict[str, Any]:
        """The audit's method and seed, which later stages follow."""
        return self.folder.stages()["audit"].settings["general"]

    @property
    def llms(self) -> list[str]:
        """The LLM simulators that are up to date."""
        return sorted(name for name in self.folder.stages() if name.startswith("llm-") and self.folder.finished(name))

    @property
    def main_llm(self) -> str | None:
        """The one that studies use: M2A, or else the latest that was trained."""
        stages, trained = self.folder.stages(), [name for name, log in self.trainings.items() if log.steps]
        return max(trained, key=lambda name: (name == "llm-m2a", stages[name].created), default=None)

    def stage(self, name: str) -> Stage:
        if stage := self.folder.finished(name):
            return stage
        raise InputError(f"{self.location} has no up-to-date simulator: run `addictsim train {self.location}` first.")

    def files(self, *stages: str) -> list[str]:
        """What these stages wrote and what they were made from, for a later stage to depend on."""
        return sorted({file for name in stages for file in self.stage(name).needs | self.stage(name).files})

    def basis(self) -> Basis:
        self.stage("basis")
        return Basis.load(self.path / "basis")

    def fast(self) -> "FastSimulator":
        from addictsim.simulators.fast import FastSimulator

        self.stage("fast")
        return FastSimulator.load(self.path / FAST_WEIGHTS)

    def simulator(self, name: str, basis: Basis, backend: Backend = "transformers") -> Simulator:
        if name == "fast":
            return self.fast()
        from addictsim.simulators.llm.simulator import LlmSimulator

        config, adapter = self.llm_config(name), self.path / "simulators" / name / "adapter"
        return LlmSimulator.open(config, basis, self.fast(), adapter if self.trainings[name].steps else None, backend)

    def llm_config(self, name: str) -> LlmConfig:
        self.stage(name)
        return LlmConfig.model_validate_json((self.path / "simulators" / name / "simulator.json").read_bytes())

    def simulators(self, basis: Basis, backend: Backend) -> dict[str, Simulator]:
        """The fast one and the main LLM."""
        return {name: self.simulator(name, basis, backend) for name in ("fast", self.main_llm) if name}

    def environment(self, sessions: int | None = None, simulator: str = "fast", **options: Any) -> Any:
        """A Gymnasium environment on a trained simulator: a single one, or a vector of this many sessions."""
        from addictsim.studies.environment import EnvironmentConfig, FeedEnv, FeedVectorEnv

        basis, config = self.basis(), EnvironmentConfig(**options)
        parts = basis, self.simulator(simulator, basis)
        return FeedEnv(*parts, config) if sessions is None else FeedVectorEnv(*parts, sessions, config)

    def _parts(self, table: str) -> list[str]:
        return sorted(name for name in self.folder.stages()["audit"].parts if name.startswith(f"{table}/"))

    def _table(self, table: str) -> pl.DataFrame:
        return pl.DataFrame(self.folder.shelf.dataset(table).to_table())

    def _look_up(self, table: str, column: str, ids: Sequence[str]) -> pl.DataFrame:
        return look_up(self.folder.shelf, table, self._parts(table), column, ids)

    def _result(self, stage: str, record: type[_Result]) -> _Result | None:
        finished = self.folder.finished(stage)
        return record.model_validate_json((self.path / f"{stage}.json").read_bytes()) if finished else None
