"""Keep an experiment's treated rows out of all that simulators learn from."""

import hashlib
from pathlib import Path

import polars as pl

from addictsim.basics import Progress
from addictsim.experiments.arms import named_control
from addictsim.experiments.measure import local_days
from addictsim.logs import Log
from addictsim.logs.partitions import recode
from addictsim.logs.read import ARM
from addictsim.logs.sessions import SessionConfig, with_sessions
from addictsim.pipeline.observed import observe_run
from addictsim.pipeline.options import stored_config
from addictsim.pipeline.run_tables import BASELINE_FILES, TREATED
from addictsim.pipeline.stages import Work


def baseline_stage(work: Work, treated_from: pl.DataFrame) -> None:
    """Store from which `day` each `user_id` is treated, and the sample of views without those rows."""
    run = work.run

    def write(out: Path, _progress: Progress) -> None:
        treated_from.write_parquet(out / TREATED, mkdir=True)
        facts = run.audit.source
        if not facts.has_videos:
            return
        views, profiles = (pl.read_parquet(run.path / file, glob=False) for file in run.audit_files)
        first_day = views.select("user_id").join(treated_from, "user_id", "left", maintain_order="left")["day"]
        is_treated = (first_day <= pl.Series(local_days(views, facts))).fill_null(False)
        # Whole sessions, as one that was cut at midnight would look like leaving.
        views = views.with_columns(treated=is_treated).filter(~pl.col.treated.any().over("user", "session"))
        views = views.drop("treated")
        kept = recode([Log(views, profiles.filter(pl.col.user_id.is_in(views["user_id"].unique().implode())), facts)])
        sessions = stored_config(SessionConfig, run.stage("audit").settings["sessions"])
        for name, table in zip(BASELINE_FILES, (with_sessions(kept.views, sessions), kept.profiles), strict=True):
            table.write_parquet(out / name, compression="lz4", mkdir=True)

    settings = {"treated": hashlib.sha256(treated_from.write_csv().encode()).hexdigest()}
    needs = sorted({"audit.json", *run.audit_files})
    work.stage("baseline", "Set the treated rows aside", write, settings, needs)


def baseline_from_log(work: Work) -> None:
    """Bring the baseline up to date before a simulator is fitted.

    Until `experiment` says otherwise, a control in the log's own column makes every other arm's rows treated.
    """
    run = work.run
    if (treated_from := run.treated_from) is not None:
        if "baseline" in work.folder.outdated():
            baseline_stage(work, treated_from)
        return
    if ARM not in run.dataset("views").schema.names:
        return
    labels = pl.concat(load() for load in observe_run(run).labels).drop_nulls("arm")
    labels = labels.with_columns(pl.col.arm.str.to_lowercase())
    if labels["arm"].n_unique() > 1 and (control := named_control(labels["arm"].unique().to_list())):
        treated = labels.filter(pl.col.arm != control)
        baseline_stage(work, treated.group_by("user_id").agg(pl.col.day.min()).sort("user_id"))
