"""Low-rank completion of the utility matrix (Trabelsi et al. 2024)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mbr.metrics.base import Scores
from mbr.selection.strategy import SMALL_POOL, Strategy
from mbr.selection.table import Ranking, UtilityTable, mean, merge
from mbr.spec import check_count

_SWEEPS, _RIDGE = 6, 1.0


@dataclass
class LowRank(Strategy):
    """Scores one cell in `reduction`, and fills in the rest from factors of the given `rank`."""

    reduction: float = 8
    rank: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("rank", self.rank, 1, 256)
        if not self.reduction >= 1:
            raise ValueError(f"reduction must be at least 1, not {self.reduction}")

    def __call__(self, table: UtilityTable, top: int, random: Generator) -> Ranking:
        rows, (columns, weights) = table.rows, merge(*table.references)
        each = max(int(len(columns) / self.reduction), 2)
        if each >= len(columns) or len(rows) * len(columns) <= SMALL_POOL:
            return table.exact()
        # Small groups of rows share their columns, so that the metric still scores blocks.
        matrix, seen = np.zeros((len(rows), len(columns))), np.zeros((len(rows), len(columns)), dtype=bool)
        looks = np.zeros(len(columns))
        for group in np.array_split(random.permutation(len(rows)), min(math.ceil(8 * self.reduction), len(rows))):
            chosen = np.argsort((looks + random.random(len(columns))) / weights)[:each]
            looks[chosen] += 1
            cells = np.ix_(group, chosen)
            matrix[cells], seen[cells] = table.cells(rows[group], columns[chosen]), True
        own = rows[:, None] == columns  # a text against itself is no part of the pattern
        filled = _complete(matrix, seen & ~own, self.rank, random)
        if (seen & own).any():
            filled[own] = matrix[seen & own].mean()
        return table.rank(rows, mean(np.where(seen, matrix, filled), weights))


def _complete(matrix: Scores, seen: NDArray, rank: int, random: Generator) -> Scores:
    """Alternating ridge regression on the centred and scaled cells, with an offset for each row and column."""
    centre, scale = matrix[seen].mean(), matrix[seen].std() or 1.0
    mask = seen.astype(np.float32)
    cells = ((matrix - centre) / scale).astype(np.float32) * mask
    penalty = np.diag([_RIDGE] * rank + [0.01]).astype(np.float32)

    def solve(cells: NDArray, mask: NDArray, other: NDArray) -> NDArray:
        features = np.c_[other[:, :-1], np.ones(len(other), dtype=np.float32)]
        outer = (features[:, :, None] * features[:, None, :]).reshape(len(other), -1)
        grams = (mask @ outer).reshape(-1, rank + 1, rank + 1) + penalty
        return np.linalg.solve(grams, ((cells - mask * other[:, -1]) @ features)[:, :, None])[:, :, 0]

    across = 0.1 * random.standard_normal((matrix.shape[1], rank + 1), dtype=np.float32)
    for _ in range(_SWEEPS):
        down = solve(cells, mask, across)
        across = solve(cells.T, mask.T, down)
    return centre + scale * (down[:, :-1] @ across[:, :-1].T + down[:, -1:] + across[:, -1]).astype(float)
