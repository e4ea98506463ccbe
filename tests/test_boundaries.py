"""Every kernel template at its boundaries: plainly, under Oclgrind and under compute-sanitizer."""

import signal
from importlib.resources import files

import pytest
from sweeping.cases import CASES
from sweeping.checkers import COMPLETE, MEMCHECK, RACECHECK, abridged, oclgrind, run_sweep

BASIC = [name for name, case in CASES.items() if case.is_basic]
OPENCL_SHAPES = ["chunks", "passes", "look-back"]
# The cases whose kernels differ between the last two.
SINGLE_SCANS = ("scan", "compaction", "custom_scan", "masks")


def in_parts(count):
    parts = [list(CASES)[k::count] for k in range(count)]
    return pytest.mark.parametrize("cases", parts, ids=[f"part{k}" for k in range(count)])


def test_the_cases_name_every_template():
    """The sweep itself fails if a case does not reach those that it names."""
    shipped = {each.name for each in files("xarrgpu._kernels.source").iterdir() if each.is_file()}
    shipped.remove("__init__.py")
    assert {name for case in CASES.values() for name in case.templates} == shipped
    in_c = {name for name in shipped if not name.startswith("host_")}
    assert {name for basic in BASIC for name in CASES[basic].templates} >= in_c


@pytest.mark.only("cuda")
@in_parts(7)
@pytest.mark.parametrize("tool", ["racecheck", "memcheck"])
def test_under_compute_sanitizer(variant, tool, cases):
    if tool == "memcheck":
        MEMCHECK.check(variant, *cases)
    else:
        # It watches only a group's own memory, so more groups would show it nothing new.
        RACECHECK.check(variant, *cases, "--largest", 70_000)


@pytest.mark.only("opencl")
@pytest.mark.oclgrind
@pytest.mark.parametrize("shape", OPENCL_SHAPES)
def test_a_small_set_under_oclgrind(variant, shape):
    """Groups of 16 bring each boundary near."""
    cases = ["scan", "compaction"] if shape == "passes" else BASIC
    largest = 17_000 if shape == "chunks" else 9000
    oclgrind(16).check(variant, *cases, "--shape", shape, "--brief", "--largest", largest)


@pytest.mark.only("opencl")
@pytest.mark.oclgrind
@pytest.mark.thorough
@in_parts(4)
@pytest.mark.parametrize(
    ("shape", "group_size"), [("chunks", 16), ("passes", 16), ("look-back", 16), ("look-back", 256)]
)
def test_everything_under_oclgrind(variant, shape, group_size, cases):
    if shape == "passes":
        cases = [name for name in cases if name.startswith(SINGLE_SCANS)]
    largest = 34_000 if shape == "chunks" else 18_000
    oclgrind(group_size).check(variant, *cases, "--shape", shape, "--largest", largest)


@pytest.mark.costly
@in_parts(4)
def test_plainly(variant, cases):
    finished = run_sweep(variant, *cases)
    assert finished.returncode == 0, abridged(finished.stdout)
    assert COMPLETE in finished.stdout


@pytest.mark.only("cpu")
def test_an_overrun_on_the_host_ends_the_sweep(variant):
    finished = run_sweep(variant, "strided_map", "--brief", "--plant=overrun")
    assert COMPLETE in finished.stdout
    assert finished.returncode in (-signal.SIGSEGV, -signal.SIGBUS)


def invalid_write(kernel):
    return (
        "========= Invalid __global__ write of size 4 bytes\n"
        f"=========     at {kernel}+0x70\n"
        "=========     by thread (4,0,0) in block (0,0,0)\n"
        "=========\n"
    )


@pytest.mark.parametrize(
    ("middle", "complaint"),
    [
        (f"{COMPLETE}\n", "missed a planted overrun"),
        (invalid_write("planted_overrun(int *)"), "COMPUTE-SANITIZER"),
        (f"{invalid_write('run')}{COMPLETE}\n{invalid_write('planted_overrun')}", "at run"),
        (f"========= Error: Device not supported\n{COMPLETE}\n", "such as:\nError: Device"),
    ],
)
def test_only_a_watched_and_clean_run_passes(middle, complaint):
    frame = "========= COMPUTE-SANITIZER\n{}========= ERROR SUMMARY: 1 error\n"
    MEMCHECK.judge(frame.format(f"{COMPLETE}\n{invalid_write('planted_overrun(int *)')}"))
    with pytest.raises(AssertionError, match=complaint):
        MEMCHECK.judge(frame.format(middle))
