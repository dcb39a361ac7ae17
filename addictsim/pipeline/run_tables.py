"""A run's tables of views, sessions and users, and look-ups in them. They all describe individuals."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import polars as pl

from addictsim.arguments import checked
from addictsim.basics import InputError
from addictsim.logs import DURATION_SECONDS
from addictsim.logs.keys import look_up, video_table
from addictsim.store.folder import RunFolder

if TYPE_CHECKING:
    from pyarrow.dataset import Dataset

SAMPLE_FILES = ("sample/views.parquet", "sample/profiles.parquet")
BASELINE_FILES = ("baseline/views.parquet", "baseline/profiles.parquet")
TREATED = "baseline/treated.parquet"
type Table = Literal["views", "users", "profiles", "sessions", "light_views", "light_profiles"]


class RunTables:
    """The part of a `Run` that reads its tables."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.path = folder, folder.path

    @property
    def users(self) -> pl.DataFrame:
        """Each user's fits and measures of time spent. This is sensitive."""
        return self._table("users.parquet")

    @property
    def views(self) -> pl.DataFrame:
        """The log as it was read, with sessions, split, stock and preference. For a large log, use `dataset`."""
        return self._table("views.parquet")

    @property
    def sessions(self) -> pl.DataFrame:
        """A row for each session and local day that it touches. This is sensitive. For a large log, use `dataset`."""
        return self._table("sessions.parquet")

    @checked
    def has_table(self, table: Table) -> bool:
        """Whether the audit stored it. The light tables hold any users who were dropped for having too few views."""
        return f"{table}.parquet" in self.folder.stages()["audit"].files or bool(self.parts(f"{table}.parquet"))

    @checked
    def dataset(self, table: Table) -> Dataset:
        """A table as an Arrow dataset, to be filtered or read in batches."""
        if not self.has_table(table):
            raise InputError(f"The audit stored no table of {table} for this log.")
        return self.folder.storage.dataset(f"{table}.parquet")

    @property
    def sample(self) -> pl.DataFrame:
        """The views that simulators are built on: a small log's or those of random users, less any treated ones."""
        return pl.read_parquet(self.path / self.sample_files[0], glob=False)

    @property
    def sample_profiles(self) -> pl.DataFrame:
        """The profiles of the users in `sample`."""
        return pl.read_parquet(self.path / self.sample_files[1], glob=False)

    @property
    def sample_files(self) -> list[str]:
        """The files of `sample` and `sample_profiles`."""
        baseline = self.folder.stages().get("baseline")
        return list(BASELINE_FILES) if baseline and BASELINE_FILES[0] in baseline.files else self.audit_files

    @property
    def audit_files(self) -> list[str]:
        """The files of the audit's own sample, with any treated rows."""
        return ["views.parquet", "profiles.parquet"] if self.whole else list(SAMPLE_FILES)

    @property
    def whole(self) -> bool:
        """Whether the sample holds every view of the log."""
        return SAMPLE_FILES[0] not in self.folder.stages()["audit"].files

    @checked
    def history(self, user_ids: Sequence[str | int]) -> pl.DataFrame:
        """These users' views, in session order, from anywhere in the log. They have no `user` and `video` codes."""
        return self._look_up("views.parquet", "user_id", user_ids).drop("user", "video", strict=False)

    @checked
    def profiles(self, user_ids: Sequence[str | int]) -> pl.DataFrame:
        """The profile columns of those of these users that the log has."""
        return self._look_up("profiles.parquet", "user_id", user_ids)

    @checked
    def videos(self, video_ids: Sequence[str | int]) -> pl.DataFrame:
        """`video_id`, `duration_seconds`, `category`, `title` and `tags` of those of these videos that the log has."""
        table = "videos.parquet" if self.parts("videos.parquet") else "views.parquet"
        return video_table(self._look_up(table, "video_id", video_ids)).with_columns(DURATION_SECONDS)

    @property
    def predictions(self) -> pl.DataFrame | None:
        """Each simulator's prediction for each held-out view. This is sensitive."""
        finished = self.folder.finished("evaluation")
        return pl.read_parquet(self.path / "predictions.parquet", glob=False) if finished else None

    @property
    def treated_from(self) -> pl.DataFrame | None:
        """The `day` from which each treated `user_id`'s rows must not train a simulator. This is sensitive."""
        return pl.read_parquet(self.path / TREATED, glob=False) if self.folder.finished("baseline") else None

    def find_users(self, ids: Sequence[str]) -> pl.Series:
        """Those of these ids that are users of the log."""
        return self.profiles(ids)["user_id"]

    def parts(self, table: str) -> list[str]:
        """The files of a large log's table, and none for a table that is one file."""
        return sorted(name for name in self.folder.stages()["audit"].parts if name.startswith(f"{table}/"))

    def _table(self, table: str) -> pl.DataFrame:
        return pl.DataFrame(self.folder.storage.dataset(table).to_table())

    def _look_up(self, table: str, column: str, ids: Sequence[str | int]) -> pl.DataFrame:
        return look_up(self.folder.storage, table, self.parts(table), column, [*map(str, ids)])
