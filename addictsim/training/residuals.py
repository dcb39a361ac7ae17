"""What the fast simulator leaves unexplained, and from that each user's own response. No language model is needed."""

from dataclasses import dataclass

import numpy as np

from addictsim.basics import Array, Rows, in_threads
from addictsim.logs.sessions import Split, session_index
from addictsim.simulators.fast import FastSimulator
from addictsim.simulators.features import FEATURE_NAMES, Features
from addictsim.simulators.interface import Logged
from addictsim.simulators.llm.readout import directions, stimuli

_CHUNK, _STEERING_VIEWS = 8192, 20_000
_TYPICAL_VIEWS = 100
"""A user with more views than this says little more about how users differ."""


def fit_steer(basis: Features, fast: FastSimulator, train: Logged) -> Array:
    """The weights of the two `directions` under which one unit adds 1 to C, on average."""
    context = train.context[:: 1 + len(train) // _STEERING_VIEWS]
    watch_nk = fast.replay(context).watch_nk
    both_nk2 = directions(basis, fast, context, watch_nk)
    moments_22 = np.einsum("nk,nkd,nke->de", watch_nk, both_nk2, both_nk2) / len(context)
    # The fast simulator's own direction serves only if what it does is mostly to lengthen the view.
    chosen = 0 if moments_22[0, 1] > 0.5 * np.sqrt(moments_22[0, 0] * moments_22[1, 1]) else 1
    return np.eye(2)[chosen] / max(moments_22[chosen, 1], 1e-3)


@dataclass(frozen=True)
class Residuals(Rows):
    """The slope and the curvature of each view's log-likelihood, in a change of C and in one of the odds of leaving."""

    score_n2: Array
    information_n2: Array
    missed: Array
    """C less its forecast. That is noisier than the score, but stays in proportion to a large change."""

    @classmethod
    def of(cls, basis: Features, fast: FastSimulator, logged: Logged, steer: Array) -> Residuals:
        """At the fast forecast."""

        def chunk(start: int) -> Residuals:
            views = logged[start : start + _CHUNK]
            forecast = fast.replay(views.context)
            direction_nk = directions(basis, fast, views.context, forecast.watch_nk) @ steer
            centres_nk, rows = basis.bins.centres(views.context.showing.duration_seconds), np.arange(len(views))
            chance = forecast.leaving(views.bin, views.consumption)
            return cls(
                np.column_stack([direction_nk[rows, views.bin], views.left - chance]),
                np.column_stack([(forecast.watch_nk * direction_nk**2).sum(1), chance * (1 - chance)]),
                centres_nk[rows, views.bin] - (forecast.watch_nk * centres_nk).sum(1),
            )

        return cls.join(list(in_threads(chunk, range(0, len(logged), _CHUNK))))


def fit_responses(logged: Logged, residuals: Residuals) -> tuple[Array, Array]:
    """Each user's own slopes on `RESPONDS_TO`, for each view from their earlier sessions, and by user from all.

    The slopes are shrunk by how much users truly differ, and their mean is 0, so the log's causal effects stand. The
    one on grip is measured by the luck of the feed alone. Where users differ only in how long a mood lasts, it is 0.
    """
    context, is_train = logged.context, logged.split == Split.TRAIN
    luck, grip = logged.luck.astype(float), context.features[:, FEATURE_NAMES.index("grip")]
    lucky_grip = luck * (luck @ grip) / max(luck @ luck, 1e-12)
    inputs_nr = np.column_stack([stimuli(context)[:, 0], np.roll(lucky_grip, 1) * (context.position > 0)])
    session, first = session_index(context.position), np.flatnonzero(context.position == 0)
    user, fitted = context.showing.user[first], is_train[first]
    score_sr = np.add.reduceat(inputs_nr * residuals.score_n2[:, :1], first)
    outer_nrr = inputs_nr[:, None] * inputs_nr[..., None]
    information_srr = np.add.reduceat(outer_nrr * residuals.information_n2[:, :1, None], first)
    score_sr -= information_srr @ np.linalg.lstsq(information_srr[fitted].sum(0), score_sr[fitted].sum(0))[0]
    views = np.bincount(context.showing.user, is_train)
    spread_rr = _spread(score_sr[fitted], information_srr[fitted], user[fitted], 1 / (views + _TYPICAL_VIEWS) ** 2)

    def posterior(score_mr: Array, information_mrr: Array) -> Array:
        return np.linalg.solve(np.eye(2) + information_mrr @ spread_rr, score_mr[..., None])[..., 0] @ spread_rr

    def earlier(values_s: Array) -> Array:
        before = np.cumsum(values_s, 0) - values_s
        return before - before[np.searchsorted(user, user)]

    at_the_time = posterior(earlier(score_sr), earlier(information_srr))
    return at_the_time[session], posterior(
        _by_user(score_sr, user, len(views)), _by_user(information_srr, user, len(views))
    )


def _spread(score_sr: Array, information_srr: Array, user: Array, weight_u: Array) -> Array:
    """The covariance of users' slopes, from pairs of different sessions of one user, which share no mood."""
    score_ur, information_urr = (_by_user(values, user, len(weight_u)) for values in (score_sr, information_srr))

    def over_pairs(pattern: str, by_user: Array, by_session: Array) -> Array:
        whole = np.einsum(pattern, weight_u, by_user, by_user)
        return whole - np.einsum(pattern, weight_u[user], by_session, by_session)

    products = over_pairs("u,ua,ub->ab", score_ur, score_sr).ravel()
    expected = over_pairs("u,uac,ubd->abcd", information_urr, information_srr).reshape(4, 4)
    # Rounding is all that is left where nobody has two sessions.
    expected += 1e-9 * np.eye(4) * (1 + weight_u @ (information_urr**2).sum((1, 2)))
    own, both = np.linalg.solve(expected, products)[:2]
    if own <= 0:
        return np.zeros((2, 2))
    # Luck moves a view little, so the slope on grip is known mainly through that on the user's own surprises. Its share
    # of that is 1 for carry-over and 0 for mood. What users differ in beyond this is too weakly measured to be used.
    share = np.array([1.0, np.clip(both / own, 0, 1)])
    return own * np.outer(share, share)


def _by_user(values_s: Array, user: Array, users: int) -> Array:
    totals = np.zeros((users, *values_s.shape[1:]))
    np.add.at(totals, user, values_s)
    return totals
