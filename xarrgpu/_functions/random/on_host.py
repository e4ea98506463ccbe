"""The rarer distributions, which NumPy draws on the host from a seed that our stream gives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xarrgpu._functions import fallback
from xarrgpu._functions.operands import ArrayLike
from xarrgpu._functions.random.state import Source

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


class OnHost(Source):
    def _through_numpy(self, name: str, *args: Any) -> ndarray:
        method = getattr(np.random.default_rng(self._bits._reserve()), name)
        result: ndarray = fallback.call_on_host(
            f"random.{name}", method, args, {}, even_without_arrays=True
        )
        return result

    def hypergeometric(
        self, ngood: ArrayLike, nbad: ArrayLike, nsample: ArrayLike, size: Any = None
    ) -> ndarray:
        return self._through_numpy("hypergeometric", ngood, nbad, nsample, size)

    def logseries(self, p: ArrayLike, size: Any = None) -> ndarray:
        return self._through_numpy("logseries", p, size)

    def vonmises(self, mu: ArrayLike, kappa: ArrayLike, size: Any = None) -> ndarray:
        return self._through_numpy("vonmises", mu, kappa, size)

    def zipf(self, a: ArrayLike, size: Any = None) -> ndarray:
        return self._through_numpy("zipf", a, size)
