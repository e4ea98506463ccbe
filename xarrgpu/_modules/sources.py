"""A module's text in one dialect, with all that decides what it compiles to."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from xarrgpu._errors import CompileError
from xarrgpu._modules.defines import c_value, directive
from xarrgpu._modules.reading.declarations import Declarations
from xarrgpu._modules.reading.preprocessor import Preprocessor, read_text
from xarrgpu._modules.reading.tokens import UnreadableError, refusing_depth, tokens_of

Text: TypeAlias = str | os.PathLike[str]

_SUFFIXES = {".cu": "cuda", ".cuh": "cuda", ".cl": "opencl", ".ocl": "opencl"}
_FILE_NAME = re.compile(r"[^\n{};#]+\.(cuh?|o?cl|[ch](pp)?)")
_OPTION = re.compile(
    r"(-[DUI]|--(?:define-macro|undefine-macro|include-path)\b)[= ]*(.*)", re.DOTALL
)
# PyOpenCL joins its options, so one of them may hold several.
_NEXT_OPTION = re.compile(r"\s+(?=-[DUI]|-cl-|--\w)")
# With these the compiler reads files that we never see.
_NAMES_FILES = re.compile(r"(?:^|\s)--?(?:pre-include|include|isystem|imacros|options-file|optf)")
_QUOTED_LINES = 10

# What a text is read with where no compiler is at hand.
TYPICAL_MACROS = {
    "cuda": {"__CUDACC__": 1, "__CUDACC_RTC__": 1, "__cplusplus": 201703, "__CUDA_ARCH__": 900},
    "opencl": {
        "__OPENCL_VERSION__": 120,
        "__OPENCL_C_VERSION__": 120,
        "__ENDIAN_LITTLE__": 1,
        "cl_khr_fp64": 1,
        **{f"CL_VERSION_1_{minor}": 100 + 10 * minor for minor in range(3)},
        **{f"CL_VERSION_{major}_0": 100 * major for major in (2, 3)},
    },
}


class Reading(NamedTuple):
    # Or why the text could not be read.
    declarations: Declarations | str
    files: dict[Path, str]
    # What the compiler is given. It changes with any included file, so that every cache notices.
    text: str


class Source:
    def __init__(
        self,
        dialect: str,
        given: Text,
        options: Sequence[str],
        defines: Mapping[str, object],
        folders: Iterable[Text],
    ) -> None:
        self.dialect = dialect
        self._path = _path_of(given)
        self.text = (
            str(given).removeprefix("\ufeff") if self._path is None else read_text(self._path)
        )
        name = self._path.name if self._path else f"module.{'cu' if dialect == 'cuda' else 'cl'}"
        # It is written into a `#line`.
        self.name = re.sub(r"[^\w .+-]", "_", name)
        self.folders = [self._path.parent] if self._path else []
        self.folders += [Path(folder).absolute() for folder in folders]
        self.options: list[str] = []
        self._directives = ""
        self._take_options(part for each in options for part in _NEXT_OPTION.split(each.strip()))
        for name, value in defines.items():
            self._directives += directive("define", name, c_value(value, dialect))

    def _take_options(self, options: Iterator[str]) -> None:
        """Take out those that the preprocessor follows, since ours must follow them too."""
        for option in options:
            match = _OPTION.fullmatch(option)
            if match is None:
                self.options.append(option)
                continue
            letter, value = match[1].lstrip("-")[0].upper(), match[2] or next(options, "")
            name, equals, meaning = value.partition("=")
            if letter == "I":
                self.folders.append(Path(value.strip('"')).absolute())
            elif letter == "U":
                self._directives += directive("undef", name)
            else:
                self._directives += directive("define", name, meaning if equals else "1")

    def read(self, macros: Mapping[str, int]) -> Reading:
        """Read it, and the files that it includes now, as a compiler with these macros would."""
        preprocessor = Preprocessor(self.folders)
        found: Declarations | str
        is_all_seen = not _NAMES_FILES.search(" ".join(self.options))
        if standard := re.search(r"-cl-std=CL(\d)\.(\d)", " ".join(self.options)):
            macros = {**macros, "__OPENCL_C_VERSION__": 10 * int(standard[1] + standard[2])}
        try:
            with refusing_depth():
                preprocessor.run("".join(f"#define {name} {n}\n" for name, n in macros.items()))
                preprocessor.run(self._directives + self.text, self._path)
                found = Declarations(preprocessor.tokens, self.dialect, preprocessor.packs_structs)
        except UnreadableError as error:
            found, is_all_seen = str(error), False
        # If it may include files that we never came to, no cached build will do.
        salt = b"" if is_all_seen else os.urandom(16)
        digest = hashlib.sha256(salt + repr(preprocessor.files).encode()).hexdigest()
        heading = f'#define XARRGPU_INCLUDES_{digest}\n{self._directives}#line 1 "{self.name}"\n'
        # A compiler would stop at a NUL, and cannot be given a lone surrogate.
        text = f"{heading}{self.text}\n\n".replace("\0", " ").encode(errors="replace").decode()
        return Reading(found, preprocessor.files, text)

    def failure(self, message: str, log: str, reading: Reading) -> CompileError:
        """Return the error for a failed build, with the lines that the log points to."""
        texts = {path.name: text for path, text in reading.files.items()} | {self.name: self.text}
        # NVIDIA's OpenCL compiler ignores `#line`, and so counts the lines that we put first.
        added = self._directives.count("\n") + 2
        log = re.sub(r"<kernel>:(\d+)", lambda at: f"{self.name}:{max(int(at[1]) - added, 0)}", log)
        places = re.findall(r"([^\s/\\:(\"]{1,255}+)[:(](\d{1,9})[:)]", log)
        quoted = [
            f"{name}:{number}: {line}"
            for name, number in dict.fromkeys(places)
            for line in texts.get(name, "").split("\n")[int(number) - 1 : int(number)]
            if name in texts
        ]
        return CompileError("\n".join([message, *quoted[:_QUOTED_LINES]]), self.text, log)


def dialect_of(given: Text) -> str:
    path = _path_of(given)
    if path is not None and path.suffix in _SUFFIXES:
        return _SUFFIXES[path.suffix]
    text = str(given) if path is None else read_text(path)
    try:
        words = set(tokens_of(text))
    except UnreadableError:
        words = set(text.split())
    is_cuda = "__global__" in words
    if is_cuda == ("__kernel" in words or (not is_cuda and "kernel" in words)):
        raise ValueError(
            "cannot tell whether a source is CUDA C++ or OpenCL C: pass it as cuda= or opencl="
        )
    return "cuda" if is_cuda else "opencl"


def _path_of(given: Text) -> Path | None:
    if not isinstance(given, (str, os.PathLike)):
        raise TypeError(f"a source is a string or a path, not {type(given).__name__}")
    is_file = not isinstance(given, str) or _FILE_NAME.fullmatch(given)
    return Path(given).resolve() if is_file else None
