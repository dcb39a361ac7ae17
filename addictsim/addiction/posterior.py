"""The normal posterior of each user's a, b and w, compiled. A 3×3 matrix is a tuple of rows, to allocate nothing."""

import math
from typing import TypeAlias

import numba

from addictsim.basics import Array

Vector: TypeAlias = tuple[float, float, float]
Matrix: TypeAlias = tuple[Vector, Vector, Vector]

TINY = 1e-12

_kernel = numba.njit(cache=True, nogil=True, error_model="numpy")


@_kernel
def posteriors(moments_u44: Array, level: Array, pooled: Array, shared_833: Array, out_u9: Array) -> None:
    """Write each user's posterior means (3), their variances (3), the covariance of w with the pooled w, and w under
    the low and the high prior. `shared_833` holds the matrices that are named below."""
    basis, inverse_basis, pooled_covariance = _read(shared_833[0]), _read(shared_833[1]), _read(shared_833[2])
    noise_shape, prior_error = _read(shared_833[3]), _read(shared_833[4])
    back, centre = _transpose(basis), (pooled[0], pooled[1], pooled[2])
    for user in range(len(level)):
        moments, out = moments_u44[user], out_u9[user]
        xx, xy = _read(moments), (moments[0, 3], moments[1, 3], moments[2, 3])
        score = _times(basis, _plus(xy, -1.0, _times(xx, centre)))

        # Along the eigenvectors of a user's X'WX, s/√λ = √λ·δ + noise. A direction with λ = 0 says nothing.
        values, (e0, e1, e2) = _eigen(_sandwich(basis, xx))
        least = TINY * max(values)
        d0, o0, n0, u0 = _direction(values[0], e0, score, least, level[user])
        d1, o1, n1, u1 = _direction(values[1], e1, score, least, level[user])
        d2, o2, n2, u2 = _direction(values[2], e2, score, least, level[user])
        design, observed = (d0, d1, d2), (o0, o1, o2)
        noise = _add(_sandwich((n0, n1, n2), noise_shape), 1.0, ((u0, 0.0, 0.0), (0.0, u1, 0.0), (0.0, 0.0, u2)))

        for which in range(3):
            prior = _read(shared_833[5 + which])
            spread = _product_t(design, prior)
            gain = _product_t(back, _solve(_add(_product_t(spread, design), 1.0, noise), spread))
            mean = _plus(centre, 1.0, _times(gain, observed))
            if which:
                out[6 + which] = mean[2]
                continue
            unlearned = _add(back, -1.0, _product_t(gain, _transpose(design)))
            from_pooled = _product_t(unlearned, inverse_basis)
            for k in range(3):
                out[k] = mean[k]
                out[3 + k] = (
                    _dot(_times(prior, unlearned[k]), back[k])
                    + _dot(_times(prior_error, unlearned[k]), unlearned[k])
                    + _dot(_times(pooled_covariance, from_pooled[k]), from_pooled[k])
                )
            out[6] = _dot(from_pooled[2], pooled_covariance[2])


@_kernel
def _direction(
    value: float, vector: Vector, score: Vector, least: float, level: float
) -> tuple[Vector, float, Vector, float]:
    """Its row of the design, what was observed, its loading on the noise, and 1 if it was never seen."""
    zero = (0.0, 0.0, 0.0)
    if not value > least:
        return zero, 0.0, zero, 1.0
    root = math.sqrt(value)
    return _plus(zero, root, vector), _dot(vector, score) / root, _plus(zero, math.sqrt(level), vector), 0.0


@_kernel
def _eigen(matrix: Matrix) -> tuple[Vector, Matrix]:
    """Eigenvalues, and eigenvectors as rows, by Jacobi's rotations. Closed forms lose the small eigenvalues."""
    (a, ab, ac), (_, b, bc), (_, _, c) = matrix
    x, y, z = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
    negligible = 1e-18 * (a + b + c)
    for _ in range(60):
        if max(abs(ab), abs(ac), abs(bc)) <= negligible:
            break
        if abs(ab) > negligible:
            half = (b - a) / 2
            tan = ab / (half + math.copysign(math.sqrt(half * half + ab * ab), half))
            cos = 1.0 / math.sqrt(1.0 + tan * tan)
            a, b, ab, ac, bc = a - tan * ab, b + tan * ab, 0.0, cos * (ac - tan * bc), cos * (bc + tan * ac)
            x, y = _plus((0.0, 0.0, 0.0), cos, _plus(x, -tan, y)), _plus((0.0, 0.0, 0.0), cos, _plus(y, tan, x))
        # Renaming the axes brings the next pair to the front.
        a, b, c, ab, ac, bc, x, y, z = b, c, a, bc, ab, ac, y, z, x
    return (a, b, c), (x, y, z)


@_kernel
def _solve(m: Matrix, right: Matrix) -> Matrix:
    """m⁻¹·right for a positive definite m, which needs no pivoting."""
    l10, l20 = m[1][0] / m[0][0], m[2][0] / m[0][0]
    m1, m2 = _plus(m[1], -l10, m[0]), _plus(m[2], -l20, m[0])
    l21, zero = m2[1] / m1[1], (0.0, 0.0, 0.0)
    r1 = _plus(right[1], -l10, right[0])
    x2 = _plus(zero, 1.0 / (m2[2] - l21 * m1[2]), _plus(_plus(right[2], -l20, right[0]), -l21, r1))
    x1 = _plus(zero, 1.0 / m1[1], _plus(r1, -m1[2], x2))
    x0 = _plus(zero, 1.0 / m[0][0], _plus(_plus(right[0], -m[0][1], x1), -m[0][2], x2))
    return x0, x1, x2


@_kernel
def _read(m: Array) -> Matrix:
    return (m[0, 0], m[0, 1], m[0, 2]), (m[1, 0], m[1, 1], m[1, 2]), (m[2, 0], m[2, 1], m[2, 2])


@_kernel
def _transpose(m: Matrix) -> Matrix:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@_kernel
def _dot(x: Vector, y: Vector) -> float:
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2]


@_kernel
def _plus(x: Vector, factor: float, y: Vector) -> Vector:
    return x[0] + factor * y[0], x[1] + factor * y[1], x[2] + factor * y[2]


@_kernel
def _add(m: Matrix, factor: float, n: Matrix) -> Matrix:
    return _plus(m[0], factor, n[0]), _plus(m[1], factor, n[1]), _plus(m[2], factor, n[2])


@_kernel
def _times(m: Matrix, x: Vector) -> Vector:
    return _dot(m[0], x), _dot(m[1], x), _dot(m[2], x)


@_kernel
def _product_t(m: Matrix, n: Matrix) -> Matrix:
    """m·n'."""
    return _times(n, m[0]), _times(n, m[1]), _times(n, m[2])


@_kernel
def _sandwich(m: Matrix, symmetric: Matrix) -> Matrix:
    return _product_t(_product_t(m, symmetric), m)
