"""A size that no machine could hold is refused before any work is done for it."""

import tracemalloc

import numpy as np
import pytest
from support import launches

import xarrgpu as xg

# Fits an index, but no memory.
HUGE = 1 << 55

CALLS = """
empty(n); zeros(n); ones(n); full(n, 2); empty((n, n)); zeros((2,) * 65); zeros((0, n, n))
zeros(n * n); zeros(-1); zeros_like(x, shape=n); full_like(x, 1, shape=(n, 2)); arange(n)
arange(0, 1, 1 / n); arange(0.0, 1e300); linspace(0, 1, n); logspace(0, 1, n); geomspace(1, 2, n)
eye(n); eye(2, n); identity(1 << 28); tri(1 << 28); indices((n, 2)); hanning(n); fft.fftfreq(n)
tile(x, n); tile(x, (n, n)); repeat(x, n); repeat(x, [n, 1, 1]); repeat(x, 1 << 62); pad(x, n)
pad(x, n, "wrap"); resize(x, n); diag(x, 1 << 28); vander(x, n); kron(wide, x); outer(wide, x)
broadcast_to(x, (n, n, 3)); x.reshape(n, n); x.reshape(3, *(1,) * 64); x[(None,) * 64]
wide + 1; wide.copy(); wide.astype("int8"); -wide; where(wide, 1, 2); wide[:, None] * wide
concatenate([wide, wide]); stack([wide, wide]); cumsum(wide); sort(wide); argsort(wide)
roll(wide, 1); diff(wide); x[wide]; wide[:, None] @ x[None, :]; unique(wide)
meshgrid(wide, x); bincount(x, minlength=n); histogram(x, n); fft.fft(x, n); triu_indices(1 << 28)
random.default_rng(0).random(n); random.default_rng(0).integers(0, 9, (n, n)); random.rand(n)
random.default_rng(0).permutation(n); random.default_rng(0).choice(3, n); fromfunction(add, (n, 2))
wide.sum(); wide.argmax(); wide.any(); nonzero(wide); wide @ wide; evaluate(wide[: 1 << 47] + 1)
"""


@pytest.mark.main_devices
def test_absurd_shapes_are_refused_at_once(device):
    x = xg.asarray([0, 1, 2])
    names = {**vars(xg), "x": x, "n": HUGE, "wide": xg.broadcast_to(x[:1], (HUGE,))}
    accepted = []
    tracemalloc.start()
    try:
        for call in CALLS.strip().replace("\n", "; ").split("; "):
            tracemalloc.reset_peak()
            before, held = launches(device), tracemalloc.get_traced_memory()[0]
            try:
                eval(call, names)
            except (MemoryError, ValueError, IndexError) as error:
                is_clear = len(str(error)) > 15
                is_cheap = tracemalloc.get_traced_memory()[1] - held < 32 << 20
                if is_clear and is_cheap and launches(device) - before <= 3:
                    continue
            accepted.append(call)
    finally:
        tracemalloc.stop()
    assert not accepted
    with pytest.raises(MemoryError):
        names["wide"].get()
    assert np.array_equal(x.get(), [0, 1, 2])
