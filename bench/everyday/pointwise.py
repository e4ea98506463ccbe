"""Programs that treat each element or pixel by itself."""

import numpy as np

from everyday.workload import Workload, between, edge, rows


def weather_readings(rng, scale):
    n = rows(scale)
    return between(rng, 275, 315, n), between(rng, 10, 99, n), between(rng, 8e4, 1.04e5, n)


def humidity(xp, kelvin, percent, pascals):
    """Derive the dew point, the wet-bulb temperature and the density of moist air."""
    celsius = kelvin - 273.15
    vapour = percent / 100 * 611.2 * xp.exp(17.62 * celsius / (243.12 + celsius))
    gamma = xp.log(vapour / 611.2)
    dew_point = 243.12 * gamma / (17.62 - gamma)
    wet_bulb = (
        celsius * xp.arctan(0.151977 * xp.sqrt(percent + 8.313659))
        + xp.arctan(celsius + percent)
        - xp.arctan(percent - 1.676331)
        + 0.00391838 * percent**1.5 * xp.arctan(0.023101 * percent)
        - 4.686035
    )
    density = (pascals - vapour) / (287.05 * kelvin) + vapour / (461.5 * kelvin)
    return dew_point, xp.minimum(wet_bulb, celsius), density


def raw_photograph(rng, scale):
    n = edge(scale, 2, channels=3)
    raw = rng.integers(0, 4096, (n, n, 3), np.uint16)
    return raw, np.array([256, 250, 262], np.int32), np.array([480, 256, 390], np.int32)


def develop_photo(xp, raw, black, balance):
    """Turn 12-bit RGB pixels into 8-bit planes and a grey preview, in fixed point."""
    height, width, _ = raw.shape
    y = (xp.arange(height, dtype=xp.int32) - height // 2) * 128 // height
    x = (xp.arange(width, dtype=xp.int32) - width // 2) * 128 // width
    lens_gain = 256 + (y[:, None] * y[:, None] + x * x) // 64

    signal = xp.maximum(raw.astype(xp.int32) - black, 0)
    signal = (signal * balance) >> 8
    signal = (signal * lens_gain[:, :, None]) >> 8
    pixels = xp.clip(signal >> 4, 0, 255).astype(xp.uint8)

    planes = xp.ascontiguousarray(pixels.transpose(2, 0, 1))
    red, green, blue = planes[:, ::2, ::2].astype(xp.uint16)
    preview = ((77 * red + 150 * green + 29 * blue) >> 8).astype(xp.uint8)
    return planes, preview


def thermocouple_readings(rng, scale):
    knots = np.cumsum(between(rng, 0.02, 0.2, 512))
    degrees = 25 * knots - 0.04 * knots**2
    return between(rng, 0, 56, rows(scale)), knots, degrees


def calibration(xp, millivolts, knots, degrees):
    """Convert voltages to temperatures by linear interpolation in an unevenly spaced table."""
    left = xp.clip(xp.searchsorted(knots, millivolts) - 1, 0, len(knots) - 2)
    share = (millivolts - knots[left]) / (knots[left + 1] - knots[left])
    share = xp.clip(share, 0, 1)
    return (1 - share) * degrees[left] + share * degrees[left + 1]


WORKLOADS = [
    Workload(weather_readings, humidity, rtol=1e-5, atol=2e-4),
    Workload(raw_photograph, develop_photo),
    Workload(thermocouple_readings, calibration, rtol=1e-5, atol=1e-4),
]
