"""Sentence-level BLEU (Papineni et al. 2002), equal to sacrebleu's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mbr.metrics.base import Scores
from mbr.metrics.jit import kernel
from mbr.metrics.ngrams import Sequences, ngrams, words
from mbr.metrics.overlap import NgramMetric
from mbr.metrics.tokens import splitter
from mbr.spec import check_count


@dataclass
class BLEU(NgramMetric):
    """From 0 to 100. Without effective order, every text under four words would score 0."""

    tokenize: str = "auto"
    lowercase: bool = False
    smooth_method: Literal["exp", "floor", "add-k", "none"] = "exp"
    smooth_value: float | None = None
    max_ngram_order: int = 4
    effective_order: bool = True

    def __post_init__(self) -> None:
        check_count("max_ngram_order", self.max_ngram_order, 1, 20)
        if self.smooth_value is not None and (self.smooth_method in ("exp", "none") or self.smooth_value < 0):
            raise ValueError("smooth_value must be at least 0, and goes with smooth_method=floor or add-k")
        splitter(self.tokenize)

    def orders(self, texts: Sequence[str]) -> Iterator[Sequences]:
        texts = [text.lower() for text in texts] if self.lowercase else texts
        return ngrams(words(splitter(self.tokenize)(texts)), self.max_ngram_order)

    def formula(self, matches: NDArray, hypotheses: Scores, references: Scores) -> Scores:
        method, value = self.smooth_method, self.smooth_value
        added = float(1 if value is None else value) if method == "add-k" else 0.0
        floor = float(0.1 if value is None else value) if method == "floor" else float(method == "exp")
        decay = 0.5 if method == "exp" else 1.0
        return _bleu(matches, hypotheses, references[0], added, floor, decay, self.effective_order)


@kernel
def _bleu(
    matches: NDArray, totals: Scores, lengths: Scores, added: float, floor: float, decay: float, effective: bool
) -> Scores:
    """An order without a match counts as `floor`, which shrinks by `decay` before each use."""
    orders, rows, columns = matches.shape
    scores = np.zeros((rows, columns))
    for i in range(rows):
        used, below = 1, totals[0, i]
        while used < orders and totals[used, i] + added > 0:
            below *= totals[used, i] + added
            used += 1
        if used < orders and not effective:
            continue
        for j in range(columns):
            above, stand_in = float(matches[0, i, j]), floor
            if above > 0:
                for order in range(1, used):
                    if matches[order, i, j] + added > 0:
                        above *= matches[order, i, j] + added
                    else:
                        stand_in *= decay
                        above *= stand_in
                brevity = np.exp(1 - lengths[j] / totals[0, i]) if lengths[j] > totals[0, i] else 1.0
                mean = np.sqrt(np.sqrt(above / below)) if used == 4 else (above / below) ** (1 / used)  # for speed
                scores[i, j] = 100 * brevity * mean
    return scores
