"""Stencils on regular grids."""

import math

from everyday.workload import Workload, between, edge


def rock_volume(rng, scale):
    shape = (edge(scale, 3),) * 3
    return between(rng, -1, 1, shape), between(rng, 1500, 4500, shape), 8


def seismic_wave(xp, pressure, speed, steps):
    """Step the 3-D wave equation by leapfrog, with a point source and a rigid floor."""
    dt, dx = 1e-3, 10.0
    inner = (slice(1, -1),) * 3
    courant = (speed[inner] * (dt / dx)) ** 2
    now, before = pressure.copy(), pressure.copy()
    middle = len(now) // 2
    for step in range(steps):
        laplacian = (
            now[:-2, 1:-1, 1:-1]
            + now[2:, 1:-1, 1:-1]
            + now[1:-1, :-2, 1:-1]
            + now[1:-1, 2:, 1:-1]
            + now[1:-1, 1:-1, :-2]
            + now[1:-1, 1:-1, 2:]
            - 6 * now[inner]
        )
        before[inner] = 2 * now[inner] - before[inner] + courant * laplacian
        before[middle, middle, middle] += math.sin(2 * math.pi * 25 * step * dt)
        before[-1] = before[-2]
        now, before = before, now
    return now


def two_chemicals(rng, scale):
    shape = (edge(scale, 2),) * 2
    return between(rng, 0.5, 1, shape), between(rng, 0, 0.3, shape), 8


def gray_scott(xp, u, v, steps):
    """Let two chemicals react and diffuse on a torus."""
    feed, kill = 0.037, 0.06

    def laplacian(field):
        vertical = xp.roll(field, 1, axis=0) + xp.roll(field, -1, axis=0)
        horizontal = xp.roll(field, 1, axis=1) + xp.roll(field, -1, axis=1)
        return vertical + horizontal - 4 * field

    for _ in range(steps):
        reaction = u * v * v
        u = u + 0.16 * laplacian(u) - reaction + feed * (1 - u)
        v = v + 0.08 * laplacian(v) + reaction - (feed + kill) * v
    return u, v


WORKLOADS = [
    Workload(rock_volume, seismic_wave, rtol=1e-5, atol=5e-5),
    Workload(two_chemicals, gray_scott, rtol=1e-5, atol=1e-6),
]
