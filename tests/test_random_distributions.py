"""Each distribution against NumPy's: its samples, shapes, types and errors."""

import numpy as np
import pytest
from distributions import assert_frequencies, assert_same_distribution
from support import assert_same, check_error, launches

import xarrgpu as xg

pytestmark = pytest.mark.composed

# Below a block of the CPU backend, so that nothing is compiled there.
SIZE = 60_000
# For each distribution, the parameters to try.
CASES = {
    "beta": [(2, 5), (0.5, 0.3), (0.1, 0.2), (1e-310, 1e-310)],
    "binomial": [(10, 0.3), (200, 0.9), (2**50, 0.5)],
    "chisquare": [(3,), (0.5,)],
    "exponential": [(2.5,)],
    "f": [(3, 7)],
    "gamma": [(2, 3), (0.2, 1), (0, 1)],
    "geometric": [(0.2,), (1,), (1e-12,), (1e-30,)],
    "gumbel": [(1, 2)],
    "hypergeometric": [
        (5, 7, 4),
        (700, 30, 500),
        (700, 90, 500),
        (65, 10**6, 10**5),
        (9 * 10**8, 10**8, 10**7),
    ],
    "laplace": [(1, 2)],
    "logistic": [(1, 2)],
    "lognormal": [(1, 0.5)],
    "logseries": [(0.6,), (0,), (1 - 1e-9,)],
    "negative_binomial": [(2.5, 0.3), (40, 0.5), (3, 1)],
    "noncentral_chisquare": [(3, 2), (0.5, 40), (2, 0), (2, 1e22)],
    "noncentral_f": [(3, 7, 2)],
    "normal": [(1, 2), (3, 0)],
    "pareto": [(3,)],
    "poisson": [(2,), (50,), (1e12,)],
    "power": [(3,), (0.3,)],
    "random": [()],
    "rayleigh": [(2,)],
    "standard_cauchy": [()],
    "standard_exponential": [()],
    "standard_gamma": [(0.7,), (9,)],
    "standard_normal": [()],
    "standard_t": [(3,), (0.8,)],
    "triangular": [(-1, 0, 3), (0, 0, 1), (0, 1, 1)],
    "uniform": [(-2, 5)],
    "vonmises": [(1, 2), (-9, 0), (3, 0.1), (0, 1e4), (2, 1e12)],
    "wald": [(2, 3), (1, 0.01)],
    "weibull": [(1.5,), (0,)],
    "zipf": [(2.5,), (1.2,), (60,)],
}
INTERFACES = ["default_rng", "RandomState"]


def both(name, interface="default_rng"):
    return [getattr(getattr(xp.random, interface)(1), name) for xp in (xg, np)]


def assert_alike(got, expected):
    """Require NumPy's shape and type, and a scalar where NumPy gives one."""
    if type(expected) in (int, float):
        assert type(got) is type(expected)
        return
    assert (got.shape, got.dtype) == (np.shape(expected), np.asarray(expected).dtype)
    assert got.flags.c_contiguous
    before = got
    got += 0
    assert (got is before) == isinstance(expected, np.ndarray)


@pytest.mark.parametrize("name", CASES)
def test_samples(device, name):
    ours, theirs = both(name)
    for parameters in CASES[name]:
        assert_same_distribution(ours(*parameters, size=SIZE), theirs(*parameters, size=SIZE))


@pytest.mark.only("cpu")
@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("name", CASES)
def test_shapes_and_types(device, name, interface):
    ours, theirs = both(name, interface)
    parameters = CASES[name][0]
    for size in (None, (), 0, 1, 3, (2, 0), [2, 1, 3]):
        assert_alike(ours(*parameters, size=size), theirs(*parameters, size=size))
    for shape, size in [((), None), ((1,), 4), ((3,), None), ((2, 1), (2, 3)), ((0, 2), None)]:
        for position, value in enumerate(parameters):
            given, host = list(parameters), np.full(shape, value)
            given[position] = host
            expected = theirs(*given, size=size)
            for given[position] in (host.tolist() if host.size else host, xg.asarray(host)):
                assert_alike(ours(*given, size=size), expected)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("name", CASES)
def test_bad_parameters(device, name):
    for position in range(len(CASES[name][0])):
        is_count = name == "hypergeometric" or (name, position) == ("binomial", 0)
        for value in (-1, 0, -0.0, 1.5, 1e19, np.nan, 1j, "a"):
            ours, theirs = both(name)
            given = list(CASES[name][0])
            given[position] = value
            try:
                expected = theirs(*given)
            except (ValueError, TypeError, OverflowError) as error:
                with pytest.raises(type(error)):
                    ours(*given)
                if isinstance(value, (int, float)) and not is_count:
                    given[position] = xg.asarray([CASES[name][0][position], value])
                    with pytest.raises(type(error)):
                        ours(*given)
            else:
                assert np.isnan(float(ours(*given))) == np.isnan(expected), given


def test_parameters_broadcast(device):
    loc, scale = np.array([[0.0, 10], [20, 30]]).T, np.array([1, 0.01], np.float32)
    ours, theirs = both("normal")
    got, expected = ours(xg.asarray(loc), scale, (9999, 2, 2)), theirs(loc, scale, (9999, 2, 2))
    for row, column in np.ndindex(2, 2):
        assert_same_distribution(xg.asnumpy(got)[:, row, column], expected[:, row, column])


def test_elements_and_calls_are_uncorrelated(device):
    rng = xg.random.default_rng(0)
    for draw in (rng.random, rng.standard_normal):
        first, second = xg.asnumpy(draw(SIZE + 1)), xg.asnumpy(draw(SIZE + 1))
        series = [first[:-1], first[1:], second[:-1], second[1:]]
        assert np.abs(np.corrcoef(series) - np.eye(4)).max() < 4.5 / np.sqrt(SIZE)


def test_host_parameters_cost_no_wait(device):
    rng, before = xg.random.default_rng(0), launches(device)
    rng.uniform(1, 2, 5), rng.normal(0, 2, 5), rng.integers(3, 9, 5), rng.poisson(3, 5)
    assert launches(device) == before


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name", ["random", "standard_normal", "standard_exponential", "standard_gamma"]
)
def test_dtype_and_out(device, name, dtype):
    given = (0.5,) if name == "standard_gamma" else ()
    ours, theirs = both(name)
    got = xg.asnumpy(ours(*given, SIZE, dtype))
    assert got.dtype == dtype
    assert_same_distribution(got, theirs(*given, SIZE, dtype))
    for out in (xg.empty(6, dtype), xg.empty((2, 3), dtype), xg.empty((2, 3), dtype, "F")):
        assert both(name)[0](*given, dtype=dtype, out=out) is out
        assert_same(out, got[:6].reshape(out.shape))


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
)
def test_integers_of_each_type(device, dtype):
    least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    ours, theirs = both("integers")
    for low, high, endpoint in [
        (least, most, True),
        (least, most + 1, False),
        (0, most // 3 * 2 + 1, False),
        (most, most, True),
        (np.array([least, most - 1], object), np.array([least + 1, most + 1], object), False),
        (np.array([least, most - 1], dtype), np.array(most, dtype), True),
    ]:
        arguments = (low, high, (SIZE // 8, 2), dtype, endpoint)
        got, expected = ours(*arguments), theirs(*arguments)
        assert got.dtype == expected.dtype
        assert_same_distribution(got, expected)
    for low, high in [(least - 1, most), (least, most + 2), (1, 1), ([0, 1], 1), ([least - 1], 1)]:
        with pytest.raises(ValueError, match=r"low|high"):
            ours(low, high, dtype=dtype)


def test_integers_are_even(device):
    rng = xg.random.default_rng(0)
    assert_frequencies(rng.integers(7, size=SIZE), np.full(7, 1 / 7))
    assert_frequencies(rng.integers(-2, 2, SIZE, endpoint=True) + 2, np.full(5, 1 / 5))
    # Scaling only 64 bits to this range would favour every third value.
    wide = rng.integers(3 * 2**62, size=SIZE, dtype=np.uint64)
    assert_frequencies((xg.asnumpy(wide) % 3).astype(int), np.full(3, 1 / 3))
    got = xg.asnumpy(
        rng.integers(xg.asarray([-3, 10]), xg.asarray([[-2, 11], [0, 12]]), (99, 2, 2))
    )
    assert got.min(0).tolist() == [[-3, 10], [-3, 10]]
    assert got.max(0).tolist() == [[-3, 10], [-1, 11]]


@pytest.mark.parametrize("alpha", [[2, 0.5, 4], [0, 1, 1], [1e-3, 2e-3, 1e-3], [0, 0, 0]])
def test_dirichlet(device, alpha):
    ours, theirs = both("dirichlet")
    got, expected = xg.asnumpy(ours(alpha, 20_000)), theirs(alpha, 20_000)
    np.testing.assert_allclose(got.sum(1), expected.sum(1))
    for column in range(3):
        assert_same_distribution(got[:, column].round(9), expected[:, column].round(9))


@pytest.mark.parametrize("pvals", [[0.1, 0, 0.3, 0.2, 0.4], [0.5, 0.25, 0.1], [1, 0, 0], [0.5]])
def test_multinomial(device, pvals):
    ours, theirs = both("multinomial")
    got, expected = xg.asnumpy(ours(60, xg.asarray(pvals), 9999)), theirs(60, pvals, 9999)
    assert (got.sum(1) == 60).all()
    for column in range(len(pvals)):
        assert_same_distribution(got[:, column] - got[:, 0], expected[:, column] - expected[:, 0])


@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
@pytest.mark.parametrize("convert", [np.asarray, xg.asarray])
@pytest.mark.parametrize("method", ["svd", "eigh", "cholesky"])
def test_multivariate_normal(device, method, convert):
    mean, cov = [1, -2, 0], np.array([[2, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 0.5]])
    ours, _ = both("multivariate_normal")
    got = xg.asnumpy(ours(mean, convert(cov), 20_000, method=method))
    np.testing.assert_allclose(got.mean(0), mean, atol=0.04)
    np.testing.assert_allclose(np.cov(got.T), cov, atol=0.08)


def test_multivariate_normal_checks_the_covariance(device):
    ours, _ = both("multivariate_normal")
    singular = xg.asnumpy(ours([0, 0], [[1e12, 1e12], [1e12, 1e12]], 9))
    np.testing.assert_allclose(singular[:, 0], singular[:, 1], atol=1)
    for cov in ([[1, 2], [2, 1]], [[1, 0.5], [0, 1]]):
        with pytest.warns(RuntimeWarning, match="positive-semidefinite"):
            ours([0, 0], cov)
        ours([0, 0], cov, check_valid="ignore")


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("dirichlet", ([1, 2],)),
        ("dirichlet", ([1, 2], (2, 3))),
        ("dirichlet", ([], 2)),
        ("dirichlet", ([1, 2], 0)),
        ("multinomial", (3, [0.5, 0.5])),
        ("multinomial", (3, [0.2] * 5, (2, 0))),
        ("multinomial", ([[3], [4]], [[0.5, 0.5]] * 3)),
        ("multinomial", ([3, 4], [0.2] * 5, (3, 2))),
        ("multivariate_normal", ([0, 0], np.eye(2))),
        ("multivariate_normal", ([0, 0], np.eye(2), (2, 3))),
        ("integers", (5,)),
        ("integers", (1.5, [3.5, 4.5])),
        ("integers", (5, 1, (0, 2))),
        ("integers", ([], [])),
    ],
)
def test_more_shapes(device, name, arguments):
    ours, theirs = both(name)
    assert_alike(ours(*arguments), theirs(*arguments))


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, rng: rng.random(-1),
        lambda xp, rng: rng.random(2.0),
        lambda xp, rng: rng.random(2, np.float16),
        lambda xp, rng: rng.random(3, out=xp.empty(4)),
        lambda xp, rng: rng.random(out=xp.empty(4, np.float32)),
        lambda xp, rng: rng.normal([0, 1], 1, 3),
        lambda xp, rng: rng.normal([[0], [1]], 1, 3),
        lambda xp, rng: rng.normal([0, 1], [1, 1, 1]),
        lambda xp, rng: rng.uniform(-1e308, 1e308),
        lambda xp, rng: rng.integers(0),
        lambda xp, rng: rng.integers(-1, endpoint=True),
        lambda xp, rng: rng.integers(5, dtype=float),
        lambda xp, rng: rng.integers(xp.asarray([0, 5]), 5),
        lambda xp, rng: rng.integers(0, xp.asarray([5, 300]), dtype=np.uint8),
        lambda xp, rng: rng.binomial(xp.asarray([5, -1]), 0.5),
        lambda xp, rng: rng.bytes(-9),
        lambda xp, rng: rng.dirichlet([1, -1]),
        lambda xp, rng: rng.dirichlet([[1, 1]]),
        lambda xp, rng: rng.dirichlet(1),
        lambda xp, rng: rng.multinomial(-1, [1]),
        lambda xp, rng: rng.multinomial(3, []),
        lambda xp, rng: rng.multinomial(3, [-0.1, 1]),
        lambda xp, rng: rng.multinomial(3, xp.asarray([0.9, 0.9, 0.1])),
        lambda xp, rng: rng.multinomial([1, 2], [0.5, 0.5], 3),
        lambda xp, rng: rng.multinomial(1, [[1.0], [1.0]], 3),
        lambda xp, rng: rng.hypergeometric(10**9, 1, 1),
        lambda xp, rng: rng.hypergeometric(xp.asarray([5, 1]), 2, 4),
        lambda xp, rng: rng.multivariate_hypergeometric([1, 2], 4),
        lambda xp, rng: rng.multivariate_hypergeometric([1, 2], -1),
        lambda xp, rng: rng.multivariate_hypergeometric([1, 2], 1.0),
        lambda xp, rng: rng.multivariate_hypergeometric([1.0, 2], 1),
        lambda xp, rng: rng.multivariate_hypergeometric([[1, 2]], 1),
        lambda xp, rng: rng.multivariate_hypergeometric(xp.asarray([3, -1]), 1),
        lambda xp, rng: rng.multivariate_hypergeometric([10**9 - 1, 1], 1),
        lambda xp, rng: rng.multivariate_hypergeometric([1, 2], 1, method="no"),
        lambda xp, rng: rng.multivariate_normal([0, 0], [[1]]),
        lambda xp, rng: rng.multivariate_normal([0], [[1j]]),
        lambda xp, rng: rng.multivariate_normal([0], [[-1]], check_valid="raise"),
        lambda xp, rng: rng.multivariate_normal([0], [[1]], check_valid="no"),
        lambda xp, rng: rng.multivariate_normal([0], [[1]], method="no"),
        lambda xp, rng: rng.multivariate_normal([0], [[-1]], method="cholesky"),
    ],
)
def test_errors(device, call):
    check_error(lambda xp: call(xp, xp.random.default_rng(0)))


@pytest.mark.parametrize("convert", [list, xg.asarray])
@pytest.mark.parametrize(("colors", "nsample"), [([3, 0, 4], 5), ([90, 400, 7, 60, 200], 300)])
def test_multivariate_hypergeometric(device, colors, nsample, convert):
    ours, theirs = both("multivariate_hypergeometric")
    got, expected = ours(convert(colors), nsample, 5000).get(), theirs(colors, nsample, 5000)
    assert (got.sum(1) == nsample).all()
    for k in range(len(colors)):
        assert_same_distribution(got[:, k] - got[:, k - 1], expected[:, k] - expected[:, k - 1])
    for given in [(colors, 1), (colors, 0, (2, 0), "count"), ([], 0, 2), ([7], 7, (1, 2))]:
        assert_alike(ours(*given), theirs(*given))
