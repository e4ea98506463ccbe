"""docs/reference.md is true of the code, and leaves nothing out."""

import numpy as np
from support import ROOT

import xarrgpu as xg
from xarrgpu._cli import coverage, main, reference, standard


def test_the_page_is_current(capsys):
    assert main(["reference"]) == 0
    page = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert capsys.readouterr().out == page, "run: python -m xarrgpu reference > docs/reference.md"
    assert "|  |" not in page, "a public name lacks its docstring"


def test_every_added_name_has_a_topic():
    listed = " ".join(reference.TOPICS.values()).split()
    for prefix, ours, theirs in (("", xg, np), ("testing.", xg.testing, np.testing)):
        added = coverage.public_names(ours) - {*dir(theirs), *standard.NAMES["xarrgpu"]}
        assert {prefix + name for name in added} <= set(listed)
