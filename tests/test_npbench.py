"""The command that runs NPBench, on a checkout of made-up programs under NPBench's names."""

import json

import pytest
from npbench_suite import GROUP_OF
from support import ROOT, python

pytestmark = pytest.mark.only("cpu")

BODIES = {
    # A second run on the same arguments would raise.
    "jacobi_1d": "assert x[0] == 0; x += np.sqrt(N * 1.0)",
    # It lists no output, and its values depend on the library.
    "atax": "x += len(np.__name__)",
}


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "bench_info").mkdir()
    (folder := tmp_path / "npbench/benchmarks/made_up").mkdir(parents=True)
    for name, body in BODIES.items():
        about = {
            "relative_path": "made_up",
            "module_name": name,
            "func_name": "kernel",
            "parameters": {preset: {"N": 1000} for preset in "ML"},
            "init": {"func_name": "make", "input_args": ["N"], "output_args": ["x"]},
            "input_args": ["N", "x"],
            "array_args": ["x"],
            "output_args": ["x"] * (name != "atax"),
        }
        (tmp_path / f"bench_info/{name}.json").write_text(json.dumps({"benchmark": about}))
        for suffix, function in ("", "make(N): return np.zeros(N)"), ("_numpy", "kernel(N, x): "):
            text = f"import numpy as np\ndef {function}{body if suffix else ''}\n"
            (folder / f"{name}{suffix}.py").write_text(text)
    return tmp_path


def command(*arguments):
    return python(ROOT / "bench/npbench.py", *arguments)


def test_it_checks_measures_saves_and_draws(device, checkout):
    saved, chart = checkout / "saved.json", checkout / "chart.svg"
    options = "--devices", device, "--only", *BODIES, "--jobs", 2, "--save", saved, "--jax"
    run = command(checkout, *options)
    assert run.returncode == 1
    assert "AssertionError: output 0 is off by" in run.stderr
    assert "| `jacobi_1d` |" in run.stdout
    results = json.loads(saved.read_text())
    assert [failure.split(":")[0] for failure in results["failures"]] == ["atax on cpu"]
    assert [*results["programs"]["atax"]] == ["NumPy"]
    for library in ("NumPy", "cpu"):
        figures = results["programs"]["jacobi_1d"][library]
        assert figures.keys() == {"first", "seconds", "peak"}
        assert 8000 <= figures["peak"] < 80_000

    saved.write_text(json.dumps(results | {"failures": []}))
    drawn = command("--load", saved, "--chart", chart)
    assert (drawn.returncode, drawn.stdout) == (0, run.stdout)
    assert "jacobi_1d" in chart.read_text()


def test_a_folder_without_the_programs_is_refused(device, checkout):
    assert len(GROUP_OF) == 54
    assert "arc_distance.json is missing" in command(checkout).stderr
