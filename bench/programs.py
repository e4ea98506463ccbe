"""Times whole NumPy programs under xarrgpu and under its peer, and checks that they agree.

The peer is CuPy for a GPU, and NumPy otherwise. A timing starts with the inputs on the device, and
ends when every output is computed.

python bench/programs.py [--devices cuda opencl] [--scale 16] [--chart FILE.svg] [--fresh]
"""

import argparse
import functools
import json
import sys
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from contestants import contestant, load_workloads, make_inputs, mismatch, peer_name
from first_run import in_fresh_process
from program_report import draw_chart, print_report
from timing import medians

import xarrgpu as xg


def time_program(workload, inputs, runners, peers, runs):
    """Return the figures of each library that ran the program correctly, and the others' faults.

    `runners` has the peers first, and `peers` names the peer of each device.
    """
    expected, entries, faults = {}, {}, {}
    for name, runner in runners.items():
        try:
            launch = functools.partial(runner.launch, workload, runner.upload(inputs))
            outputs = [runner.download(output) for output in launch()]
        except Exception:
            faults[name] = traceback.format_exc()
            continue
        if name not in peers:
            expected[name] = outputs
        elif peers[name] not in expected:
            continue
        elif fault := mismatch(outputs, expected[peers[name]], workload):
            faults[name] = fault
            continue
        entries[name] = launch, runner.wait
    seconds = medians(list(entries.values()), rounds=runs)
    return {name: {"seconds": each} for name, each in zip(entries, seconds, strict=True)}, faults


def warm_runs(workloads, libraries, peers, options):
    # All the inputs come first, so that no thread is still making one during a timing.
    with ThreadPoolExecutor() as threads:
        made = threads.map(functools.partial(make_inputs, scale=options.scale), workloads.values())
        inputs = dict(zip(workloads, made, strict=True))
    runners = {name: contestant(name) for name in libraries}
    for program, workload in workloads.items():
        yield program, *time_program(workload, inputs.pop(program), runners, peers, options.runs)
        for runner in runners.values():
            runner.release()


def first_runs(workloads, libraries, options):
    with ThreadPoolExecutor(options.jobs) as threads:
        start = functools.partial(threads.submit, in_fresh_process)
        started = {
            program: {
                name: start(name, program, options.scale, options.programs) for name in libraries
            }
            for program in workloads
        }
        for program, jobs in started.items():
            faults = {name: str(job.exception()) for name, job in jobs.items() if job.exception()}
            figures = {name: job.result() for name, job in jobs.items() if name not in faults}
            yield program, figures, faults


def measure(options):
    workloads = load_workloads(options.programs)
    if unknown := [name for name in options.only or () if name not in workloads]:
        raise SystemExit(f"no program is named {unknown[0]}: choose from {', '.join(workloads)}")
    workloads = {name: workloads[name] for name in options.only or workloads}
    devices = [xg.Device(spec) for spec in options.devices]
    options.scale = options.scale or (16 if all(device.is_gpu for device in devices) else 1)
    peers = {str(device): peer_name(device) for device in devices}
    libraries = [*dict.fromkeys(peers.values()), *peers]
    results = {
        "scale": options.scale,
        "fresh": options.fresh,
        "devices": {str(each): {"name": each.name, "peer": peers[str(each)]} for each in devices},
        "programs": {},
        "failures": [],
    }
    if options.fresh:
        measured = first_runs(workloads, libraries, options)
    else:
        measured = warm_runs(workloads, libraries, peers, options)
    for program, figures, faults in measured:
        results["programs"][program] = figures
        results["failures"] += [f"{program} on {name}: {fault}" for name, fault in faults.items()]
        times = [f"{name} {each['seconds']:.4f} s" for name, each in figures.items()]
        failed = [f"{name} failed" for name in faults]
        print(f"{program}: {', '.join(times + failed)}", file=sys.stderr, flush=True)
    return results


def positive(kind):
    def number(text):
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not positive")
        return kind(text)

    return number


def add_shared_options(parser):
    add = parser.add_argument
    add("--devices", nargs="+", default=[None], help="default: the best one")
    add("--only", nargs="+", metavar="NAME", help="run these programs alone")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the speed-ups")
    add("--save", type=Path, metavar="FILE.json", help="keep the results")
    add("--load", type=Path, metavar="FILE.json", help="report saved results, and run nothing")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_shared_options(parser)
    add = parser.add_argument
    add("--scale", type=positive(float), help="in 2**22 elements; default: 16 on a GPU, or else 1")
    add("--programs", metavar="FILE", help="a Python file with WORKLOADS, as in bench/everyday")
    add("--runs", type=positive(int), default=5, help="timed runs of each program; default: 5")
    add("--fresh", action="store_true", help="measure first runs and memory, in new processes")
    add("--jobs", type=positive(int), default=1, help="how many of those run at a time")
    return parser.parse_args()


def conclude(options, measure, report, draw):
    """Measure or load the results, and do with them what the shared options ask."""
    results = json.loads(options.load.read_text()) if options.load else measure(options)
    if options.save:
        options.save.write_text(json.dumps(results, indent=1) + "\n")
    report(results)
    if results["failures"]:
        raise SystemExit("\n".join(results["failures"]))
    if options.chart:
        draw(results, options.chart)


def main():
    def draw(results, path):
        draw_chart({"": results}, path)

    warnings.simplefilter("error", xg.HostFallbackWarning)
    conclude(parse_arguments(), measure, print_report, draw)


if __name__ == "__main__":
    main()
