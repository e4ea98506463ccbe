"""Starts the sweep under a checker, and reads what that reports.

Each run ends with planted faults. It passes only if those are reported and nothing else is.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from support import ROOT

COMPLETE = "The sweep is complete"
_PATIENCE_SECONDS = 1800


def run_sweep(*arguments, under=()):
    """Return the process, with both of its streams in `stdout`."""
    paths = [str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
    # Some of the CPU backend's kernels run only where there are several threads.
    settings = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "XARRGPU_CPU_THREADS": "2"}
    # The sweep chooses for itself.
    settings["XARRGPU_KNOWN_ARRAYS"] = "1"
    return subprocess.run(
        [*map(str, under), sys.executable, "-m", "sweeping", *map(str, arguments)],
        env={**os.environ, **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=_PATIENCE_SECONDS,
    )


def abridged(output):
    return output if len(output) < 6000 else f"{output[:3000]}\n...\n{output[-3000:]}"


class Checker(NamedTuple):
    command: list
    faults: list
    # From the output to the reports in it.
    reports: object

    def check(self, *arguments):
        program, *options = self.command
        planting = [f"--plant={fault}" for fault in self.faults]
        self.judge(run_sweep(*arguments, *planting, under=[_find(program), *options]).stdout)

    def judge(self, output):
        reports = self.reports(output)
        findings = [report for report in reports if "planted_" not in report]
        assert not findings, f"{len(findings)} reports, such as:\n{findings[0]}\n{abridged(output)}"
        assert COMPLETE in output, abridged(output)
        for fault in self.faults:
            is_caught = any(f"planted_{fault}" in report for report in reports)
            assert is_caught, f"{self.command[0]} missed a planted {fault}:\n{abridged(output)}"


def _find(program):
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    found = shutil.which(program) or shutil.which(program, path=toolkit)
    assert found, f"{program} is not installed"
    return found


def _oclgrind_reports(output):
    """A report follows an empty line, which the sweep itself never prints."""
    return re.findall(r"^\n(\S.*\n(?:\t.*\n)*)", output, re.MULTILINE)


def oclgrind(group_size):
    """It exits with 0 whatever it finds. It cannot run all that other levels than -O1 make."""
    options = f"--data-races --build-options -O1 --max-wgsize {group_size} --num-threads 1"
    # As much as a CUDA card has, so that the tiles are the same.
    options += f" --local-mem-size {48 << 10} --compute-units 2"
    return Checker(["oclgrind", *options.split()], ["race", "overrun"], _oclgrind_reports)


def _sanitizer_reports(output):
    reports = re.findall(r"^={9} (\S.*\n(?:={9}  .*\n)*)", output, re.MULTILINE)
    frame = r"COMPUTE-SANITIZER|(ERROR|RACECHECK) SUMMARY"
    return [report for report in reports if not re.match(frame, report)]


def _sanitizer(tool, fault, options):
    options += " --show-backtrace device --report-api-errors no --launch-timeout 300"
    command = ["compute-sanitizer", "--tool", tool, *options.split()]
    return Checker(command, [fault], _sanitizer_reports)


# Without padding, an overrun could land in the next allocation.
MEMCHECK = _sanitizer("memcheck", "overrun", "--padding 512 --destroy-on-device-error kernel")
RACECHECK = _sanitizer("racecheck", "race", "")
