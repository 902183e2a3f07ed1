"""What a strategy is, and the two plainest ones."""

from dataclasses import dataclass

from numpy.random import Generator

from mbr.metrics.base import Metric
from mbr.selection.table import Ranking, UtilityTable, mean, merge
from mbr.selection.weights import Weighting
from mbr.spec import check_count

# With no more cells than this, the strategies that pick their own budget score them all.
SMALL_POOL = 1200


@dataclass
class Strategy(Weighting):
    """Exact MBR (Kumar & Byrne 2004; Eikema & Aziz 2020), and the base of all other strategies."""

    @property
    def first_references(self) -> int | None:
        """How many references it is sure to read, if the others are best sampled on demand."""
        return None

    def check(self, metric: Metric, source: str | None) -> None:
        """Refuse a pairing that has no meaning, before any work."""
        metric.check_source(source)

    def __call__(self, table: UtilityTable, top: int, random: Generator) -> Ranking:
        """At least the `top` best rows, if there are so many."""
        return table.exact()


@dataclass
class NByS(Strategy):
    """All candidates against the same random `references` (Eikema & Aziz 2022)."""

    references: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("references", self.references, 1)

    def __call__(self, table: UtilityTable, top: int, random: Generator) -> Ranking:
        if self.references >= len(table.columns):
            return table.exact()
        table.shuffle(random)
        columns, weights = merge(*table.take(self.references))
        return table.rank(table.rows, mean(table.cells(table.rows, columns), weights))
