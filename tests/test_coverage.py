"""docs/coverage.md is true of the code, whichever NumPy it was generated with."""

import re

import pytest
from support import ROOT

from xarrgpu._cli import coverage, main, standard

REGENERATE = "run: python -m xarrgpu coverage > docs/coverage.md"


def listed(page, namespace):
    section = page.split(f"## `{namespace}`")[1].split("## ")[0]
    groups = re.findall(r"\*\*([^*]+):\*\* `([^`]+)`", section)
    return {name: title for title, names in groups for name in names.split()}


@pytest.mark.parametrize("namespace", coverage.NAMESPACES)
def test_the_page_agrees_with_the_code(namespace):
    page = listed((ROOT / "docs/coverage.md").read_text(encoding="utf-8"), namespace)
    ours, theirs = map(coverage.public_names, coverage.NAMESPACES[namespace])
    assert ours <= page.keys(), REGENERATE
    for name, title in page.items():
        if title in (coverage.OURS, coverage.ADDED):
            assert name in ours, REGENERATE
        if title != coverage.ADDED and name in theirs:
            assert coverage.status(namespace, name) == title, f"{name}: {REGENERATE}"


@pytest.mark.parametrize("namespace", standard.NAMES)
def test_all_of_the_standard_is_implemented(namespace):
    assert set(standard.NAMES[namespace]) <= coverage.public_names(
        coverage.NAMESPACES[namespace][0]
    )


def test_the_command_prints_counts_that_match_its_lists(capsys):
    assert main(["coverage"]) == 0
    page = capsys.readouterr().out
    for namespace in coverage.NAMESPACES:
        titles = list(listed(page, namespace).values())
        kinds = (coverage.OURS, coverage.THEIRS, coverage.HOST, coverage.ABSENT)
        counts = " | ".join(str(titles.count(kind)) for kind in kinds)
        assert f"| `{namespace}` | NumPy | {counts} |" in page
