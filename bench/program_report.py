"""The tables and the chart of whole programs, from results in the form that `--save` writes.

That is a dictionary of `scale`, `fresh`, `devices` (each one's `name` and `peer`), `failures`, and
`programs`, which has the figures of each program under each library that ran it correctly.
"""

import math
import statistics

# These have enough contrast with both a white and a near-black page.
INK = "#757d88"
BARS = ("#2f81f7", "#d9730d", "#2da44e", "#a371f7")


def ratios(results, device, figure="seconds"):
    """Return the peer's figure over the device's, for each program that has both."""
    peer = results["devices"][device]["peer"]
    return {
        program: figures[peer][figure] / figures[device][figure]
        for program, figures in results["programs"].items()
        if all(figures.get(library, {}).get(figure) for library in (peer, device))
    }


def print_devices(results):
    for device, about in results["devices"].items():
        print(f"{device}: {about['name']}, against {about['peer']}")


def print_report(results):
    print_devices(results)
    print(f"Scale {results['scale']:g}")
    if results["fresh"]:
        print_table(results, "First run, with empty caches", "seconds", "s", 1, "speed-up")
        print_table(results, "Most memory in use, inputs included", "peak", "MiB", 2**-20, "saving")
        print_table(results, "Memory reserved after the run", "reserved", "MiB", 2**-20, "saving")
    else:
        print_table(results, "Median time of a run", "seconds", "ms", 1e3, "speed-up")


def print_table(results, title, figure, unit, factor, ratio_name):
    programs = results["programs"]

    def amounts(library):
        values = [figures.get(library, {}).get(figure) for figures in programs.values()]
        cells = ["-" if value is None else f"{value * factor:,.2f}" for value in values]
        return [f"{library}, {unit}", *cells, "", ""]

    def gains(device):
        found = ratios(results, device, figure)
        values = [found.get(program) for program in programs]
        values += [statistics.geometric_mean(found.values()), min(found.values())] if found else []
        cells = ["-" if value is None else f"{value:.2f}" for value in values]
        return [ratio_name, *cells, *([] if found else ["-", "-"])]

    columns = [["Program", *(f"`{name}`" for name in programs), "Geometric mean", "Worst"]]
    columns += map(amounts, dict.fromkeys(about["peer"] for about in results["devices"].values()))
    for device in results["devices"]:
        columns += [amounts(device), gains(device)]
    heading, *lines = (f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
    print(f"\n{title}\n", heading, "|---" + "|--:" * (len(columns) - 1) + "|", *lines, sep="\n")


def draw_chart(panels, path):
    """Draw several sets of results side by side. `panels` has each under its title, if any."""
    import matplotlib
    from matplotlib.figure import Figure

    rows, series = (max(len(p[key]) for p in panels.values()) for key in ("programs", "devices"))
    style = {"svg.fonttype": "none", "svg.hashsalt": "programs", "font.size": 10}
    style |= dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK)
    with matplotlib.rc_context(style):
        size = 3.5 + 4 * len(panels), 1 + 0.2 * series + rows * (0.12 + 0.15 * series)
        figure = Figure(size, layout="constrained")
        parts = figure.subfigures(1, len(panels), squeeze=False, facecolor="none")[0]
        for part, (title, results) in zip(parts, panels.items(), strict=True):
            _draw_bars(part.subplots(), results)
            part.legend(loc="outside upper center", frameon=False, title=title or None)
        figure.savefig(path, transparent=True, metadata={"Date": None})


def _draw_bars(axes, results):
    """The bars start at the peer's speed, on a scale where half and double are as long."""
    devices = results["devices"]
    gains = {device: ratios(results, device) for device in devices}
    leading = next(iter(gains.values()))
    programs = sorted(results["programs"], key=lambda program: -leading.get(program, 0))
    values = [1, *(value for found in gains.values() for value in found.values())]
    # The labels need room beyond the bars' ends.
    margin = max(1.35, (max(values) / min(values)) ** 0.16)
    low, high = min(values) / (margin if min(values) < 1 else 1.05), max(values) * margin
    thickness = 0.8 / len(devices)
    for number, (device, found) in enumerate(gains.items()):
        mean = statistics.geometric_mean(found.values())
        bars = axes.barh(
            [programs.index(name) - 0.4 + (number + 0.5) * thickness for name in found],
            [value - 1 for value in found.values()],
            0.9 * thickness,
            left=1,
            color=BARS[number % len(BARS)],
            label=f"{device} ({devices[device]['name']}): geometric mean {mean:.1f}",
        )
        axes.bar_label(bars, [f"{value:.1f}" for value in found.values()], padding=3, size=9)
    peers = " or ".join(dict.fromkeys(about["peer"] for about in devices.values()))
    ticks = [2.0**n for n in range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_yticks(range(len(programs)), programs)
    axes.set(xlim=(low, high), ylim=(len(programs) - 0.5, -0.5), axisbelow=True)
    axes.set_xlabel(f"Speed-up over {peers} (logarithmic)")
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color=INK, alpha=0.25)
    axes.axvline(1, color=INK, linewidth=1)
