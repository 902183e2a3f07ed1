"""The defaults beside their neighbours. Each is run on disjoint draws from the largest pool, to average out luck."""

import numpy as np

from studies.lab import SEARCHES, label

MOST_DRAWS = 8
# Name -> the utility, the number of samples, and how often the beam output counts.
SETTINGS = {
    "the defaults": ("chrf", 32, 1),
    "N=8": ("chrf", 8, 1),
    "N=16": ("chrf", 16, 1),
    "N=64": ("chrf", 64, 1),
    "chrf++": ("chrf++", 32, 1),
    "chrf:beta=1": ("chrf:beta=1", 32, 1),
    "chrF plus BLEU": ("sum:metrics=chrf;bleu", 32, 1),
    "the beam output counts twice": ("chrf", 32, 2),
}


def run(lab):
    largest, metrics = max(lab.args.samples), lab.args.metrics
    pools, gains = lab.pools(largest), {}
    for name, (utility, size, beams) in SETTINGS.items():
        outputs = [[pool[0] for pool in pools]]
        for start in range(SEARCHES, SEARCHES + largest - size + 1, size)[:MOST_DRAWS]:
            outputs.append(
                lab.select([p[:1] * beams + p[1:SEARCHES] + p[start : start + size] for p in pools], utility)
            )
        if len(outputs) > 1:
            gains[name] = {metric: [cell.gain for cell in lab.score(outputs, metric)[1:]] for metric in metrics}

    rows = [["Setting", "Draws", *map(label, metrics)]]
    for name, by_metric in gains.items():
        cells = (f"{np.mean(x):+.2f} ({min(x):+.2f} to {max(x):+.2f})" for x in by_metric.values())
        rows.append([name, len(by_metric[metrics[0]]), *cells])
    lab.report("defaults", rows, f"The mean and range of the gain over beam 4, on {len(pools)} lines.")

    def draw(axes, metric):
        for name, by_metric in gains.items():
            axes.plot(by_metric[metric], [name] * len(by_metric[metric]), "C0o", alpha=0.5)
        axes.set(title=f"{label(metric)} over beam 4")

    lab.plot("defaults", metrics, draw)
