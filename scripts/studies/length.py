"""Length bias by utility, after Müller & Sennrich (2021)."""

from statistics import fmean

from studies.lab import SEARCHES, label

UTILITIES = [
    *("chrf:beta=0", "chrf:beta=1", "chrf", "chrf:beta=3", "chrf:symmetric=true", "bleu", "bleu:symmetric=true"),
    *("unigram:measure=precision", "unigram", "unigram:measure=recall", "ter"),
]
SAMPLES = 32


def run(lab):
    pools = [pool[: SEARCHES + SAMPLES] for pool in lab.pools(max(lab.args.samples))]
    unit = fmean(map(len, lab.data.references))

    def ratio(texts):
        return fmean(map(len, texts)) / unit

    plain = {"beam 4": slice(1), "greedy": slice(1, 2), "samples": slice(SEARCHES, None)}
    plain = {name: ratio(text for pool in pools for text in pool[part]) for name, part in plain.items()}
    ratios = {
        label(utility): [ratio(lab.select([pool[first:] for pool in pools], utility)) for first in (SEARCHES, 0)]
        for utility in dict.fromkeys(UTILITIES + lab.args.utilities)
    }
    rows = [["Utility", "Samples only", "Whole pool"], *([k, *(f"{x:.3f}" for x in v)] for k, v in ratios.items())]
    others = ", ".join(f"{name} {value:.3f}" for name, value in plain.items())
    note = f"Characters over the references', on {len(pools)} lines at N={len(pools[0]) - SEARCHES}. Beside: {others}."
    lab.report("length", rows, note)

    def draw(axes, title):
        for name, values in zip(rows[0][1:], zip(*ratios.values())):
            axes.plot(values, list(ratios), "o", label=name)
        axes.axvline(plain["beam 4"], color="grey", linewidth=0.7, label="beam 4")
        axes.set(xlabel=title)

    lab.plot("length", ["length over the references'"], draw)
