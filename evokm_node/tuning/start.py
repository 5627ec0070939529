"""A starting point near the answer: a gradient fit of the marginal likelihood on a few rows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.kernels.atoms import Gaussian, Rbf
from evokm_node.kernels.base import Kernel
from evokm_node.machines.linalg import inverse_factor

ROWS = 256  # thinning also makes a stream's rows nearly independent, as the likelihood assumes
STEPS = 32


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
