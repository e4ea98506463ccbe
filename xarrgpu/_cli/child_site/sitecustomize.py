"""Carries `python -m xarrgpu run` into a child process, which has this folder on its PYTHONPATH.

It imports neither NumPy nor xarrgpu, which most children never need. Any Python may run it.
"""

import importlib.util
import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_FOLDER))


def _load_alone(name: str) -> None:
    spec = importlib.util.spec_from_file_location(
        "xarrgpu." + name, os.path.join(_PACKAGE, name + ".py")
    )
    assert spec is not None
    assert spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def _start() -> None:
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _FOLDER]
    prefix, _, packages = os.environ.get("XARRGPU_RUN", "").rpartition(os.pathsep)
    # Another environment may lack what xarrgpu needs.
    if prefix == sys.prefix:
        if importlib.util.find_spec("xarrgpu") is None:
            sys.path.append(os.path.dirname(_PACKAGE))
        _load_alone("_callers")
        _load_alone("_numpy_imports")
        sys.modules["xarrgpu._numpy_imports"].redirect(packages.split())
    # This module hides any other of its name.
    ours = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__) is not None:
            __import__(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)


_start()
