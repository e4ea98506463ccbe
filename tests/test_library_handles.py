"""No handle of cuBLAS or cuSOLVER has work on two streams at once, so results repeat exactly."""

import pytest
from cupy_stand_in import script
from support import assert_same, output_of, random

import xarrgpu as xg
from xarrgpu._backends.library_handles import MAX_HANDLES

PRODUCTS = f"""
MAX_HANDLES = {MAX_HANDLES}
a = xg.empty((128, 128), "float32")

def multiply(stream):
    with stream:
        xg.evaluate(a @ a)
    handle, pointer = cuda.products[-1]
    assert pointer == stream.native().ptr
    return handle
"""


def run(code):
    output_of(script(code, [90]), XARRGPU_DEVICE="cuda", XARRGPU_CACHE_SIZE="0")


def test_busy_streams_have_handles_of_their_own_and_idle_ones_pass_them_on():
    run(f"""{PRODUCTS}
streams = [xg.Stream.current(), xg.Stream(), xg.Stream()]
cuda.waits.clear()
handles = [multiply(stream) for stream in streams]
assert len(set(handles)) == 3
assert [multiply(stream) for stream in streams] == handles
for _ in range(50):
    cuda.busy.clear()
    multiply(xg.Stream())
assert cuda.handles == set(handles)
assert not cuda.waits
""")


def test_beyond_the_bound_a_stream_waits_for_the_handle_that_was_used_longest_ago():
    run(f"""{PRODUCTS}
streams = [xg.Stream() for _ in range(MAX_HANDLES + 1)]
handles = [multiply(stream) for stream in streams[:-1]]
multiply(streams[0])
cuda.waits.clear()
assert multiply(streams[-1]) == handles[1]
assert cuda.waits == [streams[1].native().ptr]
assert len(cuda.handles) == MAX_HANDLES
""")


def test_without_memory_for_a_handle_a_stream_waits_for_one_that_exists():
    run(f"""{PRODUCTS}
blas = cuda.cupy.cuda.cublas

def refuse():
    raise blas.CUBLASError

create, blas.create = blas.create, refuse
try:
    xg.evaluate(a @ a)
except xg.OutOfMemoryError:
    blas.create = create
first = multiply(xg.Stream.current())
blas.create = refuse
cuda.waits.clear()
assert multiply(xg.Stream()) == first
assert cuda.waits == [0]
""")


def test_closing_the_device_destroys_its_handles():
    run(f"""{PRODUCTS}
for _ in range(2):
    a = xg.empty((128, 128), "float32")
    assert {{multiply(xg.Stream()) for _ in range(3)}} == cuda.handles
    xg.Device().close()
    assert not cuda.handles
""")


def test_a_decomposition_waits_for_its_threads_last_one_on_another_stream():
    run("""
from concurrent.futures import ThreadPoolExecutor
driver = xg.Device()._runtime.driver
one, other = driver.new_queue(), driver.new_queue()

def decompose(queue):
    driver.libraries.decompose(queue, "qr", [], {}, None)

decompose(one)
decompose(one)
ThreadPoolExecutor().submit(decompose, other).result()
assert not cuda.waits
decompose(other)
assert cuda.waits == [one.pointer]
""")


@pytest.mark.only("cuda")
@pytest.mark.parametrize(
    "call",
    [
        # A long inner axis is split, and its parts meet in the workspace.
        lambda a: a @ a.T,
        lambda a: xg.linalg.qr(a[:, :4096].T)[0],
        lambda a: xg.fft.fft(a, 10007),
    ],
    ids=["matmul", "qr", "fft"],
)
def test_concurrent_streams_give_the_bits_of_one(device, call):
    a = xg.asarray(random((64, 1 << 17)))
    expected = xg.asnumpy(call(a))
    results = []
    for stream in [xg.Stream() for _ in range(MAX_HANDLES + 2)] * 3:
        with stream:
            results.append(call(a))
    for result in results:
        assert_same(result, expected)
