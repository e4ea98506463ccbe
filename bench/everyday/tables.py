"""Statistics of tables: by column, by row and by group."""

import numpy as np

from everyday.workload import Workload, between, rows


def expression_levels(rng, scale):
    genes = 512
    levels = between(rng, 0, 1, (rows(scale, genes), genes))
    levels *= between(rng, 1, 20, genes)
    return levels, between(rng, 0.5, 2, genes)


def log_scores(xp, levels, weights):
    """Standardise each column, and give each row's log-probabilities and their entropy."""
    z = (levels - levels.mean(axis=0)) / levels.std(axis=0)
    scores = z * weights
    top = scores.max(axis=1, keepdims=True)
    log_total = top + xp.log(xp.exp(scores - top).sum(axis=1, keepdims=True))
    log_p = scores - log_total
    return log_p, -(xp.exp(log_p) * log_p).sum(axis=1)


def homes_and_stations(rng, scale):
    # Whole metres under 2,048 have exact squared distances, so ties are ties in every library.
    stations = 128
    homes = rng.integers(0, 2048, (rows(scale, stations), 2)).astype(np.float32)
    return homes, rng.integers(0, 2048, (stations, 2)).astype(np.float32)


def nearest_station(xp, homes, stations):
    """Find each home's nearest station, the way to it, and how many are within a walk."""
    east = homes[:, 0, None] - stations[:, 0]
    north = homes[:, 1, None] - stations[:, 1]
    squared = east * east + north * north
    nearest = xp.argmin(squared, axis=1)
    distance = xp.sqrt(squared[xp.arange(len(homes)), nearest])
    return nearest, distance, stations[nearest] - homes, (squared < 400**2).sum(axis=1)


def sensor_log(rng, scale):
    n, sensors = rows(scale), 1000
    return rng.integers(0, sensors, n, np.int32), between(rng, -20, 44, n), sensors


def group_statistics(xp, sensor, reading, sensors):
    """Give each sensor's count, mean and spread, and a histogram of all the readings."""
    count = xp.bincount(sensor, minlength=sensors)
    divisor = xp.maximum(count, 1)
    mean = xp.bincount(sensor, weights=reading, minlength=sensors) / divisor
    anomaly = reading - mean[sensor]
    spread = xp.sqrt(xp.bincount(sensor, weights=anomaly**2, minlength=sensors) / divisor)
    frosts = xp.bincount(sensor[reading < 0], minlength=sensors)
    histogram, _ = xp.histogram(reading, bins=128, range=(-20, 44))
    return count, mean, spread, frosts, histogram


def rain_gauges(rng, scale):
    days = 256
    gauges = rows(scale, days)
    rain = rng.integers(0, 300, (days, gauges), np.int16)
    sown = rng.integers(0, days // 2, gauges)
    return rain, sown, sown + rng.integers(30, days // 2, gauges), np.arange(29, days, 30)


def rainfall(xp, rain, sown, harvested, month_ends):
    """Total the rain over seasons, weeks and months, and down a river's gauges."""
    so_far = xp.cumsum(rain, axis=0)
    gauge = xp.arange(rain.shape[1])
    season = so_far[harvested, gauge] - so_far[sown, gauge]
    wettest_week = (so_far[7:] - so_far[:-7]).max(axis=0)
    monthly = xp.diff(so_far[month_ends], axis=0)
    upstream = xp.cumsum(rain, axis=1)
    flood_day = upstream[:, -1].argmax()
    return season, wettest_week, monthly, upstream[sown, gauge], flood_day


WORKLOADS = [
    # NumPy sums a float32 column term by term, which costs it three digits on the longest.
    Workload(expression_levels, log_scores, rtol=1e-3, atol=1e-3),
    Workload(homes_and_stations, nearest_station, rtol=1e-6),
    Workload(sensor_log, group_statistics, rtol=1e-9, atol=1e-9),
    Workload(rain_gauges, rainfall),
]
