"""`packbits` and `unpackbits`, which handle eight flags as one word where they are adjacent."""

import numpy as np
import pytest
from support import check, random

pytestmark = pytest.mark.composed


@pytest.mark.parametrize("bitorder", ["big", "little"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "int32"])
def test_packing(device, dtype, bitorder):
    host = random((5, 64), dtype) * random((5, 64), "bool", 1)
    host[0, :8] = np.array([-128, 1, 0, 64, 256, -1, 0, 127]).astype(dtype)
    for part in (np.s_[:], np.s_[:, 3:59], np.s_[1, 1:9], np.s_[:, :13], np.s_[::-1, ::2]):
        for axis in (None, 0, -1):
            check(lambda xp, a, p=part, k=axis: xp.packbits(a[p], k, bitorder=bitorder), host)
    check(lambda xp, a: xp.packbits(a.T > 0, 0, bitorder=bitorder), host)


@pytest.mark.parametrize("bitorder", ["big", "little"])
@pytest.mark.parametrize("count", [None, 0, 11, -3, 600])
def test_unpacking(device, count, bitorder):
    host = np.arange(256, dtype="uint8").reshape(4, 64)
    for part in (np.s_[:], np.s_[::-1, 1::3], np.s_[:, :1], np.s_[2, 3]):
        for axis in (None, 0, -1):
            check(lambda xp, a, p=part, k=axis: xp.unpackbits(a[p], k, count, bitorder), host)
