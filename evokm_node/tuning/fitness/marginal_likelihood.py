"""A starting point near the answer: a gradient fit of the marginal likelihood on a few rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.cholesky import inverse_factor
from evokm_node.kernels.atoms import Gaussian, Rbf
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.combined import Weighted

ROWS = 256  # thinning also makes a stream's rows nearly independent, as the likelihood assumes
STEPS = 32
# A term's prior variance over the workspace, in logarithms of the output's variance in the rows.
LEAST_WEIGHT, MOST_WEIGHT = -6.0, 2.0


def gradient_start(kernel: Kernel, x: Array, y: Array) -> tuple[Kernel, float] | None:
    """A kernel of the same form and its C, for the Gaussian kernels; None for the others."""
    if not isinstance(kernel, Rbf | Gaussian):
        return None
    rows = spaced(len(x), ROWS)
    x, y = x[rows] - x[rows].mean(0), y[rows] - y[rows].mean(0)
    d, spread = x.shape[1], np.where(x.std(0) > 0, x.std(0), 1.0)
    shared = isinstance(kernel, Rbf) and not isinstance(kernel.gamma, tuple)
    start = np.log(0.125 / d / (np.mean(spread**2, keepdims=True) if shared else spread**2))

    def width_slopes(theta: Array) -> Array:
        root = np.exp(theta[:-1] / 2)
        scatter, by_noise = _slopes(x * root, y, theta[-1])
        by_width = -np.diag(scatter)
        return np.append(by_width.sum() if shared else by_width, by_noise)

    bounds = np.column_stack([start + np.array([[-10], [8]]), [-18, 3]])
    theta = _rprop(width_slopes, np.append(start, -4.0), 0.5, bounds)
    gamma, log_noise = np.exp(theta[:-1]), theta[-1]
    if isinstance(kernel, Rbf):
        return Rbf(float(gamma[0]) if shared else tuple(gamma.tolist())), float(np.exp(-log_noise))

    def matrix_slopes(theta: Array) -> Array:
        matrix = theta[:-1].reshape(d, d)
        by_matrix, by_noise = _slopes(x @ matrix.T, y, theta[-1], x)
        return np.append(-2 * by_matrix, by_noise)

    theta = np.append(np.diag(np.sqrt(gamma)), log_noise)
    bounds = np.column_stack([np.tile([[-64.0], [64.0]], d * d), [-18, 3]])
    theta = _rprop(matrix_slopes, theta, np.append(np.full(d * d, 0.02), 0.5), bounds, 3 * STEPS)
    return Gaussian.of(theta[:-1].reshape(d, d)), float(np.exp(-theta[-1]))


def weigh(
    features: Sequence[Array], x: Array | None, y: Array
) -> tuple[Array, Kernel | None, float]:
    """For K = Σ wᵢ φᵢφᵢᵀ + a Gaussian on x + σ² I: the likeliest w, that Gaussian, and σ².

    Each φ is (n, f), and y (n, p) counts as having a variance of 1.
    """
    (n, p), m = y.shape, len(features)
    y = (y - y.mean(0)) / np.sqrt(y.var(0).mean() + 1e-100)
    phi = np.hstack(features) - np.hstack(features).mean(0)
    term = np.repeat(np.arange(m), [own.shape[1] for own in features])
    products, moments = phi.T @ phi, phi.T @ y

    def primal_slopes(theta: Array) -> Array:
        """Without a Gaussian, the same slopes come from matrices of the features' size."""
        weights, noise = np.exp(theta[term]), np.exp(theta[m])
        covariance = np.linalg.inv(products / noise + np.diag(1 / weights))
        mean = covariance @ moments / noise
        determined = 1 - np.diag(covariance) / weights
        by_noise = n - determined.sum() - ((y - phi @ mean) ** 2).sum() / p / noise
        return np.append(np.bincount(term, determined - (mean**2).mean(1) / weights), by_noise)

    def slopes(theta: Array) -> Array:
        u, scaled = x * np.exp(theta[m + 2 :] / 2), phi * np.exp(theta[term] / 2)
        gaussian = np.exp(theta[m + 1]) * Rbf(1.0)(u, u)
        half = inverse_factor(scaled @ scaled.T + gaussian + np.exp(theta[m]) * np.eye(n))
        inverse = half.T @ half
        alpha = inverse @ y
        w = inverse - alpha @ alpha.T / p
        h = w * gaussian
        by_width = ((h @ u) * u).sum(0) - h.sum(1) @ (u * u)
        by_weight = np.bincount(term, ((w @ scaled) * scaled).sum(0))
        return np.concatenate([by_weight, [np.trace(w), h.sum()], by_width])

    bounds = np.array([[LEAST_WEIGHT] * m + [-16], [MOST_WEIGHT] * m + [1]])
    theta = _rprop(primal_slopes, np.append(np.full(m, -1.0), -3), 0.5, bounds)
    if x is None:
        return np.exp(theta[:m]), None, float(np.exp(theta[m]))
    x = x - x.mean(0)
    widths = np.log(0.125 / x.shape[1] / np.where(x.var(0) > 0, x.var(0), 1.0))
    bounds = np.column_stack([bounds, [-16, 0], widths + np.array([[-10], [8]])])
    theta = np.concatenate([theta[:m], [theta[m] - 1, min(theta[m] + 1, 0)], widths])
    found = np.exp(_rprop(slopes, theta, 0.5, bounds, 3 * STEPS // 4))
    weight, *gamma = (float(f"{value:.4g}") for value in found[m + 1 :])
    return found[:m], Weighted(Rbf(tuple(gamma)), weight), float(found[m])


def _slopes(u: Array, y: Array, log_noise: float, v: Array | None = None) -> tuple[Array, float]:
    """For K = exp(−‖uᵢ − uⱼ‖²) and W, the negative log likelihood's slope by K + I/C:

    Σ Wᵢⱼ Kᵢⱼ (uᵢ − uⱼ)(vᵢ − vⱼ)ᵀ, and the slope by log(1/C). Each output's scale is profiled out.
    """
    (n, p), noise, v = y.shape, np.exp(log_noise), u if v is None else v
    k = Rbf(1.0)(u, u)
    half = inverse_factor(k + noise * np.eye(n))
    inverse = half.T @ half
    alpha = inverse @ y
    w = inverse - (n / p) * (alpha / ((alpha * y).sum(0) + 1e-300)) @ alpha.T
    h = w * k
    return (u.T * h.sum(1)) @ v - u.T @ (h @ v), float(noise * np.trace(w) / 2)


def _rprop(
    slopes: Callable[[Array], Array],
    theta: Array,
    step: Array | float,
    bounds: Array,
    steps: int = STEPS,
) -> Array:
    """iRprop⁻. It needs only the slopes' signs, so no line search and no scaling."""
    size, last = np.full(len(theta), step), np.zeros(len(theta))
    largest = 3 * size
    for _ in range(steps):
        sign = np.sign(slopes(theta))
        turn = sign * last
        size = np.minimum(size * np.select([turn > 0, turn < 0], [1.2, 0.5], 1.0), largest)
        last = np.where(turn < 0, 0.0, sign)
        theta = np.clip(theta - last * size, *bounds)
    return theta
