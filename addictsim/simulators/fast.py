"""The fast simulator: an ensemble of small networks for the watch-time bin, over linear models of C and of leaving."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from addictsim.basics import Array, Progress, in_threads, no_progress
from addictsim.logs.sessions import Split
from addictsim.simulators.basis import FEATURE_NAMES
from addictsim.simulators.bins import to_absolute, to_relative
from addictsim.simulators.config import VALIDATION_VIEWS, FastConfig
from addictsim.simulators.forward import CLAMP, Weights, forward
from addictsim.simulators.interface import Context, Follower, Forecast, Logged
from addictsim.simulators.linear import fit_linear, fit_logistic

_CHUNK = 4096
_FULL = FEATURE_NAMES.index("full_consumption")
_NEVER_DROPPED = ["same_category", "expected_consumption", "user_consumption", "user_leave", "log_position"]
_NEVER_DROPPED += ["last_surprise", "session_surprise", "own_minutes", "own_stock"]
"""What policies act through, and what would be mistaken for that if it were left out. A weak effect of these is
estimated, with its uncertainty, rather than set to zero."""
_LINEAR_ONLY = ["log_minutes", "long_stock", "last_consumption"]
"""A network would share the effect of the user's own mood between these and their `own_` twins."""
_EARLIER_VIEWS = [name for name in FEATURE_NAMES if name.startswith("user_") and name.endswith("_views")]
"""Kept out of leaving. In training rows a high count marks a heavy user, but by the test everyone's count has grown."""
_FLOOR, _BROAD_FLOOR = 0.005, 0.2
"""The least prior spread of a coefficient, in logits for one standard deviation of its feature."""


@dataclass(frozen=True)
class FastSimulator:
    """A `Simulator` whose members are refits to reweighted users."""

    weights: dict[str, Array]
    """The fields of `forward.Weights`."""

    @property
    def members(self) -> int:
        """See `Simulator`."""
        return len(self.weights["w0"])

    def forecast(self, features_nf: Array, member: Array) -> Forecast:
        """Each row by its own member. A row's forecast does not depend on the others, to the last bit."""
        rows = np.ascontiguousarray(features_nf, np.float32), np.ascontiguousarray(member, np.int64)
        if features_nf.shape[1] != len(self.weights["centre"]) or not ((member >= 0) & (member < self.members)).all():
            raise ValueError("The features or members are not those that this simulator was fitted with.")
        return Forecast(*forward(Weights(**self.weights), *rows, _FULL))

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
        """See `Simulator`."""
        return lambda rows, context: self.forecast(context.features, member[rows])

    def save(self, path: Path) -> None:
        """As safetensors."""
        save_file(self.weights, path)

    @classmethod
    def load(cls, path: Path) -> "FastSimulator":
        """What `save` wrote."""
        return cls(load_file(path))


def fit_fast(
    logged: Logged, bins: int, config: FastConfig, seed: int, progress: Progress = no_progress
) -> FastSimulator:
    """Fit the linear models, then the networks on top, then restore the linear effects that the networks shrank."""
    from addictsim.simulators.network import Examples, train_networks  # PyTorch takes seconds to import

    rng = np.random.default_rng(seed)
    train = logged.sample(Split.TRAIN, config.max_views, rng)
    validation = logged.sample(Split.VALIDATION, min(config.max_views, VALIDATION_VIEWS), rng)
    features, full = train.context.features, train.context.features[:, _FULL]
    centre, spread = features.mean(0, dtype=float), features.std(0, dtype=float)
    scale = (spread > 1e-6) / np.maximum(spread, 1e-6)
    relative = np.bincount(train.bin, to_relative(train.consumption, full), bins)
    relative = relative / np.maximum(np.bincount(train.bin, minlength=bins), 1)
    # Each member sees the users with other weights (a Bayesian bootstrap), as if fitted to another sample of them.
    # Every user's weights average 1, so the members together count everyone alike.
    weight_mu = (config.members * rng.dirichlet(np.ones(config.members), logged.context.showing.user.max() + 1)).T
    floor = np.where(np.isin(FEATURE_NAMES, _NEVER_DROPPED), _BROAD_FLOOR, _FLOOR)

    networked = ~np.isin(FEATURE_NAMES, _LINEAR_ONLY) & (scale > 0)
    informs_leaving = np.append(~np.isin(FEATURE_NAMES, _EARLIER_VIEWS), True)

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
    target = (train.consumption - train.consumption.mean()) / max(train.consumption.std(), 1e-6)
    index_mf = fit_linear(inputs, target, np.ones(len(train)), weight_mn, free)
    index_mf /= max((inputs @ index_mf.mean(0)).std(), 0.1)
    # A session ends only once, so leaving is short of data. Its model needs no early stopping, and takes both splits.
    before = np.flatnonzero(logged.split != Split.TEST)
    earlier = logged[before[:: 1 + len(before) // config.max_views]]
    leave_floor = np.concatenate([np.full(bins, 0.02), [0.1, 0.02], free])
    leave_mf = fit_logistic(
        leave_inputs(earlier, standardised(earlier)), earlier.left, weights_of(earlier), leave_floor
    )
    del earlier

    def examples(own: Logged, own_inputs: Array) -> Examples:
        linear = (
            index_mf.astype(np.float32) @ own_inputs.T,
            leave_mf.astype(np.float32) @ leave_inputs(own, own_inputs).T,
        )
        return Examples(own_inputs[:, :-1] * networked, *linear, own.bin, own.left.astype(np.float32), weights_of(own))

    held_out = examples(validation, standardised(validation))
    net = train_networks(examples(train, inputs), held_out, bins, config, seed, progress)
    through_index = index_mf[..., None] * net["w_index"]
    weights = {
        "centre": centre,
        "scale": scale,
        "relative": relative,
        "w0": net["w0"] * networked[:, None] + through_index[:, :-1],
        "b0": net["b0"][:, 0] + through_index[:, -1],
        "w1": net["w1"],
        "b1": net["b1"][:, 0],
        "w_out": net["w_out"],
        "b_watch": net["b_watch"][:, 0],
        "tilt": np.zeros_like(index_mf),
        "leave": leave_mf[:, bins + 2 :],
        "leave_bins": leave_mf[:, : bins + 2],
    }
    weights = {name: np.ascontiguousarray(values, np.float32) for name, values in weights.items()}
    residual_mn, variance_mn = _residuals(FastSimulator(weights), train)
    weights["tilt"] = fit_linear(inputs, residual_mn, variance_mn.mean(0), weight_mn, free).astype(np.float32)
    return FastSimulator(weights)


def _residuals(simulator: FastSimulator, logged: Logged) -> tuple[Array, Array]:
    """Member × view: C less its forecast mean, and its forecast variance."""

    def moments(features: Array) -> Array:
        centres_nk = to_absolute(simulator.weights["relative"], features[:, _FULL, None])
        found_2mn = np.empty((2, simulator.members, len(features)), np.float32)
        for member in range(simulator.members):
            weighted_nk = simulator.forecast(features, np.full(len(features), member)).watch_nk * centres_nk
            found_2mn[:, member] = weighted_nk.sum(1), np.einsum("nk,nk->n", weighted_nk, centres_nk)
        return found_2mn

    chunks = np.array_split(logged.context.features, 1 + len(logged) // _CHUNK)
    mean_mn, square_mn = np.concatenate(list(in_threads(moments, chunks)), axis=2)
    return logged.consumption - mean_mn, np.maximum(square_mn - mean_mn**2, 1e-6)
