"""The defaults beside their neighbours. Each is run on disjoint draws from the largest pool, to average out luck."""

import numpy as np

from studies.lab import SEARCHES, label

MOST_DRAWS = 8
# The number of samples, the utility and the strategy. The defaults come first.
SETTINGS = [
    *((size, "chrf", "exact") for size in (32, 8, 16, 64)),
    *((32, utility, "exact") for utility in ("chrf++", "chrf:beta=1", "sum:metrics=chrf;bleu")),
    *((size, "chrf", f"exact:first={first}") for size, first in ((8, 2), (16, 2), (32, 3), (64, 5))),
]


def run(lab):
    largest, metrics = max(lab.args.samples), lab.args.metrics
    pools, gains = lab.pools(largest), {}
    for size, utility, strategy in SETTINGS:
        name, outputs = f"N={size}, {utility}, {strategy}", [[pool[0] for pool in pools]]
        for start in range(SEARCHES, SEARCHES + largest - size + 1, size)[:MOST_DRAWS]:
            outputs.append(
                lab.select([pool[:SEARCHES] + pool[start : start + size] for pool in pools], utility, strategy)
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
