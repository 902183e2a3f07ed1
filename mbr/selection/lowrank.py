"""Low-rank completion of the utility matrix (Trabelsi et al. 2024)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mbr.metrics.base import Indexes, Scores
from mbr.selection.strategy import SMALL_POOL, Strategy
from mbr.selection.table import Ranking, UtilityTable, mean, merge
from mbr.spec import check_count

_SWEEPS, _RIDGE = 6, 1.0
_NUMBERS_AT_ONCE = 1 << 18

Side = tuple[Indexes, int]  # each group's rows or columns, and how many there are in all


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
        groups = np.array_split(random.permutation(len(rows)), min(math.ceil(8 * self.reduction), len(rows)))
        i = np.array([np.r_[group, groups[0][len(group) :]] for group in groups])  # filled up with unseen rows
        j = np.empty((len(groups), each), np.int64)
        cells, seen = np.zeros((*i.shape, each)), np.zeros((*i.shape, each), dtype=bool)  # [group, row, column]
        looks = np.zeros(len(columns))
        for g, group in enumerate(groups):
            j[g] = np.argsort((looks + random.random(len(columns))) / weights)[:each]
            looks[j[g]] += 1
            cells[g, : len(group)], seen[g, : len(group)] = table.cells(rows[group], columns[j[g]]), True

        own = seen & (rows[i][:, :, None] == columns[j][:, None])  # a text against itself is no part of the pattern
        down, across = _factors(cells, seen & ~own, (i, len(rows)), (j, len(columns)), self.rank, random)
        # The completed matrix is the factors' product, put right in the cells that are known.
        errors = np.where(seen & ~own, cells - down[i] @ across[j].transpose(0, 2, 1), 0)
        scores = mean(down, mean(across.T, weights))
        scores += np.bincount(i.ravel(), np.einsum("gij,gj->gi", errors, weights[j]).ravel())
        if own.any():
            selves = np.full(len(rows), cells[own].mean())
            selves[i[own.any(axis=2)]] = cells[own]
            _, a, b = np.intersect1d(rows, columns, return_indices=True)
            scores[a] += weights[b] * (selves[a] - (down[a] * across[b]).sum(axis=1))
        return table.rank(rows, scores)


def _factors(
    cells: Scores, seen: NDArray, rows: Side, columns: Side, rank: int, random: Generator
) -> tuple[Scores, Scores]:
    """Alternating ridge regression on the centred and scaled cells, with an offset for each row and column."""
    centre, scale = cells[seen].mean(), cells[seen].std() or 1.0
    mask, cells = seen.astype(np.float32), ((cells - centre) / scale).astype(np.float32)
    penalty = np.diag([_RIDGE] * rank + [0.01])

    def solve(cells: NDArray, mask: NDArray, side: Side, others: NDArray) -> NDArray:
        features = np.concatenate([others[:, :, :-1], np.ones_like(others[:, :, :1])], axis=2)
        targets = (mask * (cells - others[:, None, :, -1])) @ features
        sums = np.zeros((side[1], (rank + 2) * (rank + 1)), np.float32)
        step = max(_NUMBERS_AT_ONCE // (max(cells.shape[1:]) * sums.shape[1]), 1)
        for some in (slice(start, start + step) for start in range(0, len(cells), step)):
            outer = np.einsum("gja,gjb->gjab", features[some], features[some])
            grams = mask[some] @ outer.reshape(*outer.shape[:2], -1)
            for ids, part in zip(side[0][some], np.concatenate([grams, targets[some]], axis=2)):
                sums[ids] += part
        equations = sums.reshape(len(sums), rank + 2, rank + 1)
        return np.linalg.solve(equations[:, :-1] + penalty, equations[:, -1, :, None])[:, :, 0].astype(np.float32)

    across = 0.1 * random.standard_normal((columns[1], rank + 1), dtype=np.float32)
    for _ in range(_SWEEPS):
        down = solve(cells, mask, rows, across[columns[0]])
        across = solve(cells.transpose(0, 2, 1), mask.transpose(0, 2, 1), columns, down[rows[0]])
    return (
        np.c_[scale * down[:, :-1], centre + scale * down[:, -1], np.full(len(down), scale)],
        np.c_[across[:, :-1], np.ones(len(across)), across[:, -1]],
    )
