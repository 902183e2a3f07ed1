"""Corpus scores with signatures, and sacrebleu's paired bootstrap against the first output."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sacrebleu
from sacrebleu.metrics.base import Score
from sacrebleu.significance import PairedTest

from mbr.metrics import Metric, MetricSpec, load_metric
from mbr.metrics.bleu import BLEU
from mbr.metrics.chrf import ChrF
from mbr.metrics.edits import CER
from mbr.metrics.ter import TER
from mbr.metrics.tokens import space_out


@dataclass(frozen=True)
class CorpusScore:
    metric: str
    score: float
    interval: float | None  # half the width of the 95% interval
    p_value: float | None  # of the difference from the first output
    signature: str


def score(
    outputs: Sequence[Sequence[str]],
    references: Sequence[Sequence[str]],
    metrics: Sequence[MetricSpec] = ("bleu", "chrf"),
    sources: Sequence[str] | None = None,
) -> list[list[CorpusScore]]:
    """For each output, each metric's score against one or more lists of references."""
    sizes = [len(texts) for texts in (*outputs, *references, *([sources] if sources else []))]
    if not outputs or not references or len(set(sizes)) > 1 or not sizes[0]:
        raise ValueError(f"outputs, references and sources must have the same number of texts, above 0: {sizes}")
    logging.getLogger("sacrebleu").setLevel(logging.ERROR)
    columns = []
    for metric in map(load_metric, metrics):
        scorer, given = _scorer(metric, references, sources), references
        systems: list = [(str(i), texts) for i, texts in enumerate(outputs)]
        if isinstance(metric, TER) and metric.tokenize == "auto" and not (metric.asian_support and metric.normalized):
            systems = [(name, list(map(space_out, texts))) for name, texts in systems]
            given = [list(map(space_out, texts)) for texts in references]
        signatures, results = PairedTest(systems, {metric.name: scorer}, given, test_type="bs")()
        ((name, signature),) = signatures.items()
        column: list[Any] = results[name]
        columns.append([CorpusScore(name, r.score, float(r.ci), r.p_value, str(signature)) for r in column])
    return [list(row) for row in zip(*columns)]


def _scorer(metric: Metric, references: Sequence[Sequence[str]], sources: Sequence[str] | None) -> Any:
    settings: Any = metric.settings()
    if type(metric) is ChrF:
        return sacrebleu.CHRF(**settings | {"beta": int(metric.beta) if metric.beta % 1 == 0 else metric.beta})
    if type(metric) is TER:
        return sacrebleu.TER(**{key: value for key, value in settings.items() if key != "tokenize"})
    if type(metric) is BLEU:
        tokenize = _tokenizer("".join(references[0])) if metric.tokenize == "auto" else metric.tokenize
        return sacrebleu.BLEU(**settings | {"tokenize": tokenize, "effective_order": False})
    if len(references) > 1:
        raise ValueError(f"{metric.name} takes one reference file")
    metric.check_source(sources[0] if sources else None)
    return _Mean(metric, sources)


def _tokenizer(text: str) -> str:
    """One of sacrebleu's own, so that the signature means what it means elsewhere."""
    if len(space_out(text)) < 1.5 * len(text):
        return "13a"
    return (
        "zh"
        if len(re.findall("[\u4e00-\u9fff]", text)) > 10 * len(re.findall("[\u0e00-\u17ff\u3040-\u30ff]", text))
        else "char"
    )


class _Mean:
    """Any metric, as `PairedTest` expects one. Error rates weigh each segment by its reference's length."""

    def __init__(self, metric: Metric, sources: Sequence[str] | None) -> None:
        self.metric, self.sources = metric, sources
        self.signature = metric.signature

    def _extract_corpus_statistics(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> Any:
        given = [self.sources] if self.metric.needs_source else []
        scores = np.asarray(self.metric.score(hypotheses, references[0], *given), dtype=float)
        if scores.shape != (len(hypotheses),) or not np.isfinite(scores).all():
            raise ValueError(f"the metric {self.metric.name} did not return one finite number for each line")
        sizes = np.array(
            [len(x) for x in self.metric.encode(references[0])] if isinstance(self.metric, CER) else [1] * len(scores)
        )
        return np.c_[scores * np.maximum(sizes, 1), sizes]

    def _compute_score_from_stats(self, stats: Any) -> Score:
        return Score(self.metric.name, float(stats[0] / max(stats[1], 1)))

    def _aggregate_and_compute(self, stats: Any) -> Score:
        return self._compute_score_from_stats(np.sum(stats, axis=0))

    def get_signature(self) -> "_Mean":
        return self

    def update(self, key: str, value: object) -> None:
        self.signature += f"|{key}:{value}"

    def __str__(self) -> str:
        return self.signature
