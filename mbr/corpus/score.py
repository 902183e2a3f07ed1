"""Corpus scores with signatures, and a paired bootstrap against the first output (Koehn 2004)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sacrebleu.significance import estimate_ci

from mbr.corpus.measures import Measure, Texts, measure_of
from mbr.metrics import MetricSpec, load_metric

_RESAMPLES, _SEED = 1000, 12345  # sacrebleu's, so that intervals and p-values are too
_TEXTS_AT_ONCE = 1024


@dataclass(frozen=True)
class CorpusScore:
    metric: str
    score: float
    interval: float  # half the width of the 95% interval
    p_value: float | None  # of the difference from the first output
    signature: str
    gain: float  # that difference
    paired_interval: float | None  # half the width of its 95% interval


def score(
    outputs: Sequence[Texts],
    references: Sequence[Texts],
    metrics: Sequence[MetricSpec] = ("bleu", "chrf"),
    sources: Texts | None = None,
) -> list[list[CorpusScore]]:
    """For each output, each metric's score against one or more lists of references."""
    sizes = [len(texts) for texts in (*outputs, *references, *([sources] if sources else []))]
    if not outputs or not references or len(set(sizes)) > 1 or not sizes[0]:
        raise ValueError(f"outputs, references and sources must have the same number of texts, above 0: {sizes}")
    measures = [measure_of(load_metric(spec), references) for spec in metrics]
    columns = [_compare(measure, _statistics(measure, outputs, references, sources)) for measure in measures]
    return [list(row) for row in zip(*columns)]


def _statistics(
    measure: Measure, outputs: Sequence[Texts], references: Sequence[Texts], sources: Texts | None
) -> NDArray:
    """[segment, output, statistic]. Outputs that agree on a segment share its work."""
    known: dict[tuple[int, str], int] = {}
    ids = [[known.setdefault((line, text), len(known)) for text in texts] for line, texts in enumerate(zip(*outputs))]
    pairs, parts = list(known), []
    for start in range(0, len(pairs), _TEXTS_AT_ONCE):
        lines, hypotheses = zip(*pairs[start : start + _TEXTS_AT_ONCE])
        beside = [[texts[line] for line in lines] for texts in references]
        parts.append(measure.statistics(list(hypotheses), beside, [sources[i] for i in lines] if sources else None))
    return np.concatenate(parts, dtype=float)[np.array(ids)]


def _compare(measure: Measure, statistics: NDArray) -> list[CorpusScore]:
    random, size = np.random.default_rng(_SEED), len(statistics)
    sums = [statistics.sum(axis=0)[None]]
    for _ in range(_RESAMPLES // 20):
        counts = [np.bincount(draws, minlength=size) for draws in random.integers(size, size=(20, size))]
        sums.append(np.tensordot(np.array(counts, dtype=float), statistics, axes=1))
    scores = np.array([list(map(measure.score, resample)) for resample in np.concatenate(sums).tolist()])

    results: list[CorpusScore] = []
    signature = measure.signature(seed=_SEED, bs=_RESAMPLES)
    for own, gains in zip(scores.T, (scores - scores[:, :1]).T):
        gaps = abs(gains[1:])
        p_value = float(1 + (gaps - gaps.mean() >= abs(gains[0])).sum()) / (1 + _RESAMPLES) if results else None
        interval, paired = (float(estimate_ci(values[1:])[1]) for values in (own, gains))
        results.append(
            CorpusScore(
                measure.name, float(own[0]), interval, p_value, signature, float(gains[0]), paired if results else None
            )
        )
    return results
