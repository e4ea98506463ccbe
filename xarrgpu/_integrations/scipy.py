"""Lets SciPy's `random_state=` take our generators."""

from xarrgpu._integrations.patching import find, redirect
from xarrgpu._integrations.seeds import call_with_numpys_generator

redirect(find("scipy._lib._util.check_random_state"), call_with_numpys_generator)
