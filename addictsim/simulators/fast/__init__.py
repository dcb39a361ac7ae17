"""The fast simulator: an ensemble of small networks for the watch-time bin, over linear models of C and of leaving."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from addictsim.basics import Array, Progress, in_threads, no_progress
from addictsim.logs.sessions import Split
from addictsim.simulators.config import VALIDATION_VIEWS, FastConfig
from addictsim.simulators.fast.forward import CLAMP, Weights, forward
from addictsim.simulators.features import FEATURE_NAMES, HISTORY_OF_GRIP, Features
from addictsim.simulators.features.bins import to_absolute, to_relative
from addictsim.simulators.features.effects import on_history
from addictsim.simulators.interface import Context, Follower, Forecast, Logged
from addictsim.simulators.linear import fit_linear, fit_logistic, standardisation
from addictsim.stats.instruments import InstrumentSums

_CHUNK, _LN_10 = 4096, math.log(10)
_FULL, _GRIP, _PATIENCE = map(FEATURE_NAMES.index, ("full_consumption", "grip", "patience"))
_VIDEO_VIEWS, _VIDEO_ERRORS = FEATURE_NAMES.index("video_views"), 4096
_NEVER_DROPPED = ["same_category", "grip", "user_consumption", "user_leave", "log_position"]
_NEVER_DROPPED += ["last_surprise", "session_surprise", "own_minutes", "own_stock"]
"""What policies act through, and what would be mistaken for that if it were left out. A weak effect of these is
estimated, with its uncertainty, rather than set to zero."""
_NOT_FITTED = ["log_minutes", "long_stock", "last_consumption", "relative_risk", "patience", "last_grip", "grip_stock"]
"""A policy moves these, and a fit would give them some of the credit for the user's mood or character."""
_EARLIER_VIEWS = [name for name in FEATURE_NAMES if name.startswith("user_") and name.endswith("_views")]
"""Kept out of leaving. In training rows a high count marks a heavy user, but by the test everyone's count has grown."""
_FLOOR, _BROAD_FLOOR = 0.005, 0.2
"""The least prior spread of a coefficient, in logits for one standard deviation of its feature."""
_LEAVING_DOUBT = 0.5
"""The prior spread of the error in the fitted log odds of leaving for each unit of grip."""


@dataclass(frozen=True)
class FastSimulator:
    """A `Simulator` whose members are refits to reweighted users."""

    weights: dict[str, Array]
    """The fields of `forward.Weights`."""

    @property
    def members(self) -> int:
        """See `Simulator`."""
        return len(self.weights["w0"])

    def forecast(self, features_nf: Array, member: Array, tilt: Array | None = None) -> Forecast:
        """Each row by its own member. A row's forecast does not depend on the others, to the last bit."""
        rows = np.ascontiguousarray(features_nf, np.float32), np.ascontiguousarray(member, np.int64)
        if features_nf.shape[1] != len(self.weights["centre"]) or not ((member >= 0) & (member < self.members)).all():
            raise ValueError("The features or members are not those that this simulator was fitted with.")
        tilt = np.zeros(len(member), np.float32) if tilt is None else tilt
        return Forecast(*forward(Weights(**self.weights), *rows, _FULL, tilt))

    def replay(self, context: Context) -> Forecast:
        """See `Simulator`."""
        watch_nk, log_odds_nk = np.zeros((2, len(context), len(self.weights["relative"])), np.float32)
        for member in range(self.members):
            own = self.forecast(context.features, np.full(len(context), member))
            watch_nk += own.watch_nk
            # The mean of small chances would lie above the fit to all users, which is the one that is calibrated.
            log_odds_nk += np.log(own.leave_nk / np.maximum(1 - own.leave_nk, 1e-7))
        return Forecast(watch_nk / self.members, 1 / (1 + np.exp(-log_odds_nk / self.members)))

    def follow(self, member: Array) -> Follower:
        """Each member gets each video's effect wrong in its own way, by as much as the video's views allow."""
        errors_mv, prior = self.weights["video_errors"], self.weights["video_prior"]

        def forecast(rows: Array, context: Context) -> Forecast:
            views = np.expm1(context.features[:, _VIDEO_VIEWS])
            error = errors_mv[member[rows], context.showing.video % errors_mv.shape[1]]
            return self.forecast(context.features, member[rows], error * np.sqrt(views) / (views + prior))

        return forecast

    def save(self, path: Path) -> None:
        """As safetensors."""
        save_file(self.weights, path)

    @classmethod
    def load(cls, path: Path) -> FastSimulator:
        """Stored weights that lack the features of grip, or the videos' errors, give them no effect."""
        weights = load_file(path)
        weights = _no_video_errors(len(weights["w0"])) | weights
        missing = HISTORY_OF_GRIP[:1] * (len(FEATURE_NAMES) - len(weights["centre"]))
        axes = {"centre": 0, "scale": 0, "w0": 1, "tilt": 1, "leave": 1}
        return cls(weights | {name: np.insert(weights[name], missing, 0, axis) for name, axis in axes.items()})


def _no_video_errors(members: int) -> dict[str, Array]:
    return {"video_errors": np.zeros((members, 1), np.float32), "video_prior": np.ones(1, np.float32)}


def fit_fast(
    basis: Features, views: pl.DataFrame, config: FastConfig, seed: int, progress: Progress = no_progress
) -> FastSimulator:
    """Fit the linear models, then the networks on top, then restore the linear effects that the networks shrank.

    `views` is the log that `basis` was fitted to. What earlier grip does is not fitted here, but taken from the basis.
    """
    from addictsim.simulators.fast.network import Examples, train_networks  # PyTorch takes seconds to import

    rng, logged, bins = np.random.default_rng(seed), basis.logged(views), len(basis.bins)
    train = logged.sample(Split.TRAIN, config.max_views, rng)
    validation = logged.sample(Split.VALIDATION, min(config.max_views, VALIDATION_VIEWS), rng)
    full, (centre, scale) = train.context.features[:, _FULL], standardisation(train.context.features)
    relative = np.bincount(train.bin, to_relative(train.consumption, full), bins)
    relative = relative / np.maximum(np.bincount(train.bin, minlength=bins), 1)
    # Each member sees the users with other weights (a Bayesian bootstrap), as if fitted to another sample of them.
    # Every user's weights average 1, so the members together count everyone alike.
    weight_mu = (config.members * rng.dirichlet(np.ones(config.members), logged.context.showing.user.max() + 1)).T
    floor = np.where(np.isin(FEATURE_NAMES, _NEVER_DROPPED), _BROAD_FLOOR, _FLOOR)

    fitted = np.append(~np.isin(FEATURE_NAMES, _NOT_FITTED) & (scale > 0), True)
    informs_leaving = fitted & np.append(~np.isin(FEATURE_NAMES, _EARLIER_VIEWS), True)
    informs_watching = fitted & (np.arange(len(fitted)) != _GRIP)  # grip holds the carry-over
    contrasts_4m = _contrasts(4, config.members)
    carried_mf, held_mf = _given_slopes(basis, scale, contrasts_4m[1:])

    def standardised(own: Logged) -> Array:
        inputs = np.ones((len(own), len(centre) + 1), np.float32)
        np.subtract(own.context.features, centre.astype(np.float32), out=inputs[:, :-1])
        inputs *= np.append(scale, 1).astype(np.float32)
        return inputs.clip(-CLAMP, CLAMP, out=inputs)

    def leave_inputs(own: Logged, own_inputs: Array) -> Array:
        c = to_absolute(relative[own.bin], own.context.features[:, _FULL])[:, None] - 1
        parts = [own.bin[:, None] == np.arange(bins), c, c * c, own_inputs * informs_leaving]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def weights_of(own: Logged) -> Array:
        return weight_mu.astype(np.float32)[:, own.context.showing.user]

    inputs, weight_mn, free = standardised(train), weights_of(train), np.append(floor, 10.0)
    noise = max(train.consumption.std(), 1e-6)
    target = (train.consumption - train.consumption.mean() - inputs @ carried_mf.mean(0)) / noise
    index_mf = fit_linear(inputs * informs_watching, target, np.ones(len(train)), weight_mn, free) + carried_mf / noise
    index_mf /= max((inputs @ index_mf.mean(0)).std(), 0.1)
    # A session ends only once, so leaving is short of data. Its model needs no early stopping, and takes both splits.
    before = np.flatnonzero(logged.split != Split.TEST)
    earlier = logged[before[:: 1 + len(before) // config.max_views]]
    leave_floor = np.concatenate([np.full(bins, 0.02), [0.1, 0.02], free])
    own = standardised(earlier)
    offset = own @ held_mf.mean(0)
    leave_mf = fit_logistic(leave_inputs(earlier, own), earlier.left, weights_of(earlier), leave_floor, offset)
    del earlier, own

    def examples(own: Logged, own_inputs: Array) -> Examples:
        linear = (
            index_mf.astype(np.float32) @ own_inputs.T,
            leave_mf.astype(np.float32) @ leave_inputs(own, own_inputs).T + held_mf @ own_inputs.T,
        )
        networked = own_inputs[:, :-1] * informs_watching[:-1]
        return Examples(networked, *linear, own.bin, own.left.astype(np.float32), weights_of(own))

    held_out = examples(validation, standardised(validation))
    net = train_networks(examples(train, inputs), held_out, bins, config, seed, progress)
    through_index = index_mf[..., None] * net["w_index"]
    weights = {
        "centre": centre,
        "scale": scale,
        "relative": relative,
        "w0": net["w0"] * informs_watching[:-1, None] + through_index[:, :-1],
        "b0": net["b0"][:, 0] + through_index[:, -1],
        "w1": net["w1"],
        "b1": net["b1"][:, 0],
        "w_out": net["w_out"],
        "b_watch": net["b_watch"][:, 0],
        "tilt": np.zeros_like(index_mf),
        "leave": leave_mf[:, bins + 2 :] + held_mf,
        "leave_bins": leave_mf[:, : bins + 2],
    }
    weights = {name: np.ascontiguousarray(values, np.float32) for name, values in weights.items()}
    weights |= _no_video_errors(config.members)

    mean_mn, response_mn, chance_mn = _moments(FastSimulator(weights), train)
    response, ones = response_mn.mean(0), np.ones(len(train))
    # The tilt adds what the networks lost of the carry-over. It then fits seconds, as those are what studies add up.
    carriers = np.isin(np.arange(len(fitted)), HISTORY_OF_GRIP)
    kept_mf = fit_linear(inputs * (informs_watching | carriers), mean_mn, ones, ones, np.full(len(fitted), 10.0))
    tilt_mf = ((carried_mf - carriers * kept_mf) / response.mean()).astype(np.float32)
    residual_mn = (10 ** (train.consumption - mean_mn) - 1) / _LN_10 - response * (tilt_mf @ inputs.T)
    residual_mn -= residual_mn.mean(1, keepdims=True)
    weights["tilt"] += tilt_mf + fit_linear(inputs * informs_watching, residual_mn, response, weight_mn, free)
    if scale[_GRIP]:
        weights["leave"][:, _GRIP] += _leaving_corrections(train, chance_mn, contrasts_4m[0]) / scale[_GRIP]
    errors_mv = rng.standard_normal((config.members, _VIDEO_ERRORS), np.float32)
    weights["video_errors"] = (errors_mv - errors_mv.mean(0)) / np.sqrt(response.mean())
    weights["video_prior"] = basis.habits.tables["video.priors"][:1].clip(max=1e9).astype(np.float32)
    return FastSimulator(weights)


def _contrasts(count: int, members: int) -> Array:
    """Rows with mean 0 and standard deviation 1, and as unrelated as this many members allow."""
    waves = 1 + np.arange(count)[:, None] % (members - 1)
    return np.sqrt(2) * np.cos(np.pi * waves * (np.arange(members) + 0.5) / members)


def _given_slopes(basis: Features, scale: Array, contrasts_3m: Array) -> Array:
    """(C, log odds of leaving) × member × standardised feature. The members differ by what the log leaves open."""
    amounts, doubts = basis.effects.amounts_32.T[..., None]
    slopes_2mf, (last, stock) = np.zeros((2, contrasts_3m.shape[1], len(scale) + 1), np.float32), HISTORY_OF_GRIP
    carried_mf, held_mf = slopes_2mf
    carried_mf[:, last], carried_mf[:, stock], held_mf[:, stock] = on_history(amounts + doubts * contrasts_3m)
    held_mf[:, _PATIENCE] = -1  # by its definition
    slopes_2mf[..., :-1] /= np.where(scale > 0, scale, np.inf)
    return slopes_2mf


def _leaving_corrections(train: Logged, chance_mn: Array, contrast_m: Array) -> Array:
    """What each member's slope on grip lacks for a lucky video to change leaving by as much as it does in the log."""
    user, grip = train.context.showing.user, train.context.features[:, _GRIP]
    clusters, cell, corrections = np.arange(user.max() + 1), np.where(train.luck == 0, -1, 0), []
    for chance, contrast in zip(chance_mn.astype(float), contrast_m, strict=True):
        series = train.luck.astype(float), (grip - grip.mean()) * chance * (1 - chance), train.left - chance
        found = InstrumentSums.of(*series, user, clusters, cell, 1, len(clusters))[0].fit()
        trust = 1 / (1 + (found.standard_error / _LEAVING_DOUBT) ** 2) if found else 0.0
        corrections.append((trust * found.value if found else 0.0) + contrast * _LEAVING_DOUBT * np.sqrt(1 - trust))
    return np.array(corrections)


def _moments(simulator: FastSimulator, logged: Logged) -> tuple[Array, Array, Array]:
    """Member × view: the C of the mean seconds, its slope on the tilt, and the chance of leaving given the bin."""
    relative = to_relative(logged.consumption, logged.context.features[:, _FULL])
    counts = np.bincount(logged.bin, minlength=len(simulator.weights["relative"])).clip(1)
    typical = np.log10(np.bincount(logged.bin, 10**relative, len(counts)).clip(1) / counts).astype(np.float32)

    def moments(rows: Array) -> Array:
        features, bins = logged.context.features[rows], logged.bin[rows]
        centres_nk = to_absolute(typical, features[:, _FULL, None])
        found_3mn, seconds_nk = np.empty((3, simulator.members, len(rows)), np.float32), 10**centres_nk
        for member in range(simulator.members):
            forecast = simulator.forecast(features, np.full(len(rows), member))
            weighted_nk, chance = forecast.watch_nk * seconds_nk, forecast.leave_nk[np.arange(len(rows)), bins]
            seconds = weighted_nk.sum(1)
            response = np.einsum("nk,nk->n", weighted_nk / seconds[:, None] - forecast.watch_nk, centres_nk) / _LN_10
            found_3mn[:, member] = np.log10(seconds), response.clip(1e-6), chance
        return found_3mn

    chunks = np.array_split(np.arange(len(logged)), 1 + len(logged) // _CHUNK)
    return tuple(np.concatenate(list(in_threads(moments, chunks)), axis=2))
