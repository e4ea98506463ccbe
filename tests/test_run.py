"""`python -m xarrgpu run` is `python`, with xarrgpu for the NumPy of the user's own modules."""

import os
import re
import sys
import textwrap

import pytest
from support import ROOT, output_of, python

from xarrgpu._cli import main

pytestmark = pytest.mark.known

WHERE = "def where(x):\n    return type(x).__module__\n"
MODULE = f"import numpy as np\n{WHERE}def make():\n    return np.ones(2)\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))

    monkeypatch.chdir(tmp_path)
    return write


def run(*arguments, device="cpu", **environment):
    return python("-m", "xarrgpu", "run", "--device", device, *arguments, **environment)


def lines_of(result):
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


IMPORTS = """
import sys
sys.path += ["site-packages", "vendor"]
from functools import reduce
from multiprocessing import Pool
import importlib, io, pickle, timeit
import numpy, numpy as np, numpy.linalg, numpy.fft as fft, numpy.polynomial.legendre
import numpy.random.mtrand as mtrand, numpy._core.numeric
from numpy import *
from numpy import random, zeros as z, __version__, _core
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import rand
from numpy.testing import assert_allclose
from numpy.typing import NDArray
import mine.inner, library, chosen.part, vendored

def late():
    import numpy
    return numpy.ones(2)

exec("import numpy as executed", names := {})
ours = [
    numpy.ones(2), np.ones(2), numpy.linalg.norm([1]), fft.fftfreq(2), ones(2), z(2), rand(2),
    random.rand(2), sliding_window_view(ones(2), 1), numpy.polynomial.legendre.legder([1, 2]),
    importlib.import_module("numpy").ones(2), importlib.import_module(".fft", "numpy").fftfreq(2),
    __import__("numpy").ones(2), late(), names["executed"].ones(2), mine.inner.make(),
    chosen.part.make(),
]
print({*map(library.where, ours)}, {*map(library.where, [library.make(), vendored.make()])})
print(reduce.__module__, Pool.__module__, mtrand.__name__, NDArray[np.float32] is not None)
real = sys.modules["numpy"]
print(np.__version__ == __version__ == real.__version__, numpy._core.numeric is _core.numeric)
print(library.where(pickle.loads(pickle.dumps(library.make()))), library.np is real)
mean = np.ones(2).mean()
print(isinstance(library.make(), np.ndarray), isinstance(mean, float), isinstance(mean, np.integer))
print([mean, np.arange(2)])
print(mine.knows(library.make(), mean))
"""
AWARE = """
import numpy, xarrgpu
def knows(array, scalar):
    is_numpys = xarrgpu.__version__ == __import__("sys").modules["numpy"].__version__
    return isinstance(array, xarrgpu.ndarray), isinstance(scalar, float), is_numpys
"""


def test_whose_imports_are_redirected(write):
    write({"main.py": IMPORTS, "mine/__init__.py": AWARE, "mine/inner.py": MODULE})
    write({"site-packages/library.py": MODULE, "site-packages/chosen/part.py": MODULE})
    write({"vendor/vendored.py": MODULE, "vendor/v-1.dist-info/RECORD": "vendored.py,,\n"})
    paths = f"{ROOT}:site-packages"
    assert lines_of(run("--also", "chosen", "main.py", PYTHONPATH=paths)) == [
        "{'xarrgpu'} {'numpy'}",
        "_functools multiprocessing.context numpy.random.mtrand True",
        "True True",
        "numpy True",
        "True True False",
        "[np.float64(1.0), array([0, 1])]",
        "(False, False, False)",
    ]


SELF = """
import atexit, os, pickle, sys, numpy
class Kind: pass
names = {k: type(value).__name__ for k, value in globals().items() if k != "__annotations__"}
print(sys.argv, sys.path[0], __name__, __file__, __package__, getattr(__spec__, "name", None))
print(sorted(names.items()), vars(sys.modules["__main__"]) is globals())
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Kind())))))
if sys.argv[1] == "import":
    import broken
sys.exit(None if sys.argv[1] == "-h" else sys.argv[1])
"""
BROKEN = "import warnings\nwarnings.warn('old', DeprecationWarning, 2)\nimport nothing\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ("folder/script.py", "-h", "--device", "--", "-m"),
        ("folder/script.py", "import"),
        ("-m", "folder.script", "a message"),
        ("-m", "folder", "-h"),
        ("folder", "-h"),
        ("folder/invalid.py",),
        ("folder/interrupted.py",),
    ],
    ids=" ".join,
)
def test_it_acts_as_python_does(write, arguments):
    write({"folder/script.py": SELF, "folder/__main__.py": SELF, "folder/broken.py": BROKEN})
    write({"folder/invalid.py": "x = (\n", "folder/interrupted.py": "raise KeyboardInterrupt\n"})
    ours, theirs = run(*arguments), python(*arguments)
    assert theirs.stdout or theirs.stderr
    assert ours.stderr == theirs.stderr
    assert (ours.stdout, ours.returncode) == (theirs.stdout, theirs.returncode)


CHILDREN = """
import multiprocessing, subprocess, sys
import numpy as np
import helper

table = np.arange(600, dtype="f4").reshape(2, 300) * 2
row, total, small, single = table[1, ::-1], table.sum(), np.array([1, 2]), np.array([2.5])
chosen, pending, empty = table[table > 1195], table + 1, np.zeros(0)

def work(x):
    row[0] = 7
    assert [table[1, -1], total + 1, *(small * 2), *(single * 2)] == [7, 359401, 2, 4, 5]
    assert (chosen.tolist(), pending[1, -1], empty.sum()) == ([1196, 1198], 1199, 0)
    return (helper.make() * x + np.arange(2)).tolist(), np.ones(1).backend

if __name__ == "__main__":
    for method in ("spawn", "fork"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.map(work, [np.ones(2) * 3])[0], flush=True)
    code = "import sys, builtins; print(builtins.customised, 'numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code])
"""


@pytest.mark.main_devices
def test_children(device, write):
    write({"main.py": CHILDREN, "helper.py": MODULE})
    write({"site/sitecustomize.py": "import builtins\nbuiltins.customised = True\n"})
    paths = os.pathsep.join(filter(None, [str(ROOT), "site", os.environ.get("PYTHONPATH")]))
    result = run("main.py", device=device, PYTHONPATH=paths, PYTHONWARNINGS="ignore")
    assert lines_of(result) == [f"[3.0, 4.0] {device.backend}", "[3.0, 4.0] cpu", "True False"]


REPORTED = """\
import numpy as np
from scipy import ndimage
x = np.ones((256, 256), np.float32)
host = ndimage.uniform_filter(x)
for step in range(25):
    x = x / 2 + host
    if x.max() > 9: break
np.polyder(x[0])
raise SystemExit(3)
"""


@pytest.mark.main_devices
def test_the_report(device, write):
    write({"main.py": REPORTED})
    result = run("--report", "main.py", device=device)
    assert (result.returncode, result.stdout) == (3, "")
    report = result.stderr.partition(f"xarrgpu report for {device}")[2]
    rows = re.findall(r"^main.py:(\d+) +[\d.]+ +(.*\d)  (\S.*)\n((?: +-> .*\n)*)", report, re.M)
    cells = {int(number): row.split()[:6] for number, row, _, _ in rows}
    remedies = {int(number): text for number, _, _, text in rows}
    assert cells[4] == ["0", "1", "256.0", "KiB", "1", "0"]
    assert int(cells[6][0]) >= 25
    assert cells[6][1:4] == ["25", "6.2", "MiB"]
    assert cells[7][1:3] == ["0", "25"]
    assert cells[8][-1] == "1"
    for number, words in {4: "scipy down", 6: "uploads", 7: "waits", 8: "polyder ran"}.items():
        assert words in remedies[number]
    assert "  host = ndimage.uniform_filter(x)\n" in report


@pytest.mark.only("cpu")
def test_a_late_error_fails_the_program(device, write):
    write({"main.py": "import numpy as np\nx = np.ones(999)\nx[(x * 999).astype(int)] = 0\n"})
    result = run("main.py")
    assert result.returncode == 1
    assert "IndexError: index 999 is out of bounds" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["missing.py"], "there is no script 'missing.py'"),
        (["--also", "no_such", "a.py"], "there is no 'no_such'"),
        (["--also", "scipy,scipy.nope", "a.py"], "there is no 'scipy.nope'"),
        (["--also", "numpy", "a.py"], "cannot take 'numpy'"),
        (["--device", "abacus", "a.py"], "no device matches 'abacus'"),
    ],
)
def test_one_clear_line(write, monkeypatch, capsys, arguments, message):
    write({"a.py": "print('ran')"})
    for name in ("argv", "path"):
        monkeypatch.setattr(f"sys.{name}", [*getattr(sys, name)])
    assert main(["run", *arguments]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert re.fullmatch(f"xarrgpu run: .*{message}.*\n", printed.err)


def test_a_missing_module():
    result = run("-m", "no_such.module")
    assert (result.returncode, result.stderr) == (
        2,
        "xarrgpu run: there is no module 'no_such.module'\n",
    )


def test_a_notebook(write):
    pytest.importorskip("IPython")
    write({"helper.py": MODULE})
    code = """
from IPython.core.interactiveshell import InteractiveShell
show = "import numpy as np, helper; print(helper.where(np.ones(1)), helper.where(helper.make()))"
for cell in ("%load_ext xarrgpu", show, "%unload_ext xarrgpu", show):
    InteractiveShell.instance().run_cell(cell).raise_error()
"""
    printed = output_of(code, XARRGPU_DEVICE="cpu", IPYTHONDIR="ipython")
    assert printed.splitlines() == ["xarrgpu xarrgpu", "numpy xarrgpu"]
