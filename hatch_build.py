"""Compiles the engine's hot modules into the wheel, with mypyc, where there is a C compiler."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMPILED = {
    "_engine": """
        buffer cache deferred elements evaluation executor facts flushing form known
        layout opening operators recipes recording replay slicing subscripts tape tensor trie
    """,
    "_runtime": "runtime scope",
}

# The types of all other modules count as Any, so the build needs no NumPy and checks none of them.
_SETUP = """
import sys
from mypyc.build import mypycify
from setuptools import setup

options = ["--follow-imports=skip", "--ignore-missing-imports", "--config-file="]
group = "xarrgpu._engine._compiled"
modules = mypycify([*options, *sys.argv[1:]], opt_level="1", debug_level="0", group_name=group)
setup(name="xarrgpu", packages=[], ext_modules=modules, script_args=["-q", "build_ext", "-i"])
"""


def compile_in(root: Path) -> list[Path]:
    """Compile a copy of the package where it lies, and return the new files."""
    sources = [f"xarrgpu/{part}/{name}.py" for part in COMPILED for name in COMPILED[part].split()]
    subprocess.run([sys.executable, "-c", _SETUP, *sources], cwd=root, check=True)
    return [*(root / "xarrgpu").rglob(f"*{EXTENSION_SUFFIXES[0]}")]


class CompileHook(BuildHookInterface):
    """XARRGPU_COMPILE=0 leaves the source as it is, and 1 makes a failure to compile an error."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._copy = Path(tempfile.mkdtemp())
        choice = os.environ.get("XARRGPU_COMPILE")
        # Compiled modules would hide the edits in an editable install.
        if choice == "0" or version == "editable":
            return
        shutil.copytree(Path(self.root, "xarrgpu"), self._copy / "xarrgpu")
        try:
            files = compile_in(self._copy)
        except subprocess.CalledProcessError:
            if choice == "1":
                raise
            self.app.display_warning("The engine was not compiled, so it will run as Python.")
            return
        build_data["force_include"] |= {str(f): f.relative_to(self._copy).as_posix() for f in files}
        build_data["pure_python"], build_data["infer_tag"] = False, True

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._copy)
