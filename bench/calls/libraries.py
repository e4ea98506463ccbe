"""Runs a case under one library: for its results, its memory, its launches and its time."""

import collections
import functools
import time
import tracemalloc
import types

import contestants
import numpy as np
from timing import medians

import xarrgpu as xg
from calls.case import compiled
from calls.inputs import Inputs
from xarrgpu._engine.known import is_small

# A sample has as many calls as take about this long.
_SAMPLE_SECONDS = 1e-3
_MOST_CALLS = 200
# A call that takes this long is its own only sample.
_SLOW_SECONDS = 0.01


def flattened(result):
    if isinstance(result, tuple) or (isinstance(result, list) and not np.isscalar(result[0])):
        return [each for part in result for each in flattened(part)]
    return [result]


class Peer:
    def __init__(self, name):
        self.name, self._runner = name, contestants.contestant(name)
        self.scope, self.wait = self._runner.scope, self._runner.wait
        self.release = self._runner.release
        self._inputs = functools.cache(lambda size: Inputs(self._runner.xp, size, self._settle))

    def _settle(self, value):
        return value

    def _text(self, case):
        return case.peer_text or case.text

    def _arguments(self, names, size):
        made = iter(self._inputs(size).make([name for name in names if name != "download"]))
        return [self._download if name == "download" else next(made) for name in names]

    def _download(self, array):
        return array.copy() if self.name == "NumPy" else array.get()

    def bind(self, case, size, launches=True):
        """Return the case as a call without arguments, on new inputs."""
        function, names = compiled(self._text(case))
        return functools.partial(function, self._runner.xp, *self._arguments(names, size))

    def outputs(self, call):
        xp, parts = self._runner.xp, flattened(call())
        download = self._runner.download
        return [np.array(download(x) if isinstance(x, xp.ndarray) else x, copy=None) for x in parts]

    def reserved(self):
        return self._runner.xp.get_default_memory_pool().total_bytes() if self.name == "CuPy" else 0

    def peak(self, call):
        """Return the most bytes that a call takes beyond its inputs."""
        xp = self._runner.xp
        before = xp.get_default_memory_pool().used_bytes() if self.name == "CuPy" else 0
        peak, _ = self._runner.memory(types.SimpleNamespace(run=lambda _: call()), ())
        return peak - before

    def work(self, call):
        """Return the counts of a profile's records, by their kind."""
        return {}

    def once(self, call):
        self.wait()
        start = time.perf_counter()
        call()
        self.wait()
        return time.perf_counter() - start

    def seconds(self, call, samples):
        # The first call may wait for the driver's memory.
        first = self.once(call)
        one = self.once(call)
        if one >= _SLOW_SECONDS:
            return min(first, one)
        start = time.perf_counter()
        call()
        # A single call's time is mostly the wait, if the call is short.
        each = one if one > _SAMPLE_SECONDS / 4 else max(time.perf_counter() - start, one / 8)
        calls = min(int(_SAMPLE_SECONDS / each) + 1, _MOST_CALLS)
        return medians([(call, self.wait)], calls, samples)[0]


class Ours(Peer):
    def __init__(self, name):
        super().__init__(name)
        self._device = self._runner.device
        self._pool = xg.Pool.current(self._device)
        self.wait = xg.Stream.current(self._device).synchronize

    def _settle(self, value):
        if isinstance(value, xg.ndarray):
            xg.evaluate(value)
        return value

    def _text(self, case):
        return case.text

    def bind(self, case, size, launches=True):
        """The call forgets what is known of its inputs, and evaluates its results."""
        call, evaluate, ndarray = super().bind(case, size), xg.evaluate, xg.ndarray
        if not launches:
            return call
        arrays = [each for each in call.args if isinstance(each, ndarray)]
        stored = [each for each in arrays if each._buffer.allocation is not None]
        small = [each._buffer for each in stored if each.base is None and is_small(each.nbytes)]
        buffers = [each._buffer for each in arrays if each._buffer.allocation is not None]

        def launching():
            for buffer in buffers:
                buffer.facts = None
            for buffer in small:
                buffer.value = None
            result = call()
            if isinstance(result, ndarray):
                evaluate(result)
            elif type(result) is tuple and {*map(type, result)} == {ndarray}:
                evaluate(*result)
            else:
                evaluate(*[each for each in flattened(result) if isinstance(each, ndarray)])
            return result

        launching.inputs = arrays
        return launching

    def reserved(self):
        return self._pool.stats().reserved

    def peak(self, call):
        """On the CPU, NumPy's temporaries count too. The pool has its blocks by now."""
        self.wait()
        pool, stats = self._pool, self._pool.stats()
        pool._peak = stats.in_use
        if self._device.backend == "cpu":
            tracemalloc.start()
        try:
            self.once(call)
            return pool.stats().peak_in_use - stats.in_use + tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            pool._peak = max(pool._peak, stats.peak_in_use)

    def work(self, call):
        self.wait()
        with xg.profile() as profile:
            made = [each for each in flattened(call()) if isinstance(each, xg.ndarray)]
            self.wait()
        counts = collections.Counter(record.kind for record in profile.records)
        del counts["compile"]
        # One that only makes views has nothing to evaluate, and is timed without that.
        if any(x.base is None and not any(x is y for y in call.inputs) for x in made):
            counts["array"] = 1
        return dict(counts)


@functools.cache
def library(name):
    return Peer(name) if name in ("NumPy", "CuPy") else Ours(name)
