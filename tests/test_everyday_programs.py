"""The benchmark's programs give NumPy's results, and its command notices when one does not."""

import numpy as np
import pytest
from everyday import WORKLOADS
from support import ROOT, assert_same, python

import xarrgpu as xg

TWO_PROGRAMS = """
from types import SimpleNamespace

def workload(run):
    return SimpleNamespace(make=lambda rng, scale: (rng.random(9),), run=run, rtol=1e-9, atol=0)

WORKLOADS = {
    "agrees": workload(lambda xp, x: (x + 1, x.sum())),
    "differs": workload(lambda xp, x: x + len(xp.__name__)),
}
"""


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.composed
@pytest.mark.parametrize("name", WORKLOADS)
def test_program_equals_numpy(device, name):
    workload = WORKLOADS[name]
    inputs = workload.make(np.random.default_rng(0), 0.001)
    ours = [xg.asarray(x) if isinstance(x, np.ndarray) else x for x in inputs]
    theirs = [x.copy() if isinstance(x, np.ndarray) else x for x in inputs]
    outputs, expected = as_tuple(workload.run(xg, *ours)), as_tuple(workload.run(np, *theirs))
    for got, wanted in zip(outputs, expected, strict=True):
        assert np.isfinite(wanted).all()
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got.get(), wanted, workload.rtol, workload.atol, strict=True)
        else:
            assert_same(got, wanted)
    for used, original in zip(ours, inputs, strict=True):
        assert_same(used, original, "in an input")


@pytest.mark.only("cpu")
def test_command_reports_a_mismatch(device, tmp_path):
    programs = tmp_path / "two.py"
    programs.write_text(TWO_PROGRAMS)
    result = python(ROOT / "bench/programs.py", "--devices", device, "--programs", programs)
    assert result.returncode == 1
    assert "differs on cpu: output 0 differs in 9 of 9 elements" in result.stderr
    assert "agrees on" not in result.stderr
    assert "| `agrees` |" in result.stdout
