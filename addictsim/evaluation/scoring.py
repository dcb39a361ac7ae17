"""Forecast the held-out views with each simulator, and score the forecasts with intervals and paired tests by user."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from addictsim.addiction.groups import Levels
from addictsim.addiction.utility import Sums, fit_pooled, to_consumption, to_seconds, with_utility_terms
from addictsim.addiction.utility.curve import Band, Extent, trace_curve
from addictsim.basics import Array, Progress, Rows
from addictsim.evaluation import (
    ERRORS,
    PARTS,
    Difference,
    Errors,
    Evaluation,
    GridCell,
    PartScores,
    Reproduction,
    Scores,
    SimulatorScores,
    Totals,
)
from addictsim.logs.sessions import Split, session_index
from addictsim.simulators.baselines import LEVELS, MEDIAN
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Context, Logged, Simulator
from addictsim.simulators.own import OwnSimulator
from addictsim.simulators.rollout import Feeds, Sessions, steps, streams
from addictsim.simulators.totals import total_errors
from addictsim.stats.intervals import ClusteredEstimate, Interval
from addictsim.stats.small_groups import MIN_USERS, is_small, shown_groups

XAUC_PAIRS = 500_000


@dataclass(frozen=True)
class ForecastErrors(Rows):
    """For each view of whole sessions."""

    user: Array
    session: Array
    """Unique across users."""
    error: Array
    crps: Array

    def estimates(self) -> dict[str, ClusteredEstimate]:
        """Each error of `ERRORS`, with every user's influence on it."""
        _, user = np.unique(self.user, return_inverse=True)
        _, first, session = np.unique(self.session, return_index=True, return_inverse=True)
        found = {"crps": ClusteredEstimate.mean(self.crps, user)}
        for level, error, owner in (
            ("video", self.error, user),
            ("session", np.bincount(session, self.error), user[first]),
        ):
            square = ClusteredEstimate.mean(error**2, owner)
            root = square.value**0.5
            found[f"{level}_mae"] = ClusteredEstimate.mean(np.abs(error), owner)
            found[f"{level}_rmse"] = ClusteredEstimate(root, square.influence / (2 * root or 1))
        return found

    def errors(self) -> Errors:
        """Those errors with their intervals."""
        found = self.estimates()
        intervals = {name: interval for name, estimate in found.items() if (interval := estimate.interval())}
        return Errors(views=len(self), intervals=intervals, **{name: own.value for name, own in found.items()})


def difference(one: ClusteredEstimate, other: ClusteredEstimate) -> Difference | None:
    """Paired: both errors are of the same rows. None with a single user."""
    gap = one - other
    return Difference(**dict(interval), p_value=gap.p_value()) if (interval := gap.interval()) else None


def crps(quantiles_nq: Array, truth: Array) -> Array:
    """Twice the mean pinball loss over evenly spaced quantiles, which are sorted along the last axis."""
    miss, levels = truth[..., None] - quantiles_nq, (np.arange(quantiles_nq.shape[-1]) + 0.5) / quantiles_nq.shape[-1]
    return 2 * np.maximum(levels * miss, (levels - 1) * miss).mean(-1)


def coverage(quantiles_nq: Array, truth: Array) -> Array:
    """A view that ties with several quantiles, as a zero does, is spread evenly over their levels."""
    below, tied = (quantiles_nq < truth[:, None]).mean(1), (quantiles_nq == truth[:, None]).mean(1)
    return ((LEVELS - below[:, None]) / tied.clip(1e-9)[:, None]).clip(0, 1).mean(0)


def xauc(predicted: Array, truth: Array, rng: np.random.Generator) -> float | None:
    """Over random pairs whose watch times differ. A tied prediction earns a half."""
    first, second = rng.integers(0, len(truth), (2, XAUC_PAIRS))
    order = np.sign(truth[first] - truth[second])
    agreement = (order * np.sign(predicted[first] - predicted[second]))[order != 0]
    return (1 + agreement.mean()) / 2 if len(agreement) else None


FREE_SESSION_VIEWS = 64
"""A session that runs free is cut to this length."""
CHUNK_VIEWS, OWN_CHUNK_VIEWS = 2000, 100_000
"""A user's own model is called once for each position of a chunk, so small chunks would make very many calls."""
NEW_USER_SHARE = 0.2
"""Sessions with about this share of the test views are forecast again as new users', but those of 40 users at least."""


@dataclass(frozen=True)
class HeldOut:
    """The test views, and how a simulator forecasts them."""

    basis: Features
    views: pl.DataFrame
    logged: Logged
    """Of the whole log, like `views`."""
    rows: Array
    """The test views that are forecast from their logged history."""
    free_rows: Array
    """The fewer that are also played on a simulator's own answers."""
    seed: int

    @classmethod
    def choose(cls, basis: Features, views: pl.DataFrame, limit: int, free_limit: int, seed: int) -> HeldOut:
        """Sample whole test sessions, up to these numbers of views."""
        logged = basis.logged(views)
        rows, free_rows = (
            logged.session_rows(Split.TEST, most, np.random.default_rng([seed, 4]), longest)
            for most, longest in ((limit, limit), (free_limit, FREE_SESSION_VIEWS))
        )
        return cls(basis, views, logged, rows, free_rows, seed)

    @cached_property
    def new_user_places(self) -> Array:
        """Places in `rows`: the first session there of random users. No session, if it would be too few to show."""
        context = self.logged.context
        user, session = context.showing.user[self.rows], session_index(context.position[self.rows])
        order = np.random.default_rng([self.seed, 6]).permutation(session[np.unique(user, return_index=True)[1]])
        enough = int(np.searchsorted(np.cumsum(np.bincount(session)[order]), NEW_USER_SHARE * len(user)))
        return np.flatnonzero(np.isin(session, order[: max(enough, 2 * MIN_USERS)]) & (len(order) >= MIN_USERS))

    @cached_property
    def new_users(self) -> Context:
        """Those sessions, with nothing known of their users."""
        rows = self.rows[self.new_user_places]
        return self.basis.of_new_users(self.views, rows).context if len(rows) else self.logged.context[rows]

    def forecast(self, simulator: Simulator, progress: Progress) -> dict[str, Array]:
        """What `predict` gives, and for `free_rows`: `free_quantiles`, drawn `free_consumption` and `total_crps`."""
        is_own = isinstance(simulator, OwnSimulator)

        def replay(context: Context) -> Array:
            starts, size = np.flatnonzero(context.position == 0), OWN_CHUNK_VIEWS if is_own else CHUNK_VIEWS
            quantiles = []
            for rows in np.split(np.arange(len(context)), starts[np.flatnonzero(np.diff(starts // size)) + 1]):
                chunk = context[rows]
                forecast = simulator.replay(chunk)
                quantiles.append(forecast.invert(self.basis.bins, LEVELS, chunk.showing.duration_seconds)[1])
                progress(rows[-1] + 1, len(context) + len(self.free_rows))
            return np.concatenate(quantiles)

        # A user's own model is promised the id of a user that it has been fitted to.
        found = {"quantiles": replay(self.logged.context[self.rows])} if is_own else self.predict(replay)
        return found | self._run_free(simulator)

    def predict(self, quantiles_of: Callable[[Context], Array]) -> dict[str, Array]:
        """`quantiles` for `rows`, and `new_user_quantiles` for `new_users`, from one call."""
        quantiles = quantiles_of(Context.join([self.logged.context[self.rows], self.new_users]))
        return {"quantiles": quantiles[: len(self.rows)], "new_user_quantiles": quantiles[len(self.rows) :]}

    def curve(self, free_consumption: Array) -> list[Band]:
        """Fig. 6, had the sessions that run free been watched like this."""
        scores = self.basis.clicks.score(self.logged.context.showing[self.free_rows])
        views = self.views[self.free_rows].with_columns(watch_seconds=to_seconds(free_consumption), click_score=scores)
        views = with_utility_terms(views, self.basis.utility)
        return trace_curve(views, fit_pooled(Sums.of(views)), Extent.of(views)).by_session_minutes

    def _run_free(self, simulator: Simulator) -> dict[str, Array]:
        context = self.logged.context[self.free_rows]
        starts = np.flatnonzero(context.position == 0)
        feeds, index = Feeds(context.showing, starts, np.diff(starts, append=len(context))), np.arange(len(starts))
        sessions = Sessions(self.basis, simulator, streams(self.seed, index), index % simulator.members)
        quantiles, consumption = np.empty((len(context), len(LEVELS))), np.empty(len(context))
        for step in steps(sessions, feeds, leaving=False):
            rows = starts[step.rows] + step.context.position
            quantiles[rows] = step.forecast.invert(self.basis.bins, LEVELS, step.context.showing.duration_seconds)[1]
            consumption[rows] = step.consumption
        totals = total_errors(self.basis, simulator, self.logged[self.free_rows], self.seed)
        return {"free_quantiles": quantiles, "free_consumption": consumption, "total_crps": totals}


def score_all(held_out: HeldOut, forecasts: Mapping[str, dict[str, Array]], groups: dict[str, Levels]) -> Evaluation:
    """Score every simulator's forecasts of the same views."""
    logged, test = held_out.logged, held_out.logged.context[held_out.rows]
    on_history = _score(held_out, held_out.rows, {name: f["quantiles"] for name, f in forecasts.items()}, groups)
    free = {name: forecast for name, forecast in forecasts.items() if "free_quantiles" in forecast}
    running_free = _score(held_out, held_out.free_rows, {name: f["free_quantiles"] for name, f in free.items()}, {})
    for name, totals in _score_totals(held_out, free).items():
        running_free[name] = running_free[name].model_copy(update={"totals": totals})
    curves = {name: held_out.curve(forecast["free_consumption"]) for name, forecast in free.items()}
    parts = _score_parts(held_out, forecasts)
    return Evaluation(
        views=len(test),
        sessions=int((test.position == 0).sum()),
        users=len(np.unique(test.showing.user)),
        free_users=len(np.unique(logged.context.showing.user[held_out.free_rows])),
        held_out_views=int((logged.split == Split.TEST).sum()),
        levels=LEVELS.tolist(),
        logged_curve=held_out.curve(logged.consumption[held_out.free_rows]),
        simulators={
            name: SimulatorScores(
                **dict(scores), free_running=running_free.get(name), curve=curves.get(name, []), parts=parts[name]
            )
            for name, scores in on_history.items()
        },
    )


def prediction_table(held_out: HeldOut, forecasts: Mapping[str, dict[str, Array]]) -> pl.DataFrame:
    """predictions.parquet: the predictive median of every view, given its logged history."""
    views = held_out.views[held_out.rows].select(
        "user_id", "video_id", "timestamp", "session", "position", "watch_seconds"
    )
    truth = held_out.logged.consumption[held_out.rows]
    return pl.concat(
        views.select(pl.lit(name).alias("simulator"), pl.all()).with_columns(
            predicted_seconds=to_seconds(forecast["quantiles"][:, MEDIAN]), crps=crps(forecast["quantiles"], truth)
        )
        for name, forecast in forecasts.items()
    )


def _score(held_out: HeldOut, rows: Array, quantiles: dict[str, Array], groups: dict[str, Levels]) -> dict[str, Scores]:
    truth, user = held_out.logged.consumption[rows], held_out.logged.context.showing.user[rows]
    errors = {name: errors_of(held_out.logged, rows, q) for name, q in quantiles.items()}
    estimates = {name: own.estimates() for name, own in errors.items()}
    members = {attribute: _members(levels, user) for attribute, levels in groups.items()}
    scores = {}
    for name, q in quantiles.items():
        rng = np.random.default_rng([held_out.seed, 5])
        seconds = replace(errors[name], error=to_seconds(q[:, MEDIAN]) - to_seconds(truth)).estimates()
        by_group: dict[str, dict[str, Errors]] = {
            attribute: {label: errors[name][inside].errors() for label, inside in masks.items()}
            for attribute, masks in members.items()
            if masks
        }
        scores[name] = Scores(
            **dict(errors[name].errors()),
            **{f"{error}_seconds": seconds[error].value for error in ERRORS if error != "crps"},
            xauc=xauc(q[:, MEDIAN], truth, rng),
            coverage=coverage(q, truth).tolist(),
            mean_ratio=q.mean() / truth.mean() if truth.mean() else None,
            spread_ratio=q.std() / truth.std() if truth.std() else None,
            versus=_versus(name, estimates),
            groups=by_group,
        )
    return scores


def _score_totals(held_out: HeldOut, forecasts: Mapping[str, dict[str, Array]]) -> dict[str, Totals]:
    context = held_out.logged.context[held_out.free_rows]
    user = context.showing.user[context.position == 0]
    # A forecast that a release stored has none.
    found = {
        name: ClusteredEstimate.mean(own["total_crps"], user) for name, own in forecasts.items() if "total_crps" in own
    }
    return {
        name: Totals(
            crps=own.value,
            interval=own.interval(),
            versus={other: gap for other in found if other != name and (gap := difference(own, found[other]))},
        )
        for name, own in found.items()
    }


def _score_parts(held_out: HeldOut, forecasts: Mapping[str, dict[str, Array]]) -> dict[str, dict[str, PartScores]]:
    """By simulator, then by part."""
    logged, rows, again = held_out.logged, held_out.rows, held_out.new_user_places
    whole = {name: errors_of(logged, rows, own["quantiles"]) for name, own in forecasts.items()}
    user, is_new = logged.context.showing.user[rows], held_out.basis.popularity[logged.context.showing.video[rows]] == 0
    sides = {"known_videos": ~is_new, "new_videos": is_new}
    errors: dict[str, dict[str, ForecastErrors]] = {}
    # Either side could be had from the whole and the other.
    if not any(is_small(len(np.unique(user[inside]))) for inside in sides.values()):
        errors |= {part: {n: own[inside] for n, own in whole.items()} for part, inside in sides.items() if inside.any()}
    if len(again):
        hidden = {name: own["new_user_quantiles"] for name, own in forecasts.items() if "new_user_quantiles" in own}
        errors["new_users"] = {name: errors_of(logged, rows[again], q) for name, q in hidden.items()}
        if not is_small(len(np.unique(np.delete(user, again)))):
            errors["known_users"] = {name: own[again] for name, own in whole.items()}
    scores: dict[str, dict[str, PartScores]] = {name: {} for name in forecasts}
    for part in filter(errors.__contains__, PARTS):
        estimates = {name: own.estimates() for name, own in errors[part].items()}
        for name, own in errors[part].items():
            known = errors.get("known_users") if part == "new_users" else None
            scores[name][part] = PartScores(
                **dict(own.errors()),
                users=len(np.unique(own.user)),
                versus=_versus(name, estimates),
                versus_known=_differences(estimates[name], known[name].estimates()) if known else {},
            )
    return scores


def errors_of(logged: Logged, rows: Array, quantiles_nq: Array) -> ForecastErrors:
    """Of a forecast of these rows, which are whole sessions."""
    truth, session = logged.consumption[rows], session_index(logged.context.position[rows])
    user = logged.context.showing.user[rows]
    return ForecastErrors(user, session, quantiles_nq[:, MEDIAN] - truth, crps(quantiles_nq, truth))


def _versus(name: str, estimates: dict[str, dict[str, ClusteredEstimate]]) -> dict[str, dict[str, Difference]]:
    return {other: _differences(estimates[name], theirs) for other, theirs in estimates.items() if other != name}


def _differences(own: dict[str, ClusteredEstimate], theirs: dict[str, ClusteredEstimate]) -> dict[str, Difference]:
    return {error: gap for error in ERRORS if (gap := difference(own[error], theirs[error]))}


def _members(levels: Levels, user: Array) -> dict[str, Array]:
    """The views of each group that may be shown."""
    shown = shown_groups(np.bincount(levels.codes[np.unique(user)], minlength=len(levels.names))[:, None].tolist(), [0])
    return {name: levels.codes[user] == code for code, name in enumerate(levels.names) if shown[code]}


def compare_over_seeds(cells: list[GridCell], predictions: pl.DataFrame) -> Reproduction:
    """M2A against GRPO, from the stored predictions of each seed."""
    repeated = [cell for cell in cells if cell.part in ("strategy", "seed")]
    m2a, grpo = (
        [_stored_errors(predictions, cell.simulator).estimates() for cell in repeated if cell.strategy == strategy]
        for strategy in ("m2a", "grpo")
    )
    paired = bool(m2a and grpo) and predictions["user_id"].n_unique() > 1
    errors = ERRORS if paired else ()
    return Reproduction(
        cells=cells,
        seeds=len(m2a),
        m2a_minus_grpo={name: mean_gap([e[name] for e in m2a], [e[name] for e in grpo]) for name in errors},
        grpo={name: float(np.mean([e[name].value for e in grpo])) for name in errors},
    )


def _stored_errors(predictions: pl.DataFrame, simulator: str) -> ForecastErrors:
    rows = predictions.filter(pl.col.simulator == simulator)
    user, session = (
        rows.select(pl.struct(keys).rle_id()).to_series().to_numpy() for keys in (["user_id"], ["user_id", "session"])
    )
    predicted, logged = (to_consumption(rows[name].to_numpy()) for name in ("predicted_seconds", "watch_seconds"))
    return ForecastErrors(user, session, predicted - logged, rows["crps"].to_numpy())


def mean_gap(first: list[ClusteredEstimate], second: list[ClusteredEstimate]) -> Interval:
    """The mean over seeds of paired differences, with the uncertainty of both users and seeds."""
    pairs = list(zip(first, second, strict=True))
    gaps = np.array([one.value - other.value for one, other in pairs])
    mean = float(gaps.mean())
    over_users = Interval.clustered(mean, np.mean([one.influence - other.influence for one, other in pairs], axis=0))
    over_seeds = Interval.clustered(mean, (gaps - mean) / len(gaps)).high if len(gaps) > 1 else mean
    half = np.hypot(over_users.high - mean, over_seeds - mean)
    return Interval(mean=mean, low=mean - half, high=mean + half)
