"""Sampling methods under the first utility, after Freitag et al. (2023)."""

from studies.lab import SEARCHES, gain, label

METHODS = {
    "ancestral": ["--epsilon-cutoff", "0"],
    "top-k 10": ["--top-k", "10"],
    "nucleus 0.9": ["--top-p", "0.9"],
    "epsilon 0.02": ["--epsilon-cutoff", "0.02"],
}
PARTS = {"one sample": slice(SEARCHES, SEARCHES + 1), "samples only": slice(SEARCHES, None), "whole pool": slice(None)}


def run(lab):
    size, metrics = max(lab.args.samples), lab.args.metrics
    pools = {method: lab.pools(size, flags) for method, flags in METHODS.items()}
    outputs = {("beam 4", ""): [pool[0] for pool in pools["ancestral"]]}
    for method, drawn in pools.items():
        for name, part in PARTS.items():
            outputs[method, name] = lab.select([pool[part] for pool in drawn], lab.args.utilities[0])
    scores = {metric: dict(zip(outputs, lab.score(list(outputs.values()), metric))) for metric in metrics}

    rows = [["Sampling", "Distinct samples", *(f"{label(m)}, {name}" for m in metrics for name in PARTS)]]
    for method, drawn in pools.items():
        distinct = sum(len(set(pool[SEARCHES:])) for pool in drawn) / len(drawn)
        rows.append([method, f"{distinct:.1f}", *(gain(scores[m][method, name]) for m in metrics for name in PARTS)])
    baseline = ", ".join(f"{label(m)} {gain(scores[m]['beam 4', ''])}" for m in metrics)
    lab.report("sampling", rows, f"{len(lab.data.sources)} lines, N={size}. Differences from beam 4: {baseline}.")

    def draw(axes, metric):
        for name in PARTS:
            cells = [scores[metric][method, name] for method in METHODS]
            gains, bars = ([getattr(cell, key) for cell in cells] for key in ("gain", "paired_interval"))
            axes.errorbar(list(METHODS), gains, bars, fmt="o", label=name)
        axes.axhline(0, color="grey", linewidth=0.7)
        axes.set(title=f"{label(metric)} over beam 4")

    lab.plot("sampling", metrics, draw)
