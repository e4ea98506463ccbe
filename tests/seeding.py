"""How many random cases a test tries, and which."""


def seeds(config, quick, operations_each=1):
    """Return `quick` seeds, or else one for every so many of `--fuzz-operations`."""
    total = config.getoption("--fuzz-operations")
    count = max(total // operations_each, quick) if total else quick
    first = config.getoption("--fuzz-seed") * 10**7
    return range(first, first + count)
