"""Programs that work on the part of their data that a mask selects."""

import numpy as np

from everyday.workload import Workload, between, rows


def spray(rng, scale):
    # On a lattice of 1/64, with steps that are powers of two, every position is exact.
    n = rows(scale, 2)
    place = rng.integers(1, 1024, (n, 2), np.int16) * np.float32(1 / 64)
    velocity = rng.integers(-256, 256, (n, 2), np.int16) * np.float32(1 / 64)
    return place, velocity, between(rng, 0.5, 2, n), 6


def droplets(xp, place, velocity, mass, steps):
    """Follow droplets that fall in a duct, splash off its floor and leave by its ends."""
    dt, gravity, length = 0.25, 8.0, 16.0
    place, velocity, mass = place.copy(), velocity.copy(), mass.copy()
    splashes = xp.zeros(len(mass), dtype=xp.int32)
    escaped = []
    for _ in range(steps):
        velocity[:, 1] -= gravity * dt
        place += velocity * dt

        landed = place[:, 1] < 0
        place[landed, 1] = 0
        velocity[landed] *= xp.asarray([0.5, -0.5], dtype=xp.float32)
        mass[landed] *= 0.8
        splashes[landed] += 1

        gone = (place[:, 0] < 0) | (place[:, 0] > length)
        escaped.append(mass[gone].sum(dtype=xp.float64))
        stay = ~gone
        place, velocity = place[stay], velocity[stay]
        mass, splashes = mass[stay], splashes[stay]
    return place, mass, splashes, xp.stack(escaped)


def orbits(rng, scale):
    n = rows(scale)
    return between(rng, 0, 2 * np.pi, n, np.float64), between(rng, 0, 0.8, n, np.float64)


def kepler(xp, mean_anomaly, eccentricity):
    """Solve Kepler's equation by Newton's method, on the orbits that have yet to converge."""
    anomaly = mean_anomaly + eccentricity * xp.sin(mean_anomaly)
    active = xp.ones(anomaly.shape, dtype=bool)
    change = xp.zeros_like(anomaly)
    for _ in range(20):
        guess, e = anomaly[active], eccentricity[active]
        step = (guess - e * xp.sin(guess) - mean_anomaly[active]) / (1 - e * xp.cos(guess))
        anomaly[active] -= step
        change[active] = step
        active &= xp.abs(change) > 1e-8
        if not active.any():
            break
    return anomaly


WORKLOADS = [
    Workload(spray, droplets, rtol=1e-6),
    Workload(orbits, kepler, rtol=1e-12, atol=1e-12),
]
