"""The utility table: the one place for deduplication, weights, direction, remembered cells and call counts."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property

import numpy as np

from mbr.metrics.base import Indexes, Metric, Scores
from mbr.metrics.encoded import Encoded

Ranking = tuple[Indexes, Scores]  # text ids and their expected utilities, best first


class OnDemand:
    """`count` references that are sampled only as far as they are read. `draw(n)` gives the first n."""

    def __init__(self, count: int, draw: Callable[[int], Sequence[str]]) -> None:
        self.count, self.draw = count, draw


class UtilityTable:
    """Distinct eligible candidates (`rows`) against distinct references (`columns`), as text ids."""

    def __init__(
        self,
        metric: Metric,
        candidates: Sequence[str],
        references: Sequence[str] | OnDemand | None,
        source: str | None,
        weigh: Callable[[Indexes], Scores],
    ) -> None:
        """`weigh` gives the weight of each reference, from their text ids."""
        self.pool = Encoded(metric, source)
        ids = self.pool.add("candidates", candidates)
        if not len(ids):
            raise ValueError("there are no candidates to select from")
        self.rows, self.first_index, self.counts = np.unique(ids, return_index=True, return_counts=True)
        blank = np.array([not text.strip() for text in self.pool.texts])
        if 2 * self.counts[blank].sum() <= len(ids):
            self.rows = self.rows[~blank]

        self.on_demand = references if isinstance(references, OnDemand) else None
        if not isinstance(references, OnDemand):
            ids = ids if references is None else self.pool.add("references", references)
            if not len(ids):
                raise ValueError("there are no references to select with")
            shares = weigh(ids)
            self._references = ids[shares > 0], shares[shares > 0] / shares.sum()
        self.calls = 0
        self._known = self.rows[:0], self.rows[:0], np.empty((0, 0))

    @cached_property
    def _references(self) -> tuple[Indexes, Scores]:
        return self.take(self.on_demand.count)  # type: ignore[union-attr]

    @property
    def metric(self) -> Metric:
        return self.pool.metric

    @property
    def references(self) -> tuple[Indexes, Scores]:
        """Each reference, duplicates included, and its weight. A metric that reads none gets one."""
        return self._references if self.metric.needs_reference else (self.rows[:1], np.ones(1))

    @property
    def size(self) -> int:
        """The number of references, duplicates included."""
        return self.on_demand.count if self.on_demand and self.metric.needs_reference else len(self.references[0])

    @property
    def columns(self) -> Indexes:
        return merge(*self.references)[0]

    @property
    def sign(self) -> int:
        """What turns a score into a gain."""
        return -1 if self.metric.lower_is_better else 1

    def under(self, metric: Metric) -> "UtilityTable":
        """The same pool under another metric, with a call count of its own."""
        other = copy(self)
        other.pool, other.calls = Encoded(metric, self.pool.source), 0
        other.pool.add("texts", self.pool.texts)
        other._known = self.rows[:0], self.rows[:0], np.empty((0, 0))
        return other

    def shuffle(self, random: np.random.Generator) -> None:
        """Put the references in random order, the heavier ones likelier first (Efraimidis & Spirakis 2006)."""
        if not self.on_demand:  # those come in random order
            ids, shares = self._references
            order = np.argsort(np.log(random.exponential(size=len(ids))) - np.log(shares))
            self._references = ids[order], shares[order]

    def take(self, count: int) -> tuple[Indexes, Scores]:
        """The first `count` references, with weights that sum to 1."""
        if self.on_demand and self.metric.needs_reference:
            ids = self.pool.add("references", self.on_demand.draw(min(count, self.size)))
            return ids, np.full(len(ids), 1 / len(ids))
        ids, shares = self.references
        return ids[:count], shares[:count] / shares[:count].sum()

    def expected(self, rows: Indexes) -> Scores:
        """The weighted mean utility of `rows` over all references. It never holds the whole matrix."""
        if self.metric.aggregation == "exact":
            return self.aggregated(rows, *self.references)
        columns, weights = merge(*self.references)
        means = np.zeros(len(rows))
        for down, across, scores in self.pool.blocks(rows, columns):
            means[down] += mean(scores, weights[across])
        self.calls += len(rows) * len(columns) * self.metric.calls_per_pair
        return means

    def aggregated(self, rows: Indexes, references: Indexes, weights: Scores) -> Scores:
        """The utility of `rows` against the weighted mean of the encoded `references`."""
        self.calls += len(rows) * self.metric.calls_per_pair
        return self.pool.aggregate(rows, *merge(references, weights / weights.sum()))

    def cells(self, rows: Indexes, references: Indexes) -> Scores:
        """The matrix of `rows` by `references`. Cells of the previous request are not scored again."""
        columns, column_of = np.unique(references, return_inverse=True)
        known_rows, known_columns, known = self._known
        old_rows, old_columns = _places(rows, known_rows), _places(columns, known_columns)
        had_row, had_column = old_rows >= 0, old_columns >= 0
        matrix = np.empty((len(rows), len(columns)))
        matrix[np.ix_(had_row, had_column)] = known[np.ix_(old_rows[had_row], old_columns[had_column])]
        for down, across in ((had_row, ~had_column), (~had_row, np.ones_like(had_column))):
            if down.any() and across.any():
                matrix[np.ix_(down, across)] = scores = self.pool.matrix(rows[down], columns[across])
                self.calls += scores.size * self.metric.calls_per_pair
        self._known = rows, columns, matrix
        return matrix[:, column_of]

    def rank(self, rows: Indexes, scores: Scores) -> Ranking:
        """`rows` and their scores, best first."""
        order = self.order(rows, self.sign * scores)
        return rows[order], scores[order]

    @staticmethod
    def order(rows: Indexes, gains: Scores) -> Indexes:
        """Places from the best gain down. Ties, which rounding must not break, go to the first candidate."""
        return np.lexsort((rows, -rounded(gains)))

    def exact(self, rows: Indexes | None = None) -> Ranking:
        rows = self.rows if rows is None else np.sort(rows)
        return self.rank(rows, self.expected(rows))


def merge(ids: Indexes, shares: Scores) -> tuple[Indexes, Scores]:
    """The distinct ids, each with its total weight."""
    totals = np.bincount(ids, shares)
    columns = np.flatnonzero(totals)
    return columns, totals[columns].astype(float, copy=False)


def mean(matrix: Scores, weights: Scores) -> Scores:
    return np.einsum("ij,j->i", matrix, weights)  # BLAS threads would fight torch's


def rounded(values: Scores) -> Scores:
    return (values / float(np.abs(values).max() or 1)).round(12)


def _places(ids: Indexes, among: Indexes) -> Indexes:
    """Where each id is in `among`, or -1."""
    places = np.full(max(ids.max(), among.max(initial=0)) + 1, -1)
    places[among] = np.arange(len(among))
    return places[ids]
