"""Lets scikit-learn's checks of parameters pass our arrays and generators as NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np

from xarrgpu._array.ndarray import ndarray
from xarrgpu._functions.random.legacy import RandomState
from xarrgpu._integrations.patching import Function, find, redirect, wrap_method
from xarrgpu._integrations.seeds import call_with_numpys_generator

_OURS_FOR = {np.ndarray: ndarray, np.random.RandomState: RandomState}


def _knowing_our_classes(is_satisfied_by: Function) -> Function:
    def ours(self: Any, val: Any) -> Any:
        wanted = _OURS_FOR.get(getattr(self, "type", object), ())
        return isinstance(val, wanted) or is_satisfied_by(self, val)

    return ours


redirect(find("sklearn.utils.validation.check_random_state"), call_with_numpys_generator)
wrap_method(_knowing_our_classes, "sklearn.utils._param_validation._InstancesOf", "is_satisfied_by")
