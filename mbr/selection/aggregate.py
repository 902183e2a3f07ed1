"""Scoring against averaged references: in groups drawn at random, or found by k-means."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mbr.metrics.base import Indexes, Metric, Scores
from mbr.selection.strategy import Strategy
from mbr.selection.table import Ranking, UtilityTable, merge
from mbr.spec import check_count


@dataclass
class Aggregate(Strategy):
    """Reference aggregation (Vamvas & Sennrich 2024). With `top`, that many are then scored exactly."""

    groups: int = 1
    top: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("the number of groups", self.groups, 1)
        check_count("top", 1 if self.top is None else self.top, 1)

    def check(self, metric: Metric, source: str | None) -> None:
        super().check(metric, source)
        if metric.needs_reference and metric.aggregation == "none":
            raise ValueError(f"the metric {metric.name} has no references to average: use prune or halving")

    def __call__(self, table: UtilityTable, top: int, random: Generator) -> Ranking:
        rows, columns, kept = table.rows, len(table.columns), max(self.top, top) if self.top else 0
        if len(rows) * self.groups + kept * columns >= len(rows) * columns:
            return table.exact()
        groups = self.split(table, random)
        scores = sum(weights.sum() * table.aggregated(rows, ids, weights) for ids, weights in groups)
        ranking = table.rank(rows, np.asarray(scores))
        return table.exact(ranking[0][:kept]) if kept else ranking

    def split(self, table: UtilityTable, random: Generator) -> list[tuple[Indexes, Scores]]:
        table.shuffle(random)
        ids, weights = table.references
        return [(ids[group :: self.groups], weights[group :: self.groups]) for group in range(self.groups)]


@dataclass
class Centroid(Aggregate):
    """Against the k-means centroids of the references' embeddings (Deguchi et al. 2024), each by its weight."""

    groups: int = 8

    def check(self, metric: Metric, source: str | None) -> None:
        super().check(metric, source)
        if metric.needs_reference and type(metric).vectors is Metric.vectors:
            raise ValueError(f"the metric {metric.name} has no embeddings to cluster: use aggregate:groups=...")

    def split(self, table: UtilityTable, random: Generator) -> list[tuple[Indexes, Scores]]:
        columns, weights = merge(*table.references)
        labels = _k_means(table.metric.vectors(table.pool.state, columns), weights, self.groups, random)
        return [(columns[labels == label], weights[labels == label]) for label in np.unique(labels)]


def _k_means(points: NDArray, weights: Scores, k: int, random: Generator) -> Indexes:
    """Each point's cluster, from a k-means++ start."""
    points = points - points.mean(axis=0)
    norms = np.einsum("ij,ij->i", points, points)

    def distances(centres: NDArray) -> NDArray:
        return norms[:, None] - 2 * np.einsum("ij,kj->ik", points, centres) + np.square(centres).sum(axis=1)

    chosen, nearest = [], np.full(len(points), 4 * norms.max() + 1e-30, dtype=float)
    for _ in range(k):
        odds = weights * np.maximum(nearest, 1e-30)
        chosen.append(random.choice(len(points), p=odds / odds.sum()))
        nearest = np.minimum(nearest, distances(points[chosen[-1:]])[:, 0])
    labels = distances(points[chosen]).argmin(axis=1)
    for _ in range(5):
        centres = [np.average(points[labels == c], 0, weights[labels == c]) for c in np.unique(labels)]
        labels = distances(np.array(centres, dtype=points.dtype)).argmin(axis=1)
    return labels
