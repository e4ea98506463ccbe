"""Prints the results, worst first."""

import statistics

# A call's memory is flagged if it is over twice its peer's, and over this.
_LEAST_BYTES = 1 << 20
# Growth is flagged if it is this many times both the job's and the peer's.
_STEEP = 1.5
_RECORDS = {"kernel": "k", "copy": "c", "upload": "u", "download": "d", "fallback": "HOST"}


def _is_timed(row):
    return all(row.get(side, {}).get("seconds") for side in ("ours", "theirs"))


def _speed_up(row):
    return row["theirs"]["seconds"] / row["ours"]["seconds"]


def _is_wasteful(row):
    return row["ours"]["peak"] > max(2 * row["theirs"]["peak"], _LEAST_BYTES)


def _work(row):
    counts = row["ours"]["work"]
    return " ".join(f"{counts[kind]}{mark}" for kind, mark in _RECORDS.items() if kind in counts)


def _mebibytes(row):
    return f"{row['ours']['peak'] / 2**20:.1f} MiB for {row['theirs']['peak'] / 2**20:.1f}"


def _cell(row, size, peer):
    times = f"{row['ours']['seconds'] * 1e6:.1f} / {row['theirs']['seconds'] * 1e6:.1f}"
    notes = [
        _work(row),
        f"beside {row['peer']}" * (row["peer"] != peer),
        f"at {row['size']:,}" * (row["size"] != size),
        _mebibytes(row) * _is_wasteful(row),
        "WRONG" * ("fault" in row),
    ]
    return f"{_speed_up(row):.2f} | {times} | {', '.join(filter(None, notes))}"


def _print_table(header, lines):
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for line in lines:
        print(f"| {' | '.join(line)} |")


def _print_column(results, column, rows):
    peers, size, by_case = results["peers"], results["columns"][column], {}
    for row in rows:
        by_case.setdefault(row["case"], {})[row["device"]] = row

    def line(case):
        own = by_case[case]
        cells = [_cell(own[x], size, peers[x]) if x in own else "| |" for x in peers]
        return [f"`{case}`", *cells]

    def worst(case):
        return min(map(_speed_up, by_case[case].values()))

    print(f"\n## {size:,} elements, worst first")
    titles = [title for x in peers for title in (x, f"µs / {peers[x]}'s", "work")]
    _print_table(["", *titles], map(line, sorted(by_case, key=worst)))


def _print_summary(results, rows):
    groups = {}
    for row in rows:
        groups.setdefault((row["column"], row["device"], row["peer"]), []).append(row)

    def line(key):
        column, device, peer = key
        ratios = [*map(_speed_up, groups[key])]
        working = [_speed_up(row) for row in groups[key] if _work(row)] or ratios
        means = [f"{statistics.geometric_mean(each):.2f}" for each in (ratios, working)]
        counts = [sum(ratio < least for ratio in ratios) for least in (0.95, 0.7)]
        counts.append(sum(map(_is_wasteful, groups[key])))
        size = f"{results['columns'][column]:,}"
        return [size, device, peer, str(len(ratios)), *means, *map(str, counts)]

    header = ["Elements", "Device", "Peer", "Calls", "Geometric mean", "Of those that launch"]
    header += ["Under 0.95", "Under 0.7", "Over twice the memory"]
    _print_table(header, map(line, sorted(groups)))


def _print_growth(rows):
    before = {(row["case"], row["device"]): row for row in rows if row["column"] == "large"}
    lines = []
    for row in rows:
        base = before.get((row["case"], row["device"]))
        if row["column"] != "tenfold" or base is None or row["size"] != 10 * base["size"]:
            continue
        for figure, least in (("seconds", 0), ("peak", _LEAST_BYTES)):
            ours, theirs = [
                max(row[side][figure], least) / max(base[side][figure], least)
                for side in ("ours", "theirs")
            ]
            if (excess := ours / max(theirs, 10)) > _STEEP:
                texts = [f"`{row['case']}`", row["device"], figure, f"{ours:.1f}", f"{theirs:.1f}"]
                lines.append((excess, texts))
    print("\n## What grows faster than the job and the peer, at ten times the size")
    header = ["", "Device", "Figure", "Growth", "The peer's"]
    _print_table(header, [texts for _, texts in sorted(lines, reverse=True)])


def print_report(results):
    rows = [*filter(_is_timed, results["rows"])]
    print("\n".join(results["devices"]))
    print("Speed-ups over the peer. Work counts kernels, copies, uploads and downloads.")
    if left := results["cases"] - len({row["case"] for row in rows}):
        print(f"{left} of {results['cases']} cases were not timed.")
    _print_summary(results, rows)
    if "tenfold" in results["columns"]:
        _print_growth(rows)
    for column in reversed(results["columns"]):
        _print_column(results, column, [row for row in rows if row["column"] == column])
    if notes := {row["case"]: row["note"] for row in results["rows"] if "note" in row}:
        print("\n## Why NumPy is the peer")
        _print_table(["", "Error"], ([f"`{case}`", note] for case, note in notes.items()))
