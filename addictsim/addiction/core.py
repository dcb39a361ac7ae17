"""The core job: the audit's first pass over a log that has click scores, and then the pooled and per-user fits."""

import tempfile
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from addictsim.addiction.utility import (
    COEFFICIENTS,
    PooledFit,
    Sums,
    UtilityConfig,
    fit_pooled,
    fit_users,
    with_utility_terms,
)
from addictsim.basics import InputError
from addictsim.logs.engine import Engine, LocalEngine, Scratch
from addictsim.logs.partitions import SampleConfig, first_pass, partition_count
from addictsim.logs.read import ReadConfig, Source
from addictsim.logs.read.reading import LogSource, Reading
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.sources import Dataset
from addictsim.store.filesystem import StoragePath


@dataclass(frozen=True)
class CoreFit:
    """a, b and w (Eqs. 7 to 9)."""

    pooled: PooledFit
    users: pl.DataFrame
    """`user_id` in order, with the raw `a`, `b` and `w`: null where the user's views cannot tell them apart."""


def fit_core(
    log: LogSource,
    sessions: SessionConfig | None = None,
    utility: UtilityConfig | None = None,
    threads: int | None = None,
) -> CoreFit:
    """Fit a, b and w to a log in any order: pooled, with errors clustered by user, and for each user.

    The log is read and cleaned as `addictsim.audit` does it. It needs a `click_score`, but no `video_id`, and users
    need only one view. The result does not depend on `threads`, which is by default the number of cores.
    """
    reading = core_reading(log)
    with tempfile.TemporaryDirectory(prefix="addictsim-") as folder:
        scratch = Scratch(StoragePath(folder) if reading.rows > SampleConfig().sample_views else None)
        return fit_core_with(LocalEngine(scratch, threads), reading, sessions, utility)


def core_reading(log: LogSource) -> Reading:
    """The headers of a log for the core job. Where it names no videos, each row has one of its own."""
    reading = Reading.of(log, ReadConfig(min_views=1, columns={"video_id": "user_id", "click_score": "click_score"}))
    inputs = replace(reading.inputs, sources=reading.inputs.sources | {"video_id": Source("video_id")})
    if "video_id" not in inputs.parts[0].columns:
        inputs = replace(inputs, dataset=Dataset(prepare=lambda rows: rows.with_columns(video_id=rows.hash_rows())))
    return replace(reading, inputs=inputs)


def fit_core_with(
    engine: Engine,
    reading: Reading,
    sessions: SessionConfig | None,
    utility: UtilityConfig | None,
    count: int | None = None,
) -> CoreFit:
    """`fit_core` on any engine, in `count` partitions."""
    small_rows = SampleConfig().sample_views
    count, use = count or partition_count(reading.rows, small_rows), partial(_sums, utility or UtilityConfig())
    _, _, parts = first_pass(reading, sessions or SessionConfig(), engine, count, small_rows, use)
    ids, id_type = pl.concat(ids for ids, _ in parts), reading.inputs.parts[0].types.get("user_id")
    ids = ids.cast(id_type) if id_type and id_type.is_integer() else ids
    # One order of addition, so that the pooled fit is the same to the last bit however the work was divided.
    order = ids.arg_sort().to_numpy()
    sums = Sums.join([sums for _, sums in parts])[order]
    fits = (pl.Series(name, fit, nan_to_null=True) for name, fit in zip(COEFFICIENTS, fit_users(sums).T, strict=True))
    return CoreFit(fit_pooled(sums), pl.DataFrame([ids.gather(order), *fits]))


def _sums(utility: UtilityConfig, _part: int, views: pl.DataFrame, profiles: pl.DataFrame) -> tuple[pl.Series, Sums]:
    if "click_score" not in views.columns:
        raise InputError("The log's click_score is blank. Use `addictsim audit`, which fits a click model.")
    return profiles["user_id"], Sums.of(with_utility_terms(views, utility), halves=False)
