"""Strategies that consult further metrics."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from mbr.metrics import Metric, check_metric, load_metric
from mbr.selection.strategy import Strategy
from mbr.selection.table import Ranking, UtilityTable, rounded
from mbr.spec import check_count


@dataclass
class Cascade(Strategy):
    """`metric` and `strategy` shortlist `top` texts; the main metric and `then` decide (Eikema & Aziz 2022)."""

    metric: str = "chrf"
    strategy: str = "exact"
    top: int = 20
    then: str = "exact"

    def __post_init__(self) -> None:
        from mbr.selection import load_strategy

        super().__post_init__()
        check_count("top", self.top, 1)
        check_metric(self.metric)
        self._first, self._second = load_strategy(self.strategy), load_strategy(self.then)
        if any(stage.weights or stage.reweighs for stage in (self._first, self._second)):
            raise ValueError("both stages of a cascade share their weights: set them on the cascade")

    def check(self, metric: Metric, source: str | None) -> None:
        self._first.check(load_metric(self.metric), source)
        self._second.check(metric, source)

    def __call__(self, table: UtilityTable, top: int, random: Generator) -> Ranking:
        kept, coarse = max(self.top, top), table.under(load_metric(self.metric))
        if kept < len(table.rows):
            table.rows = np.sort(self._first(coarse, kept, random)[0][:kept])
        ranking = self._second(table, top, random)
        table.calls += coarse.calls
        return ranking


@dataclass
class MeanRank(Strategy):
    """By mean rank under the main metric and `metrics` (Kovacs et al. 2024). Scores are the main metric's."""

    metrics: list[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        for spec in self.metrics:
            check_metric(spec)

    def check(self, metric: Metric, source: str | None) -> None:
        for member in (metric, *map(load_metric, self.metrics)):
            member.check_source(source)

    def __call__(self, table: UtilityTable, top: int, random: Generator) -> Ranking:
        tables = [table, *(table.under(load_metric(spec)) for spec in self.metrics)]
        scores = [member.expected(table.rows) for member in tables]
        table.calls = sum(member.calls for member in tables)
        ranks = np.zeros(len(table.rows))
        for member, values in zip(tables, scores):
            ordered = np.sort(gains := rounded(member.sign * values))
            ranks += np.searchsorted(ordered, gains) + np.searchsorted(ordered, gains, "right")  # ties share
        order = table.order(table.rows, ranks)
        return table.rows[order], scores[0][order]
