"""The examples in the README and the docs run as they are written."""

import re

import pytest
from support import ROOT, output_of

EXAMPLES = [
    example
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for example in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
]


@pytest.mark.main_devices
def test_examples(device):
    runnable = [code for code in EXAMPLES if device.backend == "cuda" or "cupy" not in code]
    script = "\n__import__('xarrgpu').set_default_device(None)\n".join(runnable)
    assert output_of(script, XARRGPU_DEVICE=device).startswith(
        f"{device.backend} <Pool on {device}"
    )
