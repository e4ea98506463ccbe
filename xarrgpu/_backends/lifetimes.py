"""Keeps a driver's handle valid for the finalisers that may still use it."""

import numpy as np


def outliving_finalisers(resource: object) -> object:
    """Return a holder, until whose real end `resource` is not finalised.

    The cycle collector runs all the finalisers of a cycle, in no order, before it frees anything.
    It cannot see into a NumPy array, so it takes what is in one to be in use. `resource` must
    therefore not refer back to the holder's owner.
    """
    holder = np.empty((), object)
    holder[()] = resource
    return holder
