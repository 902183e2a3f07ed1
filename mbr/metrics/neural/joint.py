"""Metrics whose model reads the texts of a pair together."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from mbr.metrics.base import Metric, Scores

_PAIRS_AT_ONCE = 4096


class JointMetric(Metric):
    @abstractmethod
    def judge(self, hypotheses: Sequence[str], references: Sequence[str], sources: Sequence[str]) -> Sequence[float]:
        """`score` for a bounded number of triples."""

    def score(
        self, hypotheses: Sequence[str], references: Sequence[str], sources: Sequence[str] | None = None
    ) -> Scores:
        if sources is None:
            self.check_source(None)
        columns = hypotheses, references, [""] * len(hypotheses) if sources is None else sources
        if len(set(map(len, columns))) > 1:
            raise ValueError("hypotheses, references and sources must be equally many")
        scores = np.empty(len(hypotheses))
        for start in range(0, len(hypotheses), _PAIRS_AT_ONCE):
            part = slice(start, start + _PAIRS_AT_ONCE)
            scores[part] = self.judge(*(texts[part] for texts in columns))
        return scores
