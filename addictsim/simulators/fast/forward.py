"""The fast simulator's forward pass, compiled. One row at a time, so that no result depends on its batch."""

from typing import Any, NamedTuple

import numba
import numpy as np

from addictsim.basics import Array

CLAMP = 6.0
"""Standard deviations from the training mean beyond which a feature has no further effect."""
_f = np.float32
_compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_inlined = numba.njit(inline="always", fastmath=True, error_model="numpy")


class Weights(NamedTuple):
    """All float32. From `w0` on, the first axis is the member."""

    centre: Array
    scale: Array
    relative: Array
    """The mean relative consumption of each bin."""
    w0: Array
    b0: Array
    w1: Array
    b1: Array
    w_out: Array
    """To each bin's logit, and last to a correction of the logit of leaving."""
    b_watch: Array
    tilt: Array
    """Features and 1 → a factor that multiplies each bin's C and is added to its logit."""
    leave: Array
    """Features and 1 → the logit of leaving."""
    leave_bins: Array
    """What each bin adds to that logit, then the slopes on C - 1 and its square."""
    video_errors: Array
    """The tilt from one view's error in a video's effect, by the video's code modulo their number."""
    video_prior: Array
    """The ordinary views by which a video's effect was shrunk. One value for all members."""


@_compiled
def forward(w: Weights, features_nf: Array, member: Array, full_column: int, own_tilt: Array) -> tuple[Array, Array]:
    """The chance of each bin, and of leaving after it."""
    features, bins, width = len(w.centre), len(w.relative), w.b0.shape[1]
    watch_nk, leave_nk = np.empty((len(member), bins), _f), np.empty((len(member), bins), _f)
    x, first, second, out = np.empty(features, _f), np.empty(width, _f), np.empty(width, _f), np.empty(bins + 1, _f)
    for i in range(len(member)):
        m, full = member[i], features_nf[i, full_column]
        tilt, leave = w.tilt[m, features] + own_tilt[i], w.leave[m, features]
        for f in range(features):
            x[f] = min(max((features_nf[i, f] - w.centre[f]) * w.scale[f], _f(-CLAMP)), _f(CLAMP))
            tilt += w.tilt[m, f] * x[f]
            leave += w.leave[m, f] * x[f]
        for h in range(width):
            first[h], second[h] = w.b0[m, h], w.b1[m, h]
        for k in range(bins):
            out[k] = w.b_watch[m, k]
        out[bins] = leave
        _add_product(x, w.w0, m, first)
        _hardswish(first)
        _add_product(first, w.w1, m, second)
        _hardswish(second)
        _add_product(second, w.w_out, m, out)
        leave, slope, curve, top, total = out[bins], w.leave_bins[m, bins], w.leave_bins[m, bins + 1], _f(-1e30), _f(0)
        for k in range(bins):
            c = min(w.relative[k], _f(1)) * full + max(w.relative[k] - _f(1), _f(0)) - _f(1)
            out[k] += tilt * c
            leave_nk[i, k] = _f(1) / (_f(1) + _exp(-leave - w.leave_bins[m, k] - c * (slope + curve * c)))
        for k in range(bins):
            top = max(top, out[k])
        for k in range(bins):
            out[k] = _exp(out[k] - top)
            total += out[k]
        for k in range(bins):
            watch_nk[i, k] = out[k] / total
    return watch_nk, leave_nk


@_inlined
def _add_product(x: Array, w: Array, m: int, out: Array) -> None:
    """out += x @ w[m], four inputs at a time, which saves three loads and stores of `out` in four."""
    for block in range(len(x) // 4):
        f = 4 * block
        a, b, c, d = x[f], x[f + 1], x[f + 2], x[f + 3]
        for h in range(len(out)):
            out[h] += a * w[m, f, h] + b * w[m, f + 1, h] + c * w[m, f + 2, h] + d * w[m, f + 3, h]
    for f in range(len(x) // 4 * 4, len(x)):
        for h in range(len(out)):
            out[h] += x[f] * w[m, f, h]


@_inlined
def _hardswish(x: Array) -> None:
    for h in range(len(x)):
        x[h] *= min(max(x[h] * _f(1 / 6) + _f(0.5), _f(0)), _f(1))


@_inlined
def _exp(x: Any) -> Any:
    """exp(x/32) by its series, squared five times. Unlike the C library's it vectorises; it is good to 1e-5."""
    y = min(max(x, _f(-20)), _f(20)) * _f(1 / 32)
    z = _f(1 / 720) + y * (_f(1 / 5040) + y * _f(1 / 40320))
    z = _f(1) + y * (_f(1) + y * (_f(1 / 2) + y * (_f(1 / 6) + y * (_f(1 / 24) + y * (_f(1 / 120) + y * z)))))
    z *= z
    z *= z
    z *= z
    z *= z
    return z * z
