"""The utility table: the one place for deduplication, weights, direction and call counts."""

from collections.abc import Sequence

import numpy as np

from mbr.metrics.base import Encoded, Indexes, Metric, Scores
from mbr.selection.weights import count_weights, model_weights


class UtilityTable:
    """Distinct eligible candidates (`rows`) against distinct references (`columns`), as text ids."""

    def __init__(
        self,
        metric: Metric,
        candidates: Sequence[str],
        references: Sequence[str] | None = None,
        source: str | None = None,
        logprobs: Sequence[float] | None = None,
    ) -> None:
        lists = {"candidates": candidates} | ({} if references is None else {"references": references})
        self.pool = Encoded(metric, source, **lists)
        for name, ids in zip(lists, self.pool.ids):
            if not len(ids):
                raise ValueError(f"there are no {name} to select with")
        candidate_ids, reference_ids = self.pool.ids[0], self.pool.ids[-1]

        self.rows, self.first_index, counts = np.unique(candidate_ids, return_index=True, return_counts=True)
        blank = np.array([not text.strip() for text in self.pool.texts[: len(self.rows)]])
        if 2 * counts[blank].sum() <= len(candidate_ids):
            self.rows = self.rows[~blank]

        weights = count_weights(reference_ids) if logprobs is None else model_weights(reference_ids, logprobs)
        self.columns = np.flatnonzero(weights)
        self.weights = weights[self.columns]
        self.calls = 0

    def expected(self, rows: Indexes) -> Scores:
        """The weighted mean utility of `rows` over all references, in the metric's own scale."""
        means = np.zeros(len(rows))
        for down, across, scores in self.pool.blocks(rows, self.columns):
            means[down] += np.einsum(
                "ij,j->i", scores, self.weights[across]
            )  # BLAS threads would fight torch's
            self.calls += scores.size
        return means

    def rank(self, rows: Indexes, scores: Scores) -> tuple[Indexes, Scores]:
        """`rows` and their scores, best first. Ties, which rounding must not break, go to the first."""
        loss = scores if self.pool.metric.lower_is_better else -scores
        order = np.lexsort((rows, np.round(loss / (np.abs(loss).max() or 1), 12)))
        return rows[order], scores[order]
