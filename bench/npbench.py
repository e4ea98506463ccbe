"""Times NPBench's NumPy programs, unchanged, beside the peer and NPBench's rewrites for JAX.

The peer is CuPy for a GPU, and NumPy otherwise. Our results are checked against the peer's; those
of the rewrites, which return other things, are not. A time is the median of up to five runs after
the first, from inputs on the device to computed outputs.

python bench/npbench.py CHECKOUT [--devices cuda] [--jobs 15] [--save FILE.json] [--chart FILE.svg]
python bench/npbench.py --load FILE.json --chart FILE.svg
"""

import argparse
import contextlib
import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from contestants import peer_name
from npbench_suite import GROUP_OF, GROUPS, description_file, usual_preset
from npbench_worker import Worker
from program_report import draw_chart, print_devices, print_table
from programs import add_shared_options, conclude, positive

import xarrgpu as xg


def chosen_programs(options):
    if unknown := [name for name in options.only or () if name not in GROUP_OF]:
        raise SystemExit(f"no program is named {unknown[0]}: choose from {', '.join(GROUP_OF)}")
    names = options.only or [name for name, group in GROUP_OF.items() if group in options.groups]
    for name in names:
        if not (path := description_file(options.checkout, name)).is_file():
            raise SystemExit(f"{path} is missing: name a checkout of spcl/npbench")
    return names


def measure(options):
    names, devices = chosen_programs(options), [xg.Device(spec) for spec in options.devices]
    peers = {str(device): peer_name(device) for device in devices}
    about = {str(each): {"name": each.name, "peer": peers[str(each)]} for each in devices}
    libraries = [*dict.fromkeys(peers.values()), *peers]
    rewritten = options.jax if importlib.util.find_spec("jax") else ()
    if rewritten:
        about["JAX"] = {"name": "hand rewrite", "peer": "CuPy" if "CuPy" in libraries else "NumPy"}
    presets = {name: options.preset or usual_preset(name) for name in names}
    results = {"devices": about, "presets": presets, "programs": {}, "failures": []}

    def start(name):
        own = libraries + ["JAX"] * (GROUP_OF[name] in rewritten)
        return Worker(options.checkout, name, presets[name], own, peers, options.limit)

    for first in range(0, len(names), options.jobs):
        with ThreadPoolExecutor(options.jobs) as threads, contextlib.ExitStack() as stack:
            workers = {n: stack.enter_context(start(n)) for n in names[first:][: options.jobs]}
            list(threads.map(Worker.await_answer, workers.values()))
            for name, worker in workers.items():
                worker.time()
                note(results, name, worker.figures, worker.faults)
    return results


def note(results, name, figures, faults):
    results["programs"][name] = figures
    # A rewrite that fails says nothing about us.
    results["failures"] += [f"{name} on {k}: {why}" for k, why in faults.items() if k != "JAX"]
    times = [f"{library} {each['seconds']:.4f} s" for library, each in figures.items()]
    failed = [f"{library} failed" for library in faults]
    print(f"{name}: {', '.join(times + failed)}", file=sys.stderr, flush=True)


def by_group(results):
    """Return the results of each group that ran, without the libraries that sat it out."""
    groups = {}
    for group in GROUPS:
        programs = {k: each for k, each in results["programs"].items() if GROUP_OF[k] == group}
        ran = {library for figures in programs.values() for library in figures}
        if devices := {k: about for k, about in results["devices"].items() if k in ran}:
            groups[group] = {"devices": devices, "programs": programs}
    return groups


def print_report(results):
    print_devices(results)
    for group, own in by_group(results).items():
        print_table(own, f"`{group}`: median time of a run", "seconds", "ms", 1e3, "speed-up")
        print_table(own, f"`{group}`: first run, with empty caches", "first", "s", 1, "speed-up")
        own["devices"].pop("JAX", None)
        print_table(own, f"`{group}`: most memory in use", "peak", "MiB", 2**-20, "saving")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("checkout", nargs="?", type=Path, help="a copy of spcl/npbench, whose code is run")
    add_shared_options(parser)
    add("--groups", nargs="+", choices=GROUPS, default=[*GROUPS], help="default: all")
    add("--jax", nargs="*", choices=GROUPS, default=["arrays"], help="whose rewrites run too")
    add("--preset", choices=("S", "M", "L", "paper"), help="default: by the program's group")
    add("--jobs", type=positive(int), default=1, help="how many programs prepare at a time")
    add("--limit", type=positive(float), default=120, help="seconds for a program's stage")
    options = parser.parse_args()
    if (options.checkout is None) == (options.load is None):
        parser.error("name either a checkout, or saved results with --load")
    return options


def main():
    def draw(results, path):
        draw_chart(by_group(results), path)

    conclude(parse_arguments(), measure, print_report, draw)


if __name__ == "__main__":
    main()
