"""addictsim audit."""

from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.addiction.catalog import Catalog
from addictsim.addiction.findings import describe
from addictsim.addiction.nfm import auc, fit_click_model
from addictsim.addiction.regression import Sums
from addictsim.addiction.utility import UtilityConfig, score_partition
from addictsim.basics import Interval, Progress
from addictsim.logs.config import ReadConfig
from addictsim.logs.reading import LogSource, Reading, read_log
from addictsim.logs.sessions import SessionConfig
from addictsim.pipeline.options import General, Options
from addictsim.pipeline.runs import Run
from addictsim.pipeline.stages import Work, working


def audit(log: LogSource, out: str | Path, **settings: Any) -> Run:
    """Test a log for carry-over, fit the addiction model, and write the report."""
    options = Options("audit", settings)
    with working(out, options) as work:
        audit_stage(work, log, options)
    return work.run


def audit_stage(work: Work, source: LogSource, options: Options) -> None:
    general, reading = options.get(General), options.get(ReadConfig)
    sessions, utility = options.get(SessionConfig), options.get(UtilityConfig)

    def write(out: Path, progress: Progress) -> None:
        log = read_log(source, reading)
        progress(1, 4)
        views, click_auc = _with_click_scores(log.views, general.seed)
        progress(2, 4)
        score = partial(score_partition, sessions=sessions, config=utility)
        with work.ray() as on_ray:
            if on_ray:
                from addictsim.distributed.data import score_on_ray

                views, sums = score_on_ray(views, score)
            else:
                views = score(views)
                sums = Sums.of(views)
        progress(3, 4)
        findings, users = describe(log, views, sums, utility, click_auc, general.seed)
        (out / "audit.json").write_text(findings.model_dump_json(indent=1), encoding="utf-8")
        for name, table in (("users", users), ("views", views), ("profiles", log.profiles)):
            table.write_parquet(out / f"{name}.parquet", compression="lz4")

    # A side table counts by its content, which the fingerprint covers. Its folder is nobody's business.
    by_name = {side: Path(path).name for side in ("users", "videos") if (path := getattr(reading, side))}
    settings = {
        "general": general,
        "reading": reading.model_copy(update=by_name),
        "sessions": sessions,
        "utility": utility,
    }
    work.stage("audit", "Audit the log", write, settings | {"fingerprint": Reading.of(source, reading).hashed().fingerprint})


def _with_click_scores(views: pl.DataFrame, seed: int) -> tuple[pl.DataFrame, Interval | None]:
    """`own_score` marks scores that came with the log."""
    if "click_score" in views.columns:
        return views.with_columns(own_score=True), None
    catalog, click = Catalog.of(views), views["click"].to_numpy()
    _, scores = fit_click_model(catalog, catalog.logged(views), click, seed)
    return views.with_columns(click_score=scores, own_score=False), auc(click, scores, views["user"].to_numpy())
