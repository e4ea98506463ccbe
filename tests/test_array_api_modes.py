"""SciPy reads its switch on import, so the tests of these modes get a process of their own."""

import pytest
from support import ROOT, python


@pytest.mark.composed
@pytest.mark.parametrize("library", ["scipy", "sklearn"])
def test_array_api_mode(device, library):
    result = python(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / f"tests/{library}_mode.py"),
        *("--thorough", f"--backends={device.backend}"),
        SCIPY_ARRAY_API="1",
        PYTEST_ADDOPTS=None,
    )
    assert result.returncode == 0, result.stdout + result.stderr
