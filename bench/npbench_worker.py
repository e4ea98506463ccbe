"""Measures one of NPBench's programs, in a process that has compiled nothing.

The process makes its first runs at once, and is timed when it is told to, so that several can
prepare side by side. It answers each stage with a line of JSON.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import warnings
from pathlib import Path

from contestants import contestant
from first_run import empty_caches
from npbench_suite import Program

import xarrgpu as xg

_MOST_RUNS = 5
# No further run starts after this many seconds of them.
_ENOUGH_SECONDS = 0.25


class Worker(contextlib.ExitStack):
    """The parent's end. `peers` names the peer of each library that is checked."""

    def __init__(self, checkout, program, preset, libraries, peers, limit):
        super().__init__()
        self._limit = limit
        self.figures, self.faults = {}, {}
        # JAX would take most of the card, or use one where its peer is on the host.
        settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        settings |= {} if "CuPy" in libraries else {"JAX_PLATFORMS": "cpu"}
        self._errors = self.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        task = json.dumps([str(checkout), program, preset, libraries, peers])
        self._process = self.enter_context(
            subprocess.Popen(
                [sys.executable, __file__, task],
                env=os.environ | self.enter_context(empty_caches()) | settings,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                text=True,
            )
        )
        self.callback(self._process.kill)

    def await_answer(self):
        watchdog = threading.Timer(self._limit, self._process.kill)
        watchdog.start()
        try:
            answer = self._process.stdout.readline()
        finally:
            watchdog.cancel()
        if answer:
            self.figures, self.faults = json.loads(answer)
            return
        status = self._process.wait()
        self._errors.seek(0)
        fault = f"it ended with status {status}, or took over {self._limit:g} s"
        self.figures, self.faults = {}, {"its process": f"{fault}\n{self._errors.read()}"}

    def time(self):
        if self.figures:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._process.stdin.fileno(), b"\n")
            self.await_answer()


def _timed(runner, program, inputs):
    """Each run gets new arguments, since most programs write to theirs."""
    arguments = runner.upload(inputs)
    start = time.perf_counter()
    outputs = runner.launch(program, arguments)
    runner.wait()
    return time.perf_counter() - start, outputs


def _later_runs(runner, program, inputs):
    seconds = []
    while len(seconds) < _MOST_RUNS and sum(seconds) < _ENOUGH_SECONDS:
        seconds.append(_timed(runner, program, inputs)[0])
    return statistics.median_low(seconds)


def measure(checkout, name, preset, libraries, peers):
    """Yield the figures and the faults: after the first runs, and again after the later ones."""
    program, runners = Program(Path(checkout), name), {}
    inputs, expected, figures, faults = program.inputs(preset), {}, {}, {}

    @contextlib.contextmanager
    def noting_fault(library):
        try:
            yield
        except Exception:
            faults[library] = traceback.format_exc()
            figures.pop(library, None)

    for library in libraries:
        with noting_fault(library):
            runner = runners[library] = contestant(library)
            runner.load_libraries()
            program.kernel(runner.xp)
            first, outputs = _timed(runner, program, inputs)
            outputs = [runner.download(output) for output in outputs]
            figures[library] = {"first": first}
            if library in peers.values():
                expected[library] = outputs
                figures[library]["peak"], _ = runner.memory(program, runner.upload(inputs))
            elif library in peers and (
                fault := program.mismatch(outputs, expected[peers[library]])
            ):
                raise AssertionError(fault)
    expected = outputs = None
    yield figures, faults
    for library in [*figures]:
        with noting_fault(library):
            figures[library]["seconds"] = _later_runs(runners[library], program, inputs)
            if library in peers:
                figures[library]["peak"], _ = runners[library].memory(program, ())
    yield figures, faults


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # A fallback is slow, and is timed as such.
    warnings.simplefilter("default", xg.HostFallbackWarning)
    answers = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        for answer in measure(*json.loads(sys.argv[1])):
            print(json.dumps(answer), file=answers, flush=True)
            sys.stdin.readline()
