"""The tables and the chart of streaming.py. The first contestant of each row is the peer."""

from program_report import BARS, INK

CHARTED = {"plain loop": ":", "pipeline": "-"}


def size_name(nbytes):
    unit = min((nbytes.bit_length() - 1) // 10, 3)
    return f"{nbytes >> 10 * unit} {('B', 'KiB', 'MiB', 'GiB')[unit]}"


def print_heading(title, row):
    peer, *others = row
    print(f"\n{title}: speed-up over the first column\n")
    print(f"| | {peer}, µs | {' | '.join(others)} |", "|---" + "|--:" * len(row) + "|", sep="\n")


def print_row(name, row):
    peer, *others = row.values()
    ratios = " | ".join(f"{peer / each:.2f}" for each in others)
    label = size_name(int(name)) if name.isdecimal() else name
    print(f"| {label} | {peer * 1e6:,.1f} | {ratios} |", flush=True)


def draw_chart(rows, path):
    """Draw the input's rate over the size of a batch."""
    import matplotlib
    from matplotlib.figure import Figure

    sizes = list(map(int, rows))
    peer, *others = next(iter(rows.values()))
    backends = list(dict.fromkeys(name.partition(", ")[0] for name in others))
    lines = [(peer, f"{peer}, plain loop", INK, ":")]
    for backend, color in zip(backends, BARS, strict=False):
        lines += [(f"{backend}, {way}",) * 2 + (color, dash) for way, dash in CHARTED.items()]
    style = {"svg.fonttype": "none", "svg.hashsalt": "streaming", "font.size": 10}
    style |= dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK)
    with matplotlib.rc_context(style):
        figure = Figure((7, 3.8), layout="constrained")
        axes = figure.subplots()
        for name, label, color, dash in lines:
            rates = [int(size) / row[name] / 1e9 for size, row in rows.items()]
            axes.plot(sizes, rates, dash, color=color, marker=".", label=label)
        axes.set(xscale="log", xlabel="Size of a batch", ylabel="Input, GB/s", ylim=(0, None))
        axes.set_xticks(sizes, map(size_name, sizes))
        axes.minorticks_off()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.grid(color=INK, alpha=0.25)
        axes.legend(frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None})
