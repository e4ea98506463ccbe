"""For the few places where an older NumPy is no guide."""

import numpy as np


def numpy_is_at_least(version):
    return np.lib.NumpyVersion(np.__version__) >= version
