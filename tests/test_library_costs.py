"""What a product or a factorisation launches, and what repeating it costs."""

import numpy as np
import pytest
from cupy_stand_in import script
from support import assert_close, assert_same, output_of, random

import xarrgpu as xg

with_libraries = pytest.mark.only("cpu", "cuda")


def on_a_stand_in(code):
    output_of(script(code, [90]), XARRGPU_DEVICE="cuda", XARRGPU_CACHE_SIZE="0")


def test_which_products_reach_cublas():
    on_a_stand_in("""
def calls(first, second):
    before = len(cuda.products)
    xg.evaluate(xg.empty(first) @ xg.empty(second))
    return len(cuda.products) - before

assert calls((500, 600), 600) == calls(500, (500, 600)) == calls((7, 500, 600), 600) == 0
assert calls((8, 8), (8, 8)) == calls((2, 2), (2, 10**6)) == calls((3, 10**6), (10**6, 3)) == 0
assert calls((500, 600), (600, 70)) == calls((9, 50, 60), (9, 60, 70)) == 1
""")


def test_cusolver_is_given_the_same_matrix_and_pivots_to_factorise_and_to_substitute():
    on_a_stand_in("""
solver = cuda.cupy.cuda.cusolver
solver.dgetrf_bufferSize.return_value = 10
# Each download gives ones, which stand for success.
cuda.cupy.cuda.PinnedMemoryPointer = lambda *_: bytearray([1]) * (1 << 20)
xg.linalg.solve(xg.empty((500, 500)), xg.empty((500, 7)))
_, *extents, matrix, leading, work, pivots, status = solver.dgetrf.call_args.args
assert (*extents, leading, pivots - work) == (500, 500, 500, 80)
_, *given, sides, leading, other = solver.dgetrs.call_args.args
assert (*given, leading) == (0, 500, 7, matrix, 500, pivots, 500)
assert len({matrix, work, sides, status, other}) == 5
""")


@pytest.mark.only("opencl", "cuda")
@pytest.mark.parametrize("product", [lambda a, x: 1.5 * a @ x, lambda a, x: x @ (1.5 * a)])
def test_a_scaled_matrix_is_not_stored_for_a_vector(device, product):
    hosts = random((40, 40)), random(40, seed=1)
    arrays = [*map(xg.asarray, hosts)]
    with xg.explain(quiet=True) as explanation:
        xg.evaluate(found := product(*arrays))
    assert explanation.launches == 1
    assert_close(found, product(*hosts))


@pytest.mark.only("opencl", "cuda")
def test_a_small_product_of_transposes_is_in_c_order(device):
    host = random((3, 3))
    a = xg.asarray(host)
    assert_close((a.T @ a.T).ravel("K"), (host.T @ host.T).ravel("K"))


@with_libraries
def test_a_repeated_product_finds_its_binding(device):
    a, runtime = xg.asarray(random((128, 128))), device._runtime

    def step():
        xg.evaluate(a @ a + 1, xg.asarray(a, "float64") @ a)

    step()
    before = len(runtime.bindings)
    for _ in range(5):
        step()
    assert len(runtime.bindings) == before


@with_libraries
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_factorisations_of_either_order(device, order, dtype):
    host, sides = random((300, 300), dtype) / 30, random((300, 4), dtype, seed=1)
    # Only its lower triangle is that of a positive-definite matrix.
    host = np.asarray(host @ host.conj().T + np.eye(300) + np.triu(host, 1), dtype, order)
    a, b = xg.asarray(host), xg.asarray(sides)
    for name, count in ("cholesky", 1), ("inv", 1), ("solve", 2):
        found = getattr(xg.linalg, name)(*(a, b)[:count])
        assert found.flags.c_contiguous
        assert_close(found, getattr(np.linalg, name)(*(host, sides)[:count]), ulps=1000)
    assert_same(a, host)
    assert_same(b, sides)


@with_libraries
def test_a_factorisation_fuses_its_copy_with_what_computes_the_operand(device):
    a = xg.asarray(np.eye(300) + 1)
    with xg.explain(quiet=True) as explanation:
        xg.linalg.solve(2 * a, a[:, :2] + 1)
    # On CUDA a kernel turns cuSOLVER's status into a flag, and on the CPU one sets the flag.
    assert explanation.launches == 4
    assert "solve ->" in str(explanation)


@with_libraries
def test_explain_lists_what_is_not_recorded(device):
    a = xg.asarray(random((5000, 3)))
    with xg.explain(quiet=True) as explanation:
        xg.linalg.qr(a)
    (paragraph,) = [each for each in str(explanation).split("\n\n") if ". qr ->" in each]
    assert "float64[5000, 3], float64[3, 3]" in paragraph
    assert "xg.linalg.qr(a)" in paragraph


@pytest.mark.only("opencl")
def test_explain_lists_a_kernel_in_c(device):
    module = xg.Module(opencl="kernel void mark(global float *x) { x[get_global_id(0)] = 1; }")
    x = xg.asarray(np.zeros(4, "float32"))
    with xg.explain(quiet=True) as explanation:
        for _ in range(3):
            module.mark(x, size=4)
    assert "mark -> float32[4], 3 times" in str(explanation)
