"""The two stages of a case: compiling and checking it, and then timing it.

A *row* is a dictionary for one case, size and device. It holds our figures and the peer's.
"""

import math
import traceback

from calls.agreement import disagreement
from calls.libraries import library

SMALL = 1024
# Of the work that is done on the host in a run on a GPU.
HOST_SIZE = 1 << 20
# A call that takes this long is not run again, although other processes may have slowed it.
_SLOW_SECONDS = 0.15
# Repeated work is replayed, or compiled further, within so many calls.
_WARMING_CALLS = 32
_WARMING_SECONDS = 0.01


def _last_line(error):
    return traceback.format_exception_only(error)[0].strip()[:200]


def _first_runs(name, case, size, with_figures=True, usual_peak=math.inf):
    """Return the outputs and the figures."""
    runner = library(name)
    with runner.scope():
        outputs = runner.outputs(runner.bind(case, size))
        if not with_figures:
            return outputs, {}
        # On other inputs, since NumPy's outputs may be views of theirs.
        call = runner.bind(case, size)
        seconds = runner.once(call)
        if seconds > _SLOW_SECONDS:
            seconds = runner.once(call)
        calls = int(_WARMING_SECONDS / seconds)
        # A wait can take long while other processes use the device.
        for _ in range(_WARMING_CALLS if size <= SMALL and calls else min(calls, _WARMING_CALLS)):
            call()
        figures = {"peak": runner.peak(call), "work": runner.work(call)}
        if figures["peak"] > 2 * usual_peak and size > SMALL:
            # The pool may have handed out larger blocks that earlier cases left.
            runner.release()
            runner.once(call)
            figures["peak"] = runner.peak(call)
    return outputs, figures | (
        {"seconds": seconds} if size > SMALL and seconds > _SLOW_SECONDS else {}
    )


class Preparation:
    """Checks one case. NumPy judges the results, except large ones that agree with CuPy's."""

    def __init__(self, case, peers, with_figures=True):
        self._case, self._peers, self._with_figures = case, peers, with_figures
        self._runs, self._is_on_host = {}, dict.fromkeys(peers, case.is_on_host)

    def rows(self, columns):
        """`columns` names the sizes, from the smallest, which shows what runs on the host."""
        for column, size in columns.items():
            yield from [self._row(column, size, device) for device in self._peers]
            self._runs.clear()

    def _run(self, name, size, is_timed=True):
        if (key := (name, size, is_timed)) not in self._runs:
            self._runs[key] = _first_runs(name, self._case, size, is_timed and self._with_figures)
        return self._runs[key]

    def _fault(self, outputs, peer, size):
        check, is_numpy = self._case.check, peer == "NumPy"
        if size > SMALL and not is_numpy:
            expected, _ = self._run(peer, size)
            if not disagreement(check, outputs, expected, with_types=False):
                return None
        return disagreement(check, outputs, self._run("NumPy", size, is_numpy)[0], with_types=True)

    def _peer(self, device, size, row):
        peer = self._peers[device]
        if peer != "NumPy":
            size = min(size, HOST_SIZE) if self._is_on_host[device] else size
            try:
                self._run(peer, size)
                return peer, size
            except Exception as error:
                row["note"] = f"{peer}: {_last_line(error)}"
                return "NumPy", min(size, HOST_SIZE)
        return peer, size

    def _row(self, column, size, device):
        row = {"case": self._case.text, "column": column, "device": device}
        peer, size = self._peer(device, size, row)
        row |= {"peer": peer, "size": size}
        try:
            _, theirs = self._run(peer, size)
            outputs, ours = _first_runs(
                device, self._case, size, self._with_figures, theirs.get("peak", 0)
            )
            row |= {"ours": ours, "theirs": {**theirs}}
            self._is_on_host[device] |= "fallback" in ours.get("work", ())
            if fault := self._fault(outputs, peer, size):
                row["fault"] = fault
        except Exception as error:
            row["fault"] = _last_line(error)
            row["traceback"] = traceback.format_exc()
        return row


def time_rows(case, rows, samples):
    """Add the seconds to each row. Devices that have the same peer share its time."""
    taken = {}
    for row in rows:
        if "ours" not in row:
            continue
        try:
            for name, figures in ((row["peer"], row["theirs"]), (row["device"], row["ours"])):
                if "seconds" not in figures and (name, row["size"]) not in taken:
                    with (runner := library(name)).scope():
                        call = runner.bind(case, row["size"], bool(figures["work"]))
                        taken[name, row["size"]] = runner.seconds(call, samples)
                figures.setdefault("seconds", taken.get((name, row["size"])))
        except Exception as error:
            row["fault"] = _last_line(error)
    return rows
