"""Measures what a process holds, beyond the caches that have a bound."""

import ctypes
import gc
import os
import sys
from pathlib import Path

from xarrgpu._engine import cache, facts, planning, slicing, tape, tracing, trie
from xarrgpu._functions import gathering, masks
from xarrgpu._threads import dismiss_idle_threads


def readings(device):
    """Wait for the device, empty the bounded caches, and return each gauge's value."""
    device.synchronize()
    dismiss_idle_threads()
    runtime = device._runtime
    pools = list(runtime.pools)
    found = {
        "cached bytes": sum(pool.stats().cached for pool in pools),
        "threads": len(os.listdir("/proc/self/task")),
        "resident bytes": _resident_bytes(),
        "kernels": len(runtime.kernels),
        "expressions": len(runtime.forms),
    }
    _empty_bounded_caches(runtime)
    runtime.release_caches()
    return found | {
        "device bytes": sum(pool.stats().reserved for pool in pools),
        "streams and pools": len(runtime.streams) + len(pools),
        "objects in cycles": _collect_cycles(),
        "objects": sys.getallocatedblocks(),
    }


def _collect_cycles():
    """Count their objects, except the few that llvmlite leaves whenever a kernel has become hot."""
    try:
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
    finally:
        gc.set_debug(0)
    ours, ahead = {*map(id, gc.garbage)}, [*filter(_is_the_compiler_s, gc.garbage)]
    while ahead:
        if id(ahead[-1]) in ours:
            ours.remove(id(ahead[-1]))
            ahead += gc.get_referents(ahead.pop())
        else:
            ahead.pop()
    gc.garbage.clear()
    # This also empties the interpreter's lists of spare objects.
    gc.collect()
    return len(ours)


def _is_the_compiler_s(each):
    return type(each) is type(ctypes.Array) or type(each).__module__.startswith("llvmlite.")


def nodes_in(sequences):
    nodes = [sequences.root]
    for node in nodes:
        nodes += node.children.values()
    return len(nodes)


def _resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _empty_bounded_caches(runtime):
    """Each takes thousands of shapes to fill, and its size then rises and falls."""
    tables = {
        "recipes": (runtime.recipes, tracing.MAX_RECIPES),
        "plans": (runtime.plans, planning.MAX_PLANS),
        "bindings": (runtime.bindings, cache.MAX_BOUND_STEPS + 1),
        "buffers with facts": (runtime.noted, facts._MOST_BUFFERS),
        "covers": (masks._covers, masks._MAX_COVERS),
        "addressings": (gathering._plans, gathering._MAX_PLANS),
    }
    for name, (table, bound) in tables.items():
        assert len(table) <= bound, f"the table of {name} has outgrown its bound"
        table.clear()
    assert max(len(slicing._prefixes), len(slicing._roots)) <= slicing.MAX_PREFIXES
    slicing.forget_prefixes()
    assert nodes_in(runtime.trie) <= trie.MAX_WEIGHT + 1, "the trie has outgrown its bound"
    assert len(runtime.tapes) <= tape.MAX_OPEN_TAPES
    runtime.trie.clear()
    runtime.forget_plans()
    for name, module in list(sys.modules.items()):
        if name.startswith(("xarrgpu._engine.", "xarrgpu._functions.")):
            for value in vars(module).values():
                if hasattr(type(value), "cache_info") and value.cache_info().maxsize:
                    value.cache_clear()
