"""Processes that compile and check cases side by side, and then time them in turn."""

import multiprocessing
import warnings

from calls import CASES
from calls.libraries import library
from calls.measuring import Preparation, time_rows

# What a library's pool may keep between cases, while all the processes work and while one does.
_SHARED_BYTES = 768 << 20
_OWN_BYTES = 6 << 30
# Importing and opening the devices, on a busy machine.
_START_SECONDS = 120


def _serve(connection, peers, columns, samples):
    warnings.simplefilter("ignore")
    runners = [library(name) for name in {*peers, *peers.values()}]

    def release(beyond=-1):
        for runner in runners:
            if runner.reserved() > beyond:
                runner.release()

    def prepare(number):
        rows = [*Preparation(CASES[number], peers).rows(columns)]
        release(_SHARED_BYTES)
        return rows

    def time(number, rows):
        release(_OWN_BYTES)
        return time_rows(CASES[number], rows, samples)

    connection.send(None)
    while True:
        stage, *arguments = connection.recv()
        answer = {"prepare": prepare, "time": time, "release": release}[stage](*arguments)
        # If a kernel has broken a device, this ends the process, and another takes over.
        for runner in runners:
            runner.wait()
        connection.send(answer)


class WorkerError(Exception):
    pass


class Worker:
    """The parent's end. A process that dies or hangs is replaced at the next request."""

    def __init__(self, limit, *settings):
        self._limit, self._settings, self._process = limit, settings, None

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, *self._settings), daemon=True)
        self._process.start()
        theirs.close()
        self._answer(_START_SECONDS)

    def _answer(self, limit):
        if not self._connection.poll(limit):
            self.close()
            raise WorkerError(f"it took over {limit:g} s")
        return self._connection.recv()

    def ask(self, *request):
        try:
            if self._process is None:
                self._start()
            self._connection.send(request)
            return self._answer(self._limit)
        except (EOFError, OSError):
            raise WorkerError(f"its process ended with status {self.close()}") from None

    def close(self):
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        process.join()
        self._connection.close()
        return process.exitcode
