"""Chooses the architecture that NVRTC compiles for. One is a number: 86 for sm_86."""

from collections.abc import Collection, Iterable, Sequence

_OLDEST_IN_CUDA_12 = 50


def target_for(card: int, supported: Iterable[int]) -> int | None:
    """Return the newest architecture whose PTX the card runs, among those that NVRTC supports.

    Its list has gaps: each release drops old cards, and new cards take numbers between old ones.
    """
    return max((each for each in supported if each <= card), default=None)


def argument_bytes(target: int, compiler: Sequence[int], driver: int) -> int:
    """Return the room for a kernel's arguments, which CUDA 12.1 enlarged from Volta on."""
    return 32760 if target >= 70 and tuple(compiler) >= (12, 1) and driver >= 12010 else 4096


def suits_cupy(card: int, supported: Collection[int]) -> bool:
    """Tell whether CuPy's kernels work. It makes cubins for the card or for NVRTC's newest."""
    chosen = min(card, max(supported))
    return chosen in supported and chosen // 10 == card // 10


def too_old(name: str, card: int, compiler: str, supported: Iterable[int]) -> str:
    """Say why a card has no target, and what to install."""
    remedy = "Use it through OpenCL: pip install 'xarrgpu[opencl]'."
    if card >= _OLDEST_IN_CUDA_12:
        remedy = (
            "CUDA 12 supports it: uninstall CuPy, then pip install 'xarrgpu[cuda12]'; "
            "without the CUDA 12 toolkit, also 'cupy-cuda12x[ctk]'."
        )
    return f"{name} is sm_{card}, and {compiler} needs sm_{min(supported)} or later. {remedy}"
