"""The examples in the README and the docs run as written, and the links lead somewhere."""

import re
from importlib.util import find_spec

import pytest
from support import ROOT, output_of, python

pytestmark = pytest.mark.known

PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
EXAMPLES = [
    example
    for page, text in PAGES.items()
    if page.name != "dask.md" or (find_spec("dask") and find_spec("distributed"))
    for example in re.findall(r"```python\n(.*?)```", text, re.S)
]
# An example that imports one of these is for that backend.
BACKEND_OF = {"cupy": "cuda", "torch": "cuda", "pyopencl": "opencl"}


def is_for(backend, code):
    imported = re.findall(r"^(?:import|from) (\w+)", code, re.M)
    return all(BACKEND_OF.get(name, backend) == backend for name in imported)


@pytest.mark.composed
def test_examples(device):
    runnable = [code for code in EXAMPLES if is_for(device.backend, code)]
    script = "\n__import__('xarrgpu').set_default_device(None)\n".join(runnable)
    printed = output_of(script, XARRGPU_DEVICE=device, SCIPY_ARRAY_API=1)
    assert printed.startswith(f"{device.backend} <Pool on {device}")


@pytest.mark.only("opencl")
def test_examples_with_pyopencl(device):
    """These run nowhere else without a GPU."""
    own = [code for code in EXAMPLES if is_for("opencl", code) and not is_for("cpu", code)]
    assert own
    assert output_of("\n".join(own), XARRGPU_DEVICE=device) == ""


@pytest.mark.main_devices
def test_examples_of_tests(device, tmp_path):
    suite = tmp_path / "test_examples.py"
    suite.write_text("\n".join(code for code in EXAMPLES if "def test_" in code))
    result = python(
        *("-m", "pytest", "-p", "pytest_xarrgpu", f"--xg-devices={device}", suite),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=1,
        PYTEST_ADDOPTS=None,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.main_devices
def test_the_explanation_is_what_its_example_prints(device, tmp_path):
    page = PAGES[ROOT / "docs/profiling.md"].partition("## Explaining kernels")[2]
    code, text = re.findall(r"```\w+\n(.*?)```", page, re.S)
    (script := tmp_path / "example.py").write_text(code)
    assert python(script, XARRGPU_DEVICE=device).stdout == text


def anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links():
    for page, text in PAGES.items():
        prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(PAGES[target.resolve()]), (page.name, anchor)
        assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[ROOT / "README.md"]
