"""Random numbers. Libraries draw different ones, so their distributions are compared."""

from calls.agreement import same_distribution
from calls.case import Case, cases

# Those that `Generator` and the module both have, with their parameters.
_DISTRIBUTIONS = """
    beta(2,3,n) binomial(20,0.3,n) chisquare(3,n) dirichlet([1,2,3,4],n//4) exponential(2,n)
    f(3,5,n) gamma(2,1,n) geometric(0.3,n) gumbel(0,1,n) hypergeometric(30,20,10,n) laplace(0,1,n)
    logistic(0,1,n) lognormal(0,1,n) logseries(0.6,n) multinomial(10,[0.25]*4,n//4)
    negative_binomial(5,0.4,n) noncentral_chisquare(3,2,n) noncentral_f(3,5,2,n) normal(1,2,n)
    pareto(3,n) poisson(4,n) power(3,n) rayleigh(1,n) standard_cauchy(n) standard_exponential(n)
    standard_gamma(2,n) standard_normal(n) standard_t(5,n) triangular(0,1,3,n) uniform(1,2,n)
    vonmises(0,2,n) wald(1,2,n) weibull(2,n) zipf(3,n) random(n) permutation(n) choice(x,n)
    multivariate_normal([0,1],[[2,1],[1,2]],n//2)
""".split()  # noqa: SIM905


def _drawn_by(source):
    calls = [call.replace(",", ", ") for call in _DISTRIBUTIONS]
    return [Case(f"{source}.{call}", same_distribution) for call in calls]


CASES = [
    *_drawn_by("rng"),
    *cases(
        """
        rng.random(n, 'f4')
        rng.standard_normal(n, 'f4')
        rng.normal(x, y)
        rng.poisson(f64 * 100)
        rng.integers(0, 100, n)
        rng.choice(n, n // 4, replace=False)
        rng.choice(4, n, p=[0.1, 0.2, 0.3, 0.4])
        rng.permutation(x)
        rng.permuted(m, axis=1)
        rng.shuffle(x); x
        rng.multivariate_hypergeometric([5, 10, 15, 20], 10, n // 4)
        len(rng.bytes(n))
        """,
        check=same_distribution,
    ),
]

LEGACY_CASES = [
    *cases(
        """
        np.random.rand(n)
        np.random.randn(n)
        np.random.randint(0, 100, n)
        np.random.random_integers(0, 100, n)
        np.random.shuffle(x); x
        np.random.random_sample(n)
        np.random.ranf(n)
        np.random.sample(n)
        len(np.random.bytes(n))
        """,
        check=same_distribution,
    ),
    *_drawn_by("np.random"),
]
