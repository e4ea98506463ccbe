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
    types = ", ".join(parameter.declared("") for parameter in signature.parameters)
    sizes = {each.element.name: each.element.size for each in signature.parameters}
    assertions = [
        f"typedef char xarrgpu_size_{n}_{name}[sizeof({type_name}) == {size} ? 1 : -1];"
        for n, (type_name, size) in enumerate(sizes.items())
        if size
    ]
    return "\n".join([f"__kernel void {name}({types or 'void'});", *assertions])


def _shifted_twin(name: str, signature: Signature) -> str:
    """Return a kernel that takes an offset for each buffer, after the other arguments.

    A buffer cannot start at just any element: sub-buffers need aligned offsets.
    """
    parameters, offsets, arguments = [], [], []
    for position, parameter in enumerate(signature.parameters):
        argument = f"xarrgpu_{position}"
        parameters.append(parameter.declared(argument))
        if parameter.kind in (Kind.POINTER, Kind.CONSTANT):
            space = "__global" if parameter.kind is Kind.POINTER else "__constant"
            offsets.append(f"long {argument}_offset")
            cast = parameter.declared("")
            argument = f"({cast})(({space} char *){argument} + {argument}_offset)"
        arguments.append(argument)
    group = signature.required_group
    return (f"__attribute__((reqd_work_group_size{group})) " if group else "") + (
        f"__kernel void {SHIFTED_PREFIX}{name}({', '.join(parameters + offsets) or 'void'}) "
        f"{{ {name}({', '.join(arguments)}); }}"
    )
