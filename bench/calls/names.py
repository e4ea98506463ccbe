"""Finds the public names that no case uses."""

import ast
import inspect

import numpy as np

import xarrgpu as xg
from xarrgpu._cli.coverage import public_names

# By the way that a case writes each. Any other attribute in a case is an array's or a ufunc's.
_NAMESPACES = {
    "np": (xg, np),
    "np.linalg": (xg.linalg, np.linalg),
    "np.fft": (xg.fft, np.fft),
    "np.random": (xg.random, np.random),
    "np.lib.stride_tricks": (xg.lib.stride_tricks, np.lib.stride_tricks),
    "rng": (xg.random.Generator, np.random.Generator),
    "array": (xg.ndarray, np.ndarray),
    "ufunc": (xg.ufunc, np.ufunc),
}

# Nor do the classes other than `ndarray`, which manage devices, kernels and memory.
WITHOUT_ARRAY_WORK = {
    "Types, shapes and single numbers": """
        np.base_repr np.binary_repr np.broadcast_shapes np.can_cast np.common_type np.einsum_path
        np.format_float_positional np.format_float_scientific np.min_scalar_type np.finfo np.iinfo
        np.get_array_module array.numerator array.denominator
        array.as_integer_ratio array.bit_count array.is_integer ufunc.signature""",
    "Settings and state": """
        np.devices np.set_default_device np.seterr np.errstate np.synchronize np.evaluate
        np.explain np.profile np.random.default_rng np.random.get_state np.random.set_state
        np.random.seed rng.bit_generator rng.spawn array.backend array.base array.device array.pool
        array.stream array.setflags array.data rng.generate_state""",
    "Files, whose time is the disk's": """
        np.load np.save np.savetxt np.savez np.savez_compressed array.dump array.dumps
        array.tofile""",
    "NumPy's own iteration, on the host": "np.nditer np.nested_iters",
    "Running other code, which the other benchmarks time": """
        np.capture np.elementwise np.pipeline np.spawn np.empty_pinned array.get_async array.native
        array.to_device""",
}


def _used(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            if owner not in _NAMESPACES:
                is_ufunc = isinstance(getattr(np, owner.removeprefix("np."), None), np.ufunc)
                owner = "ufunc" if is_ufunc else "array"
            yield f"{owner}.{node.attr}"


def _meaning(name):
    """Two names that are one function in NumPy need one case."""
    owner, _, last = name.rpartition(".")
    return owner, id(getattr(np, last)) if owner == "np" and hasattr(np, last) else last


def _needing_cases():
    for owner, (ours, theirs) in _NAMESPACES.items():
        for name in public_names(ours):
            found = getattr(ours, name)
            is_numpys = hasattr(theirs, name) and found is getattr(theirs, name)
            is_class = inspect.isclass(found) and found is not xg.ndarray
            if not (is_numpys or is_class or inspect.ismodule(found)):
                yield f"{owner}.{name}"


def without_a_case(cases):
    listed = " ".join(WITHOUT_ARRAY_WORK.values()).split()
    covered = {*map(_meaning, [*listed, *(name for case in cases for name in _used(case.text))])}
    return sorted(name for name in _needing_cases() if _meaning(name) not in covered)
