import numpy as np
import pytest
from support import python, random

from xarrgpu._cli import demo, main

pytestmark = pytest.mark.main_devices


def test_the_demo_on_its_own_data(device):
    result = python("-m", "xarrgpu", "demo", XARRGPU_DEVICE=device)
    assert result.returncode == 0, result.stdout + result.stderr
    for expected in (device.name, "on 4 streams", "90,93", "xarrgpu ", "NumPy ", "matches NumPy"):
        assert expected in result.stdout


FILES = {
    "matrix": np.asfortranarray(random((300, 70))),
    "integers": random(9000, "int8").astype(">i4") ** 3,
    "far from zero": random(9000) + np.float32(1e6),
    "huge": random(9000) * np.float32(1e30),
    "timestamps": 1.7e18 + 1e3 * random(9000, "float64"),
    "tiny": random(9000, "float64") * 1e-170,
    "subnormal": (random(9000, "float64") * 1e-42).astype("float32"),
    "whole range": np.array([-3e38] * 1000 + [3e38], "float32"),
    "constant": np.full(50, 0.1),
    "on the threshold": np.array([0.0] * 9 + [1.0], "float32"),
    "one value": np.array(3.0),
}


@pytest.mark.parametrize("name", FILES)
def test_the_demo_on_a_file(device, name, tmp_path, capsys):
    np.save(tmp_path / "data.npy", FILES[name])
    assert main(["demo", str(tmp_path / "data.npy"), "--device", str(device)]) == 0
    assert f"{FILES[name].size:,} values" in capsys.readouterr().out


@pytest.mark.parametrize(
    "spoil",
    [
        lambda kept, sums: (kept[1:], sums[1:]),
        lambda kept, sums: (kept[::-1], sums),
        lambda kept, sums: (kept * 1.001, sums),
        lambda kept, sums: (kept, sums + 0.01),
    ],
)
def test_the_demo_fails_on_a_wrong_result(spoil, tmp_path, monkeypatch, capsys):
    np.save(tmp_path / "data.npy", random(20_000))
    find = demo.find_outliers
    monkeypatch.setattr(demo, "find_outliers", lambda *args: demo.Outcome(*spoil(*find(*args))))
    assert main(["demo", str(tmp_path / "data.npy"), "--device", "cpu"]) == 1
    assert "FAILED" in capsys.readouterr().out


def truncated(path):
    np.save(path, np.ones(100))
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "directory"),
        (lambda path: path.touch(), "not a .npy file"),
        (lambda path: path.write_text("1, 2, 3\n4, 5, 6"), "not a .npy file"),
        (truncated, "not a .npy file"),
        (lambda path: np.save(path, np.array([{}])), "not a .npy file of numbers"),
        (lambda path: np.save(path, np.array(["a"])), "<U1, not real numbers"),
        (lambda path: np.save(path, np.array([1j])), "complex128, not real numbers"),
        (lambda path: np.save(path, np.zeros(0)), "no values"),
        (lambda path: np.save(path, np.array([1, np.nan])), "1 of its values"),
    ],
)
def test_a_bad_file_gets_one_line(write, message, tmp_path, capsys):
    path = tmp_path / "data.npy"
    write(path)
    assert main(["demo", str(path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert str(path) in line
    assert message in line


def test_info_lists_limits_and_says_how_to_install_what_is_missing(device):
    hidden = {} if device.is_gpu else {"CUDA_VISIBLE_DEVICES": ""}
    text = python("-m", "xarrgpu", "info", **hidden).stdout
    assert f"{device}: {device.name}" in text
    for limit in ("memory", "compute units", "warp size", "group size", "local memory", "float64"):
        assert limit in text
    assert device.is_gpu or "xarrgpu[cuda13]" in text
