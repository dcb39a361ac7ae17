from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import addictsim
from addictsim.addiction.utility import UtilityConfig
from addictsim.evaluation import ERRORS, Difference, Errors, Evaluation, Scores, SimulatorScores
from addictsim.logs.read import ReadConfig
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.world import World
from addictsim.stats.intervals import Interval
from addictsim.training.config import StepLog, TrainingLog
from tests.support import audit_in_memory, read_log, score_partition


@pytest.fixture(scope="session")
def labels():
    """What a profile column may hold."""
    return ["乡村", "<script>alert(1)</script>", "$5_ to $^9", '=HYPERLINK("x")', "_hidden"]


@pytest.fixture(scope="session")
def rows(labels):
    rows = generate_log(World(users=260, videos=200, carryover=0.1, minor_carryover=0.4, randomised_share=0.2))
    user = pl.col.user_id.cast(pl.Int64)
    town = pl.when(user < 4).then(pl.lit("Tinyville")).otherwise(pl.lit(pl.Series(labels)).gather(user % len(labels)))
    return rows.with_columns(user_id=pl.format("person{}x", user), residence=town, click_score=0.5)


@pytest.fixture(scope="session")
def audit_of():
    def audit_of(rows, config=None, **reading):
        log, config = read_log(rows, ReadConfig(**reading)), config or UtilityConfig()
        views = score_partition(log.views, SessionConfig(), config)
        audit = audit_in_memory(replace(log, views=views), config)[0]
        return audit.model_copy(update={"click_auc": Interval(mean=0.71, low=0.7, high=0.72)})

    return audit_of


@pytest.fixture(scope="session")
def audit(audit_of, rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("private") / "views.parquet"
    rows.write_parquet(path)
    return audit_of(path, timezone="UTC")


@pytest.fixture(scope="session")
def evaluation(audit):
    maes, levels = (
        {"median": 0.4, "boosted": 0.35, "fast": 0.349, "llm-base": 0.6, "llm-m2a": 0.38},
        np.arange(1, 10) / 10,
    )

    def interval(mean):
        return {"mean": mean, "low": mean - 0.005, "high": mean + 0.005}

    def scores(name):
        mae = maes[name]
        errors = Errors(views=900, intervals=dict.fromkeys(ERRORS, interval(mae)), **dict.fromkeys(ERRORS, mae))
        gaps = {other: Difference(**interval(mae - maes[other]), p_value=0.5) for other in maes if other != name}
        own = Scores(
            **dict(errors),
            **{f"{error}_seconds": 30 * mae for error in ERRORS[:4]},
            xauc=None,
            coverage=(levels ** (mae / 0.35)).tolist(),
            mean_ratio=1.0,
            spread_ratio=None,
            versus={other: dict.fromkeys(ERRORS, gap) for other, gap in gaps.items()},
            groups={"gender": {"female": errors, "male": errors}},
        )
        free = name not in ("median", "boosted")
        return SimulatorScores(**dict(own), free_running=own if free else None, curve=curve * free)

    curve, counts = audit.curve.by_session_minutes, {"views": 900, "sessions": 70, "users": 50, "held_out_views": 900}
    simulators = {name: scores(name) for name in maes}
    return Evaluation(**counts, levels=levels.tolist(), logged_curve=curve, simulators=simulators)


@pytest.fixture(scope="session")
def trainings():
    steps = [
        StepLog(step=k, phase=phase, reward=reward, kl=k / 50, entropy=2, views=64, seconds=1, validation_crps=1 / k)
        for k, (phase, reward) in enumerate([("sft", None)] * 2 + [("pooled", -0.5), ("personal", -0.4)], 1)
    ]
    trained = TrainingLog(model="/home/someone/tiny-model", strategy="m2a", steps=steps, chosen_step=4)
    return {"llm-m2a": trained, "llm-base": TrainingLog(model="tiny-model", strategy="base")}


@pytest.fixture(scope="session")
def days_run(tmp_path_factory):
    """All that `run` makes of a log with days. It is too short for a forecast of its last week, which is slow."""
    log = addictsim.generate(users=60, videos=80, days=8, sessions_per_day=1, session_views=8).log
    quick = {"simulator": "fast", "fast_members": 2, "fast_epochs": 1, "sessions": 60, "samples": 1, "quiet": True}
    return addictsim.run(log, tmp_path_factory.mktemp("days") / "run", timezone="UTC", **quick)
