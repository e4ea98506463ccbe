"""The OpenCL C that follows a user's text."""

from __future__ import annotations

from collections.abc import Mapping

from xarrgpu._backends.modules import SHIFTED_PREFIX
from xarrgpu._modules.signature import Kind, Signature


def additions(signatures: Mapping[str, Signature]) -> str:
    parts = ['#line 1 "added-by-xarrgpu"']
    for name, signature in signatures.items():
        if signature.problem is None:
            parts += [_check(name, signature), _shifted_twin(name, signature)]
    return "\n".join(parts) + "\n"


def _check(name: str, signature: Signature) -> str:
    """Return declarations that compile only if the signature was read rightly."""
    types = ", ".join(parameter.declarator.format("") for parameter in signature.parameters)
    sizes = [
        f"sizeof({element.name}) == {element.size}"
        for element in dict.fromkeys(parameter.element for parameter in signature.parameters)
        if element.size
    ]
    return (
        f"__kernel void {name}({types or 'void'});\n"
        f"typedef char xarrgpu_sizes_{name}[{' && '.join(sizes) or 1} ? 1 : -1];"
    )


def _shifted_twin(name: str, signature: Signature) -> str:
    """Return a kernel that takes an offset for each buffer, after the other arguments.

    A buffer cannot start at just any element: sub-buffers need aligned offsets.
    """
    parameters, offsets, arguments = [], [], []
    for position, parameter in enumerate(signature.parameters):
        argument = f"xarrgpu_{position}"
        parameters.append(parameter.declarator.format(argument))
        if parameter.kind in (Kind.POINTER, Kind.CONSTANT):
            space = "__global" if parameter.kind is Kind.POINTER else "__constant"
            offsets.append(f"long {argument}_offset")
            cast = parameter.declarator.format("")
            argument = f"({cast})(({space} char *){argument} + {argument}_offset)"
        arguments.append(argument)
    return (
        f"__kernel void {SHIFTED_PREFIX}{name}({', '.join(parameters + offsets) or 'void'}) "
        f"{{ {name}({', '.join(arguments)}); }}"
    )
