"""The core job in other tools, each in the fastest form that was found for it. Each returns `Fits`.

They are spared what AddictSim does besides: they check no value, keep no order among ties, and give no errors.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv

from addictsim.basics import Array
from addictsim.distributed.data import quiet

Fits = tuple[Array, pl.DataFrame]
"""The pooled a, b and w, and a table of `user_id`, `a`, `b` and `w`."""

COLUMNS = ["user_id", "timestamp", "watch_seconds", "duration_seconds", "click_score"]
GAP_MS, KEEP = 3_600_000, 0.1
CELLS = [(row, column) for row in range(3) for column in range(row, 4)]
SUMS = [f"m{row}{column}" for row, column in CELLS]
TIME_BITS = 40
"""A packed sort key holds milliseconds in these bits, which last 34 years, and the user above them."""


def read_csv(path: Path) -> pa.Table:
    """Arrow's reader parses times fastest, so Polars and pandas borrow it."""
    options = csv.ConvertOptions(include_columns=COLUMNS, column_types={"timestamp": pa.timestamp("ms")})
    return csv.read_csv(path, convert_options=options)


def solved(sums: pl.DataFrame) -> Fits:
    """By elimination on whole columns, which is faster than LAPACK on each user."""
    columns = sums.select(SUMS).to_numpy()
    aa, ab, aw, ay, bb, bw, by, ww, wy = np.vstack([columns, columns.sum(0)]).T
    with np.errstate(all="ignore"):
        bb, bw, by = bb - ab * ab / aa, bw - ab * aw / aa, by - ab * ay / aa
        w = (wy - aw * ay / aa - bw * by / bb) / (ww - aw * aw / aa - bw * bw / bb)
        b = (by - bw * w) / bb
        fits = np.array([(ay - ab * b - aw * w) / aa, b, w])
    return fits[:, -1], sums.select("user_id", a=fits[0, :-1], b=fits[1, :-1], w=fits[2, :-1])


def polars_packed(path: Path, dense: bool) -> Fits:
    """User and time in one sort key, and the stock from one exponential mean over all rows, corrected at each start."""
    col, log = pl.col, pl.DataFrame(read_csv(path)).lazy() if path.suffix == ".csv" else pl.scan_parquet(path)
    is_text, codes = log.collect_schema()["user_id"] == pl.String, pl.Categorical(pl.Categories.random())
    views = log.select(
        user=col.user_id.cast(codes) if is_text else col.user_id,
        time=col.timestamp.to_physical(),
        c=(1 + col.watch_seconds).log10(),
        y=col.click_score + (col.watch_seconds / col.duration_seconds).clip(upper_bound=1),
    )
    names = None
    if not (dense or is_text):
        views = views.collect().lazy()
        names = views.select(col.user.unique()).collect()
        views = views.join(names.with_row_index().lazy(), on="user").with_columns(user="index")
    # The ids are kept alive, as Polars forgets categories that no column holds.
    alive = pl.Series([], dtype=codes)
    key = col.user.to_physical().cast(pl.Int64) * 2**TIME_BITS + (col.time - 2**TIME_BITS)
    row, opens = pl.int_range(pl.len(), dtype=pl.Int32), (col.key.diff() > GAP_MS).fill_null(True)
    ordered = views.select("c", "y", key=key).sort("key").collect(engine="streaming").lazy()
    fading = pl.lit(pl.Series(KEEP ** np.arange(40))).gather((row - col.start).clip(upper_bound=39))
    scored = (
        ordered.with_columns(
            opens=opens, running=col.c.shift(fill_value=0).ewm_mean(alpha=1 - KEEP, adjust=False) / (1 - KEEP)
        )
        .with_columns(
            start=pl.when("opens").then(row).forward_fill(),
            end=pl.when(col.opens.shift(-1, fill_value=True)).then(row + 1).backward_fill(),
        )
        .select(
            "c",
            "y",
            user_id=col.key // 2**TIME_BITS,
            weight=1 / (col.end - col.start),
            stock=col.running - fading * pl.when("opens").then("running").forward_fill(),
        )
    )
    z = [col.c, col.c * col.c * -0.5, col.c * col.stock, col.y]
    products = {name: (col.weight * z[i] * z[j]).sum() for name, (i, j) in zip(SUMS, CELLS, strict=True)}
    sums = scored.set_sorted("user_id").group_by("user_id").agg(**products).collect(engine="streaming")
    if is_text:
        sums = sums.with_columns(col.user_id.cast(pl.UInt32).cat.to(alive.dtype).cast(pl.String))
    return solved(sums if names is None else sums.with_columns(user_id=names["user"].gather(sums["user_id"])))


def duckdb_packed(path: Path, dense: bool) -> Fits:
    """One sort by a packed key, then streaming windows, which take half the time of `PARTITION BY`.

    A window cannot recur, so the stock is cut off after 12 views, where the rest weighs under 1e-12.
    """
    import duckdb

    source = f"read_{path.suffix[1:]}($path)"
    user = "user_id" if dense else "code"
    terms = "epoch_ms(timestamp) AS time, log10(1 + watch_seconds) AS c, "
    terms += "click_score + least(watch_seconds / duration_seconds, 1) AS y"
    z = ["c", "(c * c * -0.5)", "(c * stock)", "y"]
    means = ", ".join(f"avg({z[i]} * {z[j]}) AS {name}" for name, (i, j) in zip(SUMS, CELLS, strict=True))
    lags = " + ".join(f"if(place >= {k}, {KEEP ** (k - 1)!r}::DOUBLE * lag(c, {k}) OVER (), 0)" for k in range(1, 13))
    query = f"""
        WITH views AS (SELECT user_id, {terms} FROM {source}),
        codes AS (SELECT user_id, row_number() OVER () AS code FROM (SELECT DISTINCT user_id FROM views)),
        ordered AS (
            SELECT ({user} << {TIME_BITS}) + time - {2**TIME_BITS} AS key, c, y
            FROM views {"" if dense else "JOIN codes USING (user_id)"} ORDER BY key),
        opened AS (
            SELECT *, key >> {TIME_BITS} AS user, coalesce(key - lag(key) OVER () > {GAP_MS}, true) AS opens,
                row_number() OVER () AS row
            FROM ordered),
        placed AS (
            SELECT *, row - max(if(opens, row, 0)) OVER (ROWS UNBOUNDED PRECEDING) AS place
            FROM opened),
        scored AS (SELECT user, row - place AS session, c, y, {lags} AS stock FROM placed),
        sessions AS (SELECT user, {means} FROM scored GROUP BY user, session),
        users AS (SELECT user AS {user}, sum(COLUMNS('^m')) FROM sessions GROUP BY 1)
        SELECT * FROM users {"" if dense else "JOIN codes USING (code)"}"""
    with duckdb.connect() as database:
        return solved(pl.DataFrame(database.sql(query, params={"path": str(path)}).to_arrow_table()))


def pandas_sklearn(path: Path, dense: bool, apply: bool = False) -> Fits:
    """Whole columns for sessions and the stock, then a `LinearRegression` for each user.

    That is fitted to slices of arrays with scikit-learn's checks off, or else in the usual way, by `groupby.apply`.
    """
    import pandas as pd
    import sklearn
    from sklearn.linear_model import LinearRegression

    def fit(x: Any, y: Any, weight: Any) -> Array:
        return LinearRegression(fit_intercept=False).fit(x, y, weight).coef_

    log = read_csv(path).to_pandas() if path.suffix == ".csv" else pd.read_parquet(path, columns=COLUMNS)
    user, ids = pd.factorize(log["user_id"])
    key = (user << TIME_BITS) + log["timestamp"].to_numpy().view(np.int64) - 2**TIME_BITS
    order = key.argsort()
    x, y, weight = _design(key[order], *(log[name].to_numpy()[order] for name in COLUMNS[2:]))
    if apply:
        users = pd.DataFrame(x, columns=list("abw")).assign(y=y, weight=weight).groupby(user[order])
        fits = users.apply(lambda own: fit(own[list("abw")], own["y"], own["weight"])).tolist()
    else:
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            fits = [fit(x[i:j], y[i:j], weight[i:j]) for i, j in pairwise([0, *np.bincount(user).cumsum()])]
    table = pl.DataFrame(np.array(fits), list("abw"), orient="row")
    return fit(x, y, weight), table.with_columns(user_id=pl.Series(ids.tolist()))


def ray_map_groups(path: Path, dense: bool) -> Fits:
    import ray

    def user_sums(views: dict[str, Array]) -> dict[str, Any]:
        time = views["timestamp"].astype("datetime64[ms]", copy=False).view(np.int64)
        order = time.argsort()
        x, y, weight = _design(time[order], *(views[name][order] for name in COLUMNS[2:]))
        moments = (x.T * weight) @ np.column_stack([x, y])
        return {"user_id": views["user_id"][:1], "sums": np.array([moments[np.triu_indices(3, m=4)].tobytes()], object)}

    log = (ray.data.read_csv if path.suffix == ".csv" else ray.data.read_parquet)(str(path)).select_columns(COLUMNS)
    quiet(log).context.execution_options.preserve_order = False
    groups = log.groupby("user_id", num_partitions=int(ray.cluster_resources()["CPU"]) * 2)
    users = groups.map_groups(user_sums, batch_format="numpy")
    table = pa.concat_tables(users.iter_batches(batch_size=None, batch_format="pyarrow"))
    sums = np.frombuffer(b"".join(table["sums"].to_pylist())).reshape(-1, 9)
    return solved(pl.DataFrame(sums, SUMS, orient="row").with_columns(user_id=pl.Series(table["user_id"])))


def _design(key: Array, watch: Array, duration: Array, click: Array) -> tuple[Array, Array, Array]:
    """X, y and the weights of views in order of a key that rises by milliseconds within a user."""
    from scipy.signal import lfilter

    opens = np.ones(len(key), bool)
    opens[1:] = key[1:] - key[:-1] > GAP_MS
    c, session = np.log10(1 + watch), opens.cumsum() - 1
    start, running = opens.nonzero()[0][session], lfilter([0.0, 1.0], [1.0, -KEEP], c)
    stock = running - KEEP ** (np.arange(len(c)) - start) * running[start]
    x = np.column_stack([c, -c * c / 2, c * stock])
    return x, click + np.minimum(watch / duration, 1), 1 / np.bincount(session)[session]
