"""The benchmark of functions covers every public name, and notices wrong results."""

import json

import numpy as np
import pytest
from calls import CASES, agreement
from calls.case import Case
from calls.measuring import SMALL, Preparation
from calls.names import without_a_case
from support import ROOT, python

pytestmark = [
    pytest.mark.only("cpu"),
    pytest.mark.known,
    pytest.mark.filterwarnings("ignore::Warning"),
]


def faults(case, device):
    rows = Preparation(case, {str(device): "NumPy"}, with_figures=False).rows({"small": SMALL})
    return [f"{case.text}: {row['fault']}" for row in rows if "fault" in row]


def test_every_public_name_has_a_case():
    assert without_a_case(CASES) == []
    assert len({case.text for case in CASES}) == len(CASES)


@pytest.mark.parametrize(
    ("text", "name"),
    [("np.kron(", "np.kron"), ("rng.zipf(", "rng.zipf"), (".byteswap(", "array.byteswap")],
)
def test_a_name_without_a_case_is_found(text, name):
    assert without_a_case([case for case in CASES if text not in case.text]) == [name]


def test_every_case_agrees_with_numpy(device):
    assert [fault for case in CASES for fault in faults(case, device)] == []


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        (Case("x * 1.01", peer_text="x"), "elements differ"),
        (Case("f64", peer_text="x"), "float64(1024,), not float32(1024,)"),
        (Case("x.absent"), "AttributeError"),
        (Case("x * x", agreement.same_distribution, "x"), "a share of"),
        (Case("x", agreement.same_halves, "np.sort(x)"), "elements differ"),
    ],
)
def test_a_wrong_result_is_a_fault(device, case, fault):
    [found] = faults(case, device)
    assert fault in found


def test_one_wrong_integer_is_found():
    expected = np.arange(10**6)
    assert agreement.same_values(expected + (expected == 999_999), expected)


def test_the_command_reports_and_saves(device, tmp_path):
    command, saved = ROOT / "bench/functions.py", tmp_path / "results.json"
    options = "--devices cpu --size 2048 --growth --only np.roll( m.T.flat[3".split()  # noqa: SIM905
    result = python(command, *options, "--save", saved)
    assert result.returncode == 0, result.stderr
    rows = json.loads(saved.read_text())["rows"]
    assert {row["size"] for row in rows} == {1024, 2048, 20480}
    assert all(row["ours"]["seconds"] > 0 < row["theirs"]["seconds"] for row in rows)
    assert result.stdout.count("`np.roll(x, 5)`") >= 3
