"""The forecast of each user's days if nothing changes. It may use all persistence, whatever its cause.

Small networks give the chance of any use and the distribution of the day's minutes, from the user's past. They play
forward on their own answers, so a user who stays away becomes ever less likely to return.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from addictsim.addiction.days.calendar import DAY_MINUTES
from addictsim.addiction.days.outcomes import WEEK
from addictsim.basics import Array, InputError, Progress, no_progress
from addictsim.simulators.days.history import Day, Past, State
from addictsim.simulators.days.schedules import RealDays

MEMBERS = 8
MIN_DAYS = WEEK
MAX_TRAINING_DAYS = 600_000
"""Of single users. A larger past is sampled."""
_MIN_ACTIVE_DAYS = 100
_EDGES = np.concatenate([np.arange(19) / 20, [0.93, 0.95, 0.965, 0.98, 0.99, 0.995, 0.998, 1]])
"""The bins of an active day's minutes, as shares of such days. They are finer for the long days that limits cut."""
_STEPS = 16
SHORT_DAYS = 2 * WEEK
"""A shorter log cannot tell a weekday from the length of a history, and shows little of who leaves."""
_DATE_HALF_LIFE, _RECENCY_HALF_LIFE = 4.0, 21.0
"""In days: of what a date says about the coming ones, and of a day's weight in training."""


class TooFewDays(InputError):
    """The log does not show enough of its users' days to simulate them."""


@dataclass(frozen=True)
class SimulatedDay:
    """One day of each play: what was expected, and what was drawn."""

    active_chance: Array
    bins_nk: Array
    """The chance of each bin of minutes, given any use."""
    minutes: Array
    real_day: Array
    """As `RealDays.choose` gives it."""


@dataclass(frozen=True)
class DaySimulator:
    """Its members are refits to reweighted users."""

    weights: dict[str, Array]

    @property
    def typical_minutes(self) -> float:
        """The median of an active day."""
        return float(self.weights["typical"][0])

    def forecast(self, state: State, member: int) -> tuple[Array, Array]:
        """The chance of any use on the day that is about to start, and then the chance of each bin of minutes."""
        shared, own = self.weights, {name: self.weights[name][member] for name in _BY_MEMBER}
        inputs = (state.features().clip(*shared["limits"]) - shared["centre"]) * shared["scale"]
        hidden = np.maximum(inputs @ own["w0"] + own["b0"], 0)
        hidden += np.maximum(hidden @ own["w1"] + own["b1"], 0)
        out = hidden @ own["w_out"] + inputs @ own["w_linear"] + own["b_out"]
        logits_nk = out[:, 1:] @ shared["shapes"] + own["bins"]
        chances_nk = np.exp(logits_nk - logits_nk.max(1, keepdims=True))
        return state.seen * expit(out[:, 0]), chances_nk / chances_nk.sum(1, keepdims=True)

    def minutes_at(self, bins_nk: Array, levels_nq: Array) -> Array:
        """The quantiles of an active day's minutes."""
        below_nk, minutes_ks = np.cumsum(bins_nk, axis=1), self.weights["minutes"]
        bin_nq = (below_nk[:, None, :-1] < levels_nq[..., None]).sum(-1)
        below, chance = (np.take_along_axis(own, bin_nq, 1) for own in (below_nk, bins_nk))
        step = (_STEPS * (1 - (below - levels_nq) / chance.clip(1e-12))).clip(0, _STEPS - 1).astype(np.int64)
        return minutes_ks[bin_nq, step]

    def play(
        self, state: State, user: Array, real: RealDays, days: int, member: int, rng: np.random.Generator
    ) -> Iterator[SimulatedDay]:
        """Play these users' next days. A user may be listed many times, and `state` is left as it is."""
        state = state[user]
        for _ in range(days):
            active_chance, bins_nk = self.forecast(state, member)
            active, levels = rng.random(len(user)) < active_chance, rng.random((len(user), 1), np.float32)
            minutes = active * self.minutes_at(bins_nk, levels)[:, 0]
            real_day, today = real.choose(user, state.day, minutes, rng)
            state.add(today, self.typical_minutes)
            yield SimulatedDay(active_chance, bins_nk, minutes, real_day)

    def away_chances(self, state: State, days: int) -> Array:
        """User × day: the chance of no use from the cut to the end of that day."""
        state, nothing = state[np.arange(len(state))], Day(*np.zeros((3, len(state))))
        idle_mud = np.empty((MEMBERS, len(state), days))
        for day in range(days):
            idle_mud[..., day] = [1 - self.forecast(state, member)[0] for member in range(MEMBERS)]
            state.add(nothing, self.typical_minutes)
        return np.cumprod(idle_mud, axis=2).mean(0)

    def save(self, path: Path) -> None:
        """As safetensors."""
        save_file({name: np.ascontiguousarray(own, np.float32) for name, own in self.weights.items()}, path)

    @classmethod
    def load(cls, path: Path) -> DaySimulator:
        """What `save` wrote."""
        return cls(load_file(path))


_BY_MEMBER = ("w0", "b0", "w1", "b1", "w_out", "w_linear", "b_out", "bins")


def fit_days(past: Past, seed: int, progress: Progress = no_progress) -> DaySimulator:
    """Learn from every day that follows a user's first."""
    from addictsim.simulators.days.network import Examples, train_networks  # PyTorch takes seconds to import

    rng, minutes_ud = np.random.default_rng([seed, 11]), past.use.minutes_ud
    known_ud = np.cumsum(minutes_ud > 0, axis=1) > (minutes_ud > 0)
    active = np.sort(minutes_ud[known_ud & (minutes_ud > 0)]).clip(max=DAY_MINUTES)
    if past.days < MIN_DAYS or len(active) < _MIN_ACTIVE_DAYS:
        raise TooFewDays(
            f"A simulator over days needs {MIN_DAYS} whole days, and {_MIN_ACTIVE_DAYS} days on which a user came "
            f"back. The log has {past.days} and {len(active):,}."
        )
    edges, typical = np.unique(np.quantile(active, _EDGES[1:-1], method="lower")), float(np.median(active))
    edges = edges[edges < active[-1]]
    minutes_ks = np.stack([_step_means(own) for own in np.split(active, np.searchsorted(active, edges, "right"))])

    recency_d = 0.5 ** (np.arange(past.days)[::-1] / _RECENCY_HALF_LIFE)
    wanted_d = recency_d * MAX_TRAINING_DAYS / (known_ud.sum(0) @ recency_d)
    known_ud &= rng.random(known_ud.shape) < wanted_d
    column, user = np.nonzero(known_ud.T)
    inputs = np.concatenate(
        [state[rows].features() for rows, state in zip(known_ud.T, past.replay(typical), strict=False)]
    )
    limits, centre, spread = np.stack([inputs.min(0), inputs.max(0)]), inputs.mean(0, float), inputs.std(0, float)
    scale = 1 / spread.clip(0.1)
    if past.days < SHORT_DAYS:
        scale[-WEEK:] = 0  # the weekdays
    inputs -= centre
    inputs *= scale
    minutes, date = minutes_ud[user, column], past.cut[user] - past.days + column
    weight_nm = rng.dirichlet(np.ones(MEMBERS), len(past))[user] * wanted_d.clip(1)[column, None]
    weight_nm = (weight_nm / weight_nm.mean()).astype(np.float32)
    examples = Examples(
        inputs, np.where(minutes > 0, np.searchsorted(edges, minutes), -1), date - date.min(), weight_nm
    )
    shapes_sk = _shapes(minutes_ks.mean(1), np.bincount(np.searchsorted(edges, active)))
    weights = train_networks(examples, shapes_sk, seed, progress)
    weights["b_out"][:, 0, :2] += _coming_dates(weights.pop("dates"))
    weights |= {"limits": limits, "centre": centre, "scale": scale, "shapes": shapes_sk, "minutes": minutes_ks}
    return DaySimulator(
        {name: own.astype(np.float32) for name, own in (weights | {"typical": np.array([typical])}).items()}
    )


def _step_means(values: Array) -> Array:
    """The means of equal shares of sorted values, so that a draw among them keeps the mean of the longest days."""
    total = np.append(0, np.cumsum(values))
    ends = np.interp(np.linspace(0, len(values), _STEPS + 1), np.arange(len(total)), total)
    return np.diff(ends) * _STEPS / len(values)


def _shapes(minutes_k: Array, counts_k: Array) -> Array:
    """Smooth curves over the bins, by which a user's days may differ from all. They are orthonormal over real days.

    Minutes are in their span, so the fit gets each kind of user's mean minutes right, and not only their logarithm.
    """
    root = np.sqrt(minutes_k / np.average(minutes_k, weights=counts_k))
    rank = (np.cumsum(counts_k) - counts_k / 2) / counts_k.sum()
    curves = [np.ones_like(root), root, np.log(root), root**2, np.cos(2 * np.pi * rank), np.cos(3 * np.pi * rank)]
    weight = np.sqrt(counts_k / counts_k.sum())[:, None]
    basis, triangle = np.linalg.qr(weight * np.stack(curves, axis=1))
    shapes_sk = np.zeros((len(curves) - 1, len(root)), np.float32)
    shapes_sk[: basis.shape[1] - 1] = (basis * np.sign(np.diag(triangle)) / weight).T[1:]
    return shapes_sk


def _coming_dates(effects_d2: Array) -> Array:
    """Member × 2: what the coming week does to everyone. The members differ by how far that has moved within a week.

    A trend goes on, the more so the longer it has been seen. Of the rest, only what neighbouring dates share lasts.
    """
    dates = len(effects_d2)
    ago = np.arange(dates)[::-1]
    weights = 0.5 ** (ago / _DATE_HALF_LIFE)
    weights /= weights.sum()
    slope, now = np.polyfit(-ago, effects_d2, 1, w=0.5 ** (ago / _RECENCY_HALF_LIFE / 2))
    rest_d2, lag = effects_d2 - (now - ago[:, None] * slope), weights @ ago
    trend = now + slope * (dates / (dates + 4 * WEEK) * (lag + (WEEK + 1) / 2) - lag)
    passing = np.minimum((np.diff(rest_d2, axis=0) ** 2).mean(0) / 2, rest_d2.var(0))
    lasting = rest_d2.var(0) - passing
    expected = trend + lasting / (lasting + passing * (weights**2).sum() + 1e-12) * (weights @ rest_d2)
    # The weekdays' means were taken out, which leaves `passing` this share of what it was.
    moves, left = max(dates - WEEK, 1), max(dates - WEEK, 1) / dates
    moved = (((rest_d2[WEEK:] - rest_d2[:-WEEK]) ** 2).sum(0) / moves / 2 - passing / left).clip(0)
    contrasts_m = np.linspace(-1, 1, MEMBERS) / np.linspace(-1, 1, MEMBERS).std()
    return expected + np.sqrt(moved) * contrasts_m[:, None]
