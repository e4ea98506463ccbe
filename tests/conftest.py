import gc
import os
import tempfile
from collections import Counter

import pytest
import variants

from xarrgpu._backends import BACKENDS
from xarrgpu._engine import costs
from xarrgpu._functions import fallback

# These test values alone, so they also run on a device that launches each instruction at once.
EAGER_MODULES = ("test_everyday_programs", "test_sets", "test_statistics", "test_views")


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        help="comma-separated backends, each of which must be present "
        "(default: cpu and opencl, and cuda if there is a card)",
    )
    parser.addoption(
        "--thorough",
        action="store_true",
        help="run the costly tests, and those of composed functions on OpenCL, even without a GPU",
    )
    parser.addoption(
        "--huge",
        action="store_true",
        help="run the tests of arrays with over 2**32 elements, in one process: they need 40 GiB",
    )
    parser.addoption(
        "--known",
        action="store_true",
        help="let the host compute with small arrays in every test, as it does for users; "
        "those that count the launches of such arrays then fail",
    )
    parser.addoption(
        "--fuzz-operations",
        type=int,
        help="run this many operations of random programs on each backend (default: a quick run)",
    )
    parser.addoption("--fuzz-seed", type=int, default=0, help="chooses the random programs")
    parser.addoption(
        "--fuzz-seconds",
        type=float,
        help="end each shard of a long run of random programs after this time",
    )
    parser.addoption(
        "--soak-operations",
        type=int,
        help="soak each backend with this many operations (default: a quick run)",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*variants): run on these device variants alone")
    config.addinivalue_line("markers", "main_devices: run once for each backend")
    config.addinivalue_line(
        "markers", "composed: tests no kernel text of its own, so it runs on the CPU and real GPUs"
    )
    config.addinivalue_line("markers", "costly: compiles much, so it runs where there is a GPU")
    config.addinivalue_line("markers", "known: lets the host compute with small arrays")
    config.addinivalue_line("markers", "thorough: runs only with --thorough")
    config.addinivalue_line("markers", "huge: needs much memory, so it runs only with --huge")
    config.addinivalue_line(
        "markers",
        "oclgrind: needs Oclgrind, and runs where there is no CUDA card or with --thorough",
    )
    variants.optimise = config.getoption("--thorough")
    # So that the weak device can run the tests that are written for every device.
    os.environ["XARRGPU_NARROW_FLOAT64"] = "1"
    if "XARRGPU_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="xarrgpu-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["XARRGPU_CACHE_DIR"] = cache.name


def chosen_backends(config):
    given = config.getoption("--backends")
    if given is None:
        return ["cpu", "opencl", *(["cuda"] if variants.has_cuda() else [])]
    if unknown := set(given.split(",")) - set(BACKENDS):
        raise pytest.UsageError(f"--backends takes {', '.join(BACKENDS)}, not {unknown}")
    return given.split(",")


def pytest_generate_tests(metafunc):
    if "variant" in metafunc.fixturenames:
        with_eager = metafunc.module.__name__ in EAGER_MODULES
        backends = chosen_backends(metafunc.config)
        metafunc.parametrize("variant", variants.names(backends, with_eager))


def pytest_collection_modifyitems(config, items):
    def applies(item):
        variant = getattr(item, "callspec", None) and item.callspec.params.get("variant")
        only = item.get_closest_marker("only")
        if item.get_closest_marker("costly") and not (
            config.getoption("--thorough") or variants.has_cuda()
        ):
            return False
        for option in ("thorough", "huge"):
            if item.get_closest_marker(option) and not config.getoption(option):
                return False
        # With a card, compute-sanitizer does its job.
        if item.get_closest_marker("oclgrind") and (
            variants.has_cuda() and not config.getoption("--thorough")
        ):
            return False
        if variant and only:
            return variant in only.args
        if variant == "cpu-eager":
            return True
        if variant and item.get_closest_marker("composed"):
            if variant == "opencl":
                return config.getoption("--thorough") or variants.has_opencl_gpu()
            return variant in BACKENDS
        return not (variant and item.get_closest_marker("main_devices")) or variant in BACKENDS

    items[:] = filter(applies, items)


def pytest_terminal_summary(terminalreporter, config):
    from xarrgpu import BackendUnavailableError, Device

    for backend in chosen_backends(config):
        try:
            terminalreporter.write_line(f"{backend} tests ran on {Device(backend).name}")
        except BackendUnavailableError as error:
            terminalreporter.write_line(str(error))
    # A test records "summed" as a format string and its counts.
    totals = {}
    for passed in terminalreporter.getreports("passed"):
        if summed := dict(passed.user_properties).get("summed"):
            totals.setdefault(summed[0], Counter()).update(summed[1])
    for template, counts in totals.items():
        terminalreporter.write_line(template.format_map(counts))


@pytest.fixture(autouse=True)
def _forget_fallbacks():
    """A fallback is announced once, and every test must see its own."""
    fallback._announced.clear()


@pytest.fixture(autouse=True)
def _keep_small_arrays_on_devices(request):
    """Most tests use small arrays to exercise kernels, which the host would otherwise spare."""
    with pytest.MonkeyPatch.context() as patch:
        if not (request.config.getoption("--known") or request.node.get_closest_marker("known")):
            patch.setattr(costs, "KNOWN_BYTES", 0)
            # For the processes that the test starts.
            patch.setenv("XARRGPU_KNOWN_ARRAYS", "0")
        yield


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector():
    """The caches that earlier modules have filled would make each collection take seconds."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _forget_collection_callbacks():
    """Hypothesis leaves one behind, which would swallow the interrupts of later tests."""
    callbacks = [*gc.callbacks]
    yield
    gc.callbacks[:] = callbacks


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """A kernel cache of the test's own, which does not exist yet."""
    monkeypatch.setenv("XARRGPU_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("XARRGPU_CACHE_SIZE", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def device(variant):
    """Run the test on each device variant, as the current device."""
    with variants.device(variant) as current:
        yield current
        current.synchronize()


@pytest.fixture
def fresh_device(variant):
    """The same, but reopened: one stream, an empty pool and no kernels."""
    current = variants.device(variant)
    current.close()
    with current:
        yield current
        current.synchronize()
