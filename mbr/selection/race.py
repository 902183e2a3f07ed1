"""Pruning and halving: one loop that reads more references and keeps fewer candidates."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from mbr.metrics.base import Indexes, Scores
from mbr.selection.strategy import SMALL_POOL, Strategy
from mbr.selection.table import Ranking, UtilityTable, mean
from mbr.spec import check_count


@dataclass
class Race(Strategy, ABC):
    @abstractmethod
    def reach(self, table: UtilityTable, rows: Indexes, used: int, top: int) -> int:
        """How many references the next round uses in all. No more than `used` ends the race."""

    @abstractmethod
    def keep(self, gains: Scores, weights: Scores, top: int, random: Generator) -> Indexes | slice:
        """The survivors among the rows of `gains` [row, reference], which come best first."""

    def run(self, table: UtilityTable, rows: Indexes, top: int, random: Generator) -> Ranking:
        table.shuffle(random)
        used, scores = 0, np.zeros(len(rows))
        while (more := min(self.reach(table, rows, used, top), table.size)) > used:
            references, weights = table.take(used := more)
            utilities = table.cells(rows, references)
            if used < table.size:
                utilities = _without_self(table, rows, references, utilities)
            scores = mean(utilities, weights)
            order = table.order(rows, table.sign * scores)
            if used < table.size and len(rows) > top:
                order = order[self.keep(table.sign * utilities[order], weights, top, random)]
            rows, scores = rows[order], scores[order]
        return rows, scores


@dataclass
class Prune(Race):
    """Confidence-based pruning (Cheng & Vlachos 2023): drop what a bootstrap says will not catch up."""

    alpha: float = 0.995
    start: int = 12
    resamples: int = 500

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("start", self.start, 2)
        check_count("resamples", self.resamples, 1, 100_000)
        if not 0 < self.alpha <= 1:
            raise ValueError(f"alpha must be above 0 and at most 1, not {self.alpha}")

    @property
    def first_references(self) -> int | None:
        return None if self.reweighs else self.start  # weights need all of them

    def __call__(self, table: UtilityTable, top: int, random: Generator) -> Ranking:
        small = not table.on_demand and len(table.rows) * len(table.columns) <= SMALL_POOL
        return table.exact() if small or self.alpha == 1 else self.run(table, table.rows, top, random)

    def reach(self, table: UtilityTable, rows: Indexes, used: int, top: int) -> int:
        if used and len(rows) <= top:  # exact scores for the winners are cheap, unless they take sampling
            return used if table.on_demand else table.size
        return max(2 * used, self.start)

    def keep(self, gains: Scores, weights: Scores, top: int, random: Generator) -> Indexes:
        size = len(weights)
        draws = random.integers(size, size=(self.resamples, size)) + size * np.arange(self.resamples)[:, None]
        counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape) * weights
        leads = np.einsum("ij,kj->ik", gains - gains[top - 1], counts)
        return np.flatnonzero(((leads >= 0).mean(axis=1) > 1 - self.alpha) | (np.arange(len(gains)) < top))


@dataclass
class Halving(Race):
    """Sequential halving (Jinnai & Ariu 2024), within `budget` metric calls. By default, just under 12% of all."""

    budget: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("budget", 1 if self.budget is None else self.budget, 1)

    def __call__(self, table: UtilityTable, top: int, random: Generator) -> Ranking:
        pairs = self._pairs_left(table)
        if pairs >= len(table.rows) * len(table.columns):
            return table.exact()
        if pairs < min(top, len(table.rows)):
            raise ValueError(f"a budget of {self.budget} calls cannot rank {top} texts")
        # A budget below one call for each candidate goes to the most frequent ones.
        rows = table.rows[np.argsort(-table.counts[table.rows], kind="stable")[:pairs]]
        return self.run(table, rows, top, random)

    def reach(self, table: UtilityTable, rows: Indexes, used: int, top: int) -> int:
        first_seen = np.sort(np.unique(table.references[0], return_index=True)[1])
        scored, left = int(np.searchsorted(first_seen, used)), self._pairs_left(table)
        # The rounds share the budget evenly, up to the one that can afford every reference. The first
        # takes two shares, as it has no earlier references to build on.
        own = shares = 1 if used else 2
        survivors = len(rows)
        while survivors > top and survivors * (len(first_seen) - scored) * shares > left:
            survivors, shares = survivors // 2, shares + 1
        fresh = max(left * own // shares // len(rows), min(left // len(rows), 1))
        return int(first_seen[scored + fresh]) if scored + fresh < len(first_seen) else table.size

    def keep(self, gains: Scores, weights: Scores, top: int, random: Generator) -> slice:
        return slice(max(math.ceil(len(gains) / 2), top))

    def _pairs_left(self, table: UtilityTable) -> int:
        cost = table.metric.calls_per_pair
        default = max(int(0.119 * len(table.rows) * len(table.columns)), SMALL_POOL, len(table.rows)) * cost
        return ((self.budget or default) - table.calls) // cost


def _without_self(table: UtilityTable, rows: Indexes, references: Indexes, utilities: Scores) -> Scores:
    """Give each row its own text at that text's true weight, instead of by the luck of the draw."""
    own = rows[:, None] == references
    if table.on_demand or not own.any() or own.all(axis=1).any():
        return utilities
    others = np.where(own, 0, utilities).sum(axis=1) / (~own).sum(axis=1)
    share = np.bincount(*table.references, minlength=len(table.pool.texts))[rows, None]
    return share * utilities[own].mean() + (1 - share) * np.where(own, others[:, None], utilities)
