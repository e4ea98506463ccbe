"""`explain` tells which kernels ran, the lines in each, and why it ends there."""

import io
import re

import numpy as np
import pytest
from support import assert_same

import xarrgpu as xg

pytestmark = pytest.mark.composed


@pytest.fixture
def x(device):
    return xg.asarray(np.arange(8, dtype="float32"))


def paragraphs(explanation):
    return str(explanation).split("\n\n")


def quoted(paragraph):
    return re.findall(r"test_explain\.py:\d+  (.*)", paragraph)


@pytest.mark.only("cpu")
def test_a_kernel_has_its_lines_and_its_reason(x):
    with xg.explain(quiet=True) as explanation:
        y = x * 2
        y = xg.sqrt(y)
        total = y.sum()
        del y
        z = x[:4] - total
        xg.evaluate(z)
    heading, first, second = paragraphs(explanation)
    assert heading == "2 launches of 2 kernels"
    assert quoted(first) == ["y = x * 2", "y = xg.sqrt(y)", "total = y.sum()"]
    assert "ends because a reduction" in first
    assert quoted(second) == ["z = x[:4] - total"]
    assert "subtract -> float32[4]" in second
    assert "ends because its memory is needed" in second


def test_a_loop_s_kernel_is_listed_once(x):
    with xg.explain(quiet=True) as explanation:
        for k in range(30):
            xg.evaluate(x * k)
    assert explanation.launches == 30
    heading, kernel = paragraphs(explanation)
    assert heading == "30 launches of 1 kernel"
    assert ", 30 times" in kernel


def test_an_overlap_is_named(x):
    with xg.explain(quiet=True) as explanation:
        x[3::3] += x[:-3:3]
    assert explanation.launches == 2
    assert "ends because it reads elements that other positions overwrite" in str(explanation)
    assert_same(x, np.array([0, 1, 2, 3, 4, 5, 9, 7], "float32"))


def test_a_deferred_value_keeps_its_line(x):
    with xg.explain(quiet=True) as explanation:
        y = x + 1
        xg.evaluate(x * 2)
        xg.evaluate(y * 3)
    _, _, kernel, deferred, *_ = paragraphs(explanation)
    assert quoted(kernel) == ["y = x + 1", "xg.evaluate(y * 3)"]
    assert deferred.startswith("Deferred, with no memory")
    assert quoted(deferred) == ["y = x + 1"]


def test_work_outside_the_block_is_left_out(x):
    x += 1
    with xg.explain(quiet=True) as explanation:
        pass
    xg.evaluate(x * 2)
    assert str(explanation) == "0 launches of 0 kernels"


def test_it_prints_at_the_end_unless_it_is_quiet(x, capsys):
    with xg.explain(quiet=True), xg.explain(file := io.StringIO()), xg.explain() as explanation:
        x += 1
    assert capsys.readouterr().out == file.getvalue() == f"{explanation}\n"
    assert explanation.launches == 1


def test_an_inner_block_leaves_the_outer_one_listening(x):
    with xg.explain(quiet=True) as outer:
        with xg.explain(quiet=True) as inner:
            pass
        x += 1
    assert (outer.launches, inner.launches) == (1, 0)


def test_an_exception_ends_the_listening_and_loses_no_write(x):
    def fail():
        x[0] = x[1:].sum()
        raise KeyError

    with pytest.raises(KeyError), xg.explain(quiet=True) as explanation:
        fail()
    assert float(x[0]) == 28
    assert explanation.launches == 0


def test_it_changes_no_launch(device, x):
    def launches():
        before = device._runtime.launches
        y = x * 2
        x[1:] = y[:-1] - y.max()
        xg.evaluate(x)
        return device._runtime.launches - before

    plain = launches()
    with xg.explain(quiet=True) as explanation:
        assert launches() == plain
    assert explanation.launches == plain
