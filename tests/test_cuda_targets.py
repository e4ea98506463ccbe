"""Which cards the CUDA backend takes, and what it compiles for them. None of this needs a card."""

import pytest
from cuda_compiler import compile_text
from cupy_stand_in import ARCHITECTURES, script
from support import output_of

import xarrgpu as xg
from xarrgpu._backends.cuda_targets import suits_cupy, target_for
from xarrgpu._backends.dialects import NVRTC_OPTIONS, prelude

CARDS = (35, 50, 52, 61, 70, 75, 86, 88, 90, 100, 103, 110, 120, 121, 130)
REFUSAL = """
from xarrgpu._cli.info import report
print(report())
try:
    xg.Device("cuda")
except xg.BackendUnavailableError as error:
    print("named:", error)
"""


def run(code, *arguments, **options):
    return output_of(
        script(code, *arguments, **options), XARRGPU_DEVICE=None, XARRGPU_CACHE_SIZE="0"
    )


def test_the_installed_compiler_takes_every_target_and_only_old_cards_have_none():
    from cuda.bindings import nvrtc

    _, supported = nvrtc.nvrtcGetSupportedArchs()
    for card in CARDS:
        target = target_for(card, supported)
        assert (target is None) == (card < min(supported))
        if target is not None:
            _, program = nvrtc.nvrtcCreateProgram(b"__global__ void run() {}", b"k.cu", 0, [], [])
            (status,) = nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=compute_%d" % target])
            nvrtc.nvrtcDestroyProgram(program)
            assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, (card, target)


def test_a_card_gets_its_own_code_or_the_nearest_older_ptx():
    code = """
from xarrgpu._modules.programs import macros_for
for device in xg.devices()[:5]:
    binary, _ = device._driver.compile((), "")
    (option,) = cuda.nvrtc.compileProgram.call_args.args[1]
    print(option.partition("=")[2], binary.decode(), end=" ")
    print(macros_for(device._runtime, "cuda")["__CUDA_ARCH__"])
"""
    assert run(code, [61, 88, 103, 110, 121], (12, 8)).splitlines() == [
        "sm_61 cubin 610",
        "compute_87 ptx 870",
        "compute_101 ptx 1010",
        "compute_101 ptx 1010",
        "compute_120 ptx 1200",
    ]


@pytest.mark.parametrize(
    ("system", "reason", "remedy"),
    [
        ({"cards": [61]}, "Card 61 is sm_61, and NVRTC 13.5 needs sm_75", "xarrgpu[cuda12]"),
        ({"cards": [35], "nvrtc": (12, 0)}, "needs sm_50", "xarrgpu[opencl]"),
        ({"cards": [90], "is_hip": True}, "built for ROCm", "xarrgpu[opencl]"),
    ],
)
def test_a_card_that_cuda_cannot_drive_is_left_to_the_other_backends(system, reason, remedy):
    lines = run(REFUSAL, **system).splitlines()
    assert lines[0] == "cuda: missing"
    for line in (lines[1], lines[-1]):
        assert reason in line
        assert remedy in line
        assert "cuda13" not in line
    assert lines[-1].startswith("named:")
    assert lines[-2].startswith(("default device: cpu", "default device: opencl"))


def test_an_old_card_beside_a_new_one_is_left_out_and_keeps_its_index():
    code = """
from xarrgpu._cli.info import report
print(xg.Device(), xg.Device("cuda"), [str(d) for d in xg.devices(True) if d.backend == "cuda"])
for name in ("cuda:0", "cuda:card 61"):
    try:
        xg.Device(name)
    except xg.BackendUnavailableError as error:
        print(error)
print(report())
"""
    chosen, by_index, by_name, *info = run(code, [61, 89]).splitlines()
    assert chosen == "cuda:1 cuda:1 ['cuda:1']"
    assert by_index == by_name == f"cuda:0 cannot be used: {info[1].strip()}"
    assert "xarrgpu[cuda12]" in by_index
    assert (info[0], info[3]) == ("cuda:0: left out", "cuda:1: Card 89 (GPU)")


@pytest.mark.only("opencl-gpu-shaped")
def test_float64_is_added_by_compare_and_swap_before_sm_60(device, monkeypatch):
    bodies, build = [], device._driver.build

    def noting(body, group_size):
        bodies.append(body)
        return build(body, group_size)

    device._runtime.drop_kernels()
    monkeypatch.setattr(device._driver, "build", noting)
    total = xg.zeros(3)
    xg.add.at(total, xg.asarray([0, 2, 2]), 0.5)
    assert total.tolist() == [0.5, 0, 1]
    body = next(each for each in bodies if "ATOMIC_ADD_FLOAT_64" in each)
    for card, instruction in {520: b".cas.b64", 600: b".add.f64"}.items():
        as_on_card = f"#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ {card}\n"
        ptx, _ = compile_text(NVRTC_OPTIONS, as_on_card + prelude("cuda") + body)
        atomics = [line for line in ptx.splitlines() if b"atom." in line]
        assert atomics
        assert all(instruction in line for line in atomics)


@pytest.mark.parametrize(
    ("release", "card", "suits"),
    [
        ((12, 8), 90, True),
        ((12, 8), 121, True),
        ((13, 5), 103, True),
        ((12, 8), 103, False),
        ((12, 8), 110, False),
        ((12, 0), 100, False),
    ],
)
def test_the_cards_that_cupy_can_compile_for(release, card, suits):
    assert suits_cupy(card, ARCHITECTURES[release]) is suits


def test_decompositions_go_through_the_host_where_cupy_cannot_compile():
    code = """
import warnings
warnings.simplefilter("error", xg.HostFallbackWarning)
try:
    xg.linalg.qr(xg.empty((200, 200)))
except xg.HostFallbackWarning as warning:
    print(warning, cuda.cupy.linalg.qr.called)
"""
    assert run(code, [103], (12, 8)).strip().endswith("toolkit to compile for sm_103. False")
