"""Loops that improve or advance a state."""

import numpy as np

from everyday.workload import Workload, between, rows


def noisy_signal(rng, scale):
    n = rows(scale)
    return between(rng, -3, 3, n), between(rng, 0.5, 1.5, n), 20


def momentum_descent(xp, observed, confidence, steps):
    """Minimise a robust loss with a ridge penalty, by AdaGrad with momentum, in place."""
    estimate = xp.zeros_like(observed)
    momentum = xp.zeros_like(observed)
    history = xp.full_like(observed, 1.0)
    for step in range(steps):
        residual = estimate - observed
        gradient = confidence * residual / xp.sqrt(1 + residual * residual)
        gradient += 0.05 * estimate
        history += gradient * gradient
        momentum *= 0.7
        momentum -= 0.3 * 0.97**step * gradient / xp.sqrt(history)
        estimate += momentum
    return estimate, momentum


def loaded_rod(rng, scale):
    n = rows(scale)
    return between(rng, 2.5, 4, n, np.float64), between(rng, -1, 1, n, np.float64), 12


def conjugate_gradient(xp, diagonal, load, iterations):
    """Solve a tridiagonal system, with the host reading each inner product."""

    def apply(v):
        product = diagonal * v
        product[1:] -= v[:-1]
        product[:-1] -= v[1:]
        return product

    x = xp.zeros_like(load)
    residual, direction = load.copy(), load.copy()
    norm = first_norm = float(xp.dot(residual, residual))
    for _ in range(iterations):
        applied = apply(direction)
        alpha = norm / float(xp.dot(direction, applied))
        x += alpha * direction
        residual -= alpha * applied
        previous, norm = norm, float(xp.dot(residual, residual))
        if norm < 1e-24 * first_norm:
            break
        direction = residual + norm / previous * direction
    return x


def ensemble(rng, scale):
    # The arrays stay small at every scale, since this one measures the cost of a call.
    return between(rng, 1, 10, (3, 500), np.float64), 300 if scale >= 0.1 else 30


def lorenz(xp, state, steps):
    """Advance an ensemble of Lorenz systems by Heun's method, and log one member and the spread."""
    dt = 0.004

    def rates(s):
        x, y, z = s[0], s[1], s[2]
        return xp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    log = xp.zeros((steps, 2))
    for step in range(steps):
        start = rates(state)
        end = rates(state + dt * start)
        state = state + dt / 2 * (start + end)
        log[step, 0] = state[2, 0]
        log[step, 1] = state[0].max() - state[0].min()
    return state, log


WORKLOADS = [
    Workload(noisy_signal, momentum_descent, rtol=1e-5, atol=1e-5),
    Workload(loaded_rod, conjugate_gradient, rtol=1e-9, atol=1e-10),
    Workload(ensemble, lorenz, rtol=1e-9, atol=1e-9),
]
