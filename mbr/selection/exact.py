"""Exact MBR."""

from dataclasses import dataclass

import numpy as np

from mbr.metrics.base import Indexes, Scores
from mbr.selection.table import UtilityTable


@dataclass
class Exact:
    """Score every candidate against every reference (Kumar & Byrne 2004; Eikema & Aziz 2020)."""

    def __call__(self, table: UtilityTable, top: int, random: np.random.Generator) -> tuple[Indexes, Scores]:
        return table.rank(table.rows, table.expected(table.rows))
