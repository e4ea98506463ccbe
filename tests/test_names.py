"""Names that users choose are only labels: they change neither a result nor where files go."""

import json
import re

import numpy as np
import pytest
from support import assert_same

import xarrgpu as xg
from xarrgpu._kernels.procedure import Procedure, Variable

# Words of C, of its preprocessors, of our kernels and of numba's templates, and some beyond ASCII.
WORDS = "double kernel GLOBAL __global__ NULL i32 results verdict has_failed np run é 变量".split()  # noqa: SIM905
TEXTS = [
    "*/ #error /*\0\n#define float int\nraise SystemExit #\\",
    "../../outside/\r\udc80 \"'${x} {0} %s <b>",
    "",
    "9" * 5000,
]
HOST = np.arange(5, dtype="int32")


def defined(source, name):
    """Return the function `f`, renamed wherever Python keeps a name."""
    namespace = {}
    exec(source, namespace)
    function = namespace["f"]
    function.__name__ = function.__qualname__ = function.__module__ = name
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    return function


def test_only_letters_and_digits_reach_a_kernel_and_unlike_names_stay_apart():
    names = [*WORDS, *TEXTS, "a_b", "a__b", "a b"]
    variables = [Variable(HOST.dtype, name) for name in names]
    procedures = [Procedure(name, variables, [], variables) for name in names]
    symbols = {each.symbol for each in procedures} | set(procedures[0].names.values())
    assert len(symbols) == 2 * len(names)
    assert all(re.fullmatch(r"(user_|v\d)[A-Za-z0-9_]{0,50}", symbol) for symbol in symbols)


@pytest.mark.only("cpu", "cpu-numba", "opencl-gpu-shaped", "cuda")
def test_arguments_and_locals_may_have_any_name(device):
    first, second, *others = WORDS
    steps = [f"{new} = {old} * 2 + {first}" for old, new in zip(WORDS[1:], others, strict=False)]
    source = f"def f({first}, {second}): {'; '.join(steps)}; return {others[-1]} + int({second})"
    function = defined(source, "".join(TEXTS))
    expected = np.int32([function(each, each) for each in HOST])
    assert_same(xg.elementwise(function)(xg.asarray(HOST), xg.asarray(HOST)), expected)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("name", TEXTS, ids=range(len(TEXTS)))
def test_a_function_may_have_any_name(device, name, tmp_path):
    function = xg.elementwise(defined("def f(x): return x * 3", name))
    with xg.profile() as profile:
        assert_same(function(xg.asarray(HOST)), HOST * 3)
    profile.export(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {record.name for record in profile.records} <= {event["name"] for event in events}
    assert "<b>" not in profile._repr_html_()


@pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")
def test_the_steps_of_a_scan_may_have_any_names(device, cache_folder, tmp_path):
    kernel = xg.ScanKernel(
        defined("def f(double): return double", TEXTS[0]),
        defined("def f(GLOBAL, é): return GLOBAL + é", "".join(TEXTS)),
        0,
        defined("def f(index, item, __global__): __global__[index] = item", TEXTS[1]),
    )
    out = xg.zeros_like(xg.asarray(HOST))
    kernel(double=xg.asarray(HOST), __global__=out)
    assert_same(out, HOST.cumsum(dtype="int32"))
    made = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    # The tests' OpenCL devices keep no binaries.
    assert made or device.backend == "opencl"
    assert all(re.fullmatch(r"cache(/xarrgpu-(tally|[0-9a-f]{64}\.\w+))?", at) for at in made)


@pytest.mark.only("opencl", "cuda")
def test_an_include_folder_cannot_add_options(device, tmp_path):
    folder = tmp_path / 'my headers" -DVALUE=9 -I "é'
    folder.mkdir()
    (folder / "value.h").write_text("#ifndef VALUE\n#define VALUE 1\n#endif\n")
    text = '#include "value.h"\n{} int *x) {{ x[0] = VALUE; }}'
    module = xg.Module(
        cuda=text.format("__global__ void set("),
        opencl=text.format("kernel void set(global"),
        include_dirs=folder,
    )
    assert_same(module.set(np.zeros(1, "int32")), np.int32([1]))


@pytest.mark.only("opencl", "cuda")
def test_a_struct_s_fields_and_a_kernel_s_parameters_may_be_python_s_words(device):
    text = """typedef struct {{ int lambda, dtype, None; }} def;
        {} int *values, def pack)
        {{ *values = pack.lambda * 100 + pack.dtype * 10 + pack.None; }}"""
    module = xg.Module(
        cuda=text.format("__global__ void exec("), opencl=text.format("kernel void exec(global")
    )
    out = xg.zeros(1, "int32")
    for last in (3, 4):
        module.exec(values=out, pack={"None": last, "dtype": 2, "lambda": 1})
        assert_same(out, np.int32([120 + last]))
