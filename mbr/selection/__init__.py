"""Pool in, ranking out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mbr.metrics import MetricSpec, load_metric
from mbr.metrics.base import Indexes, Scores
from mbr.selection.exact import Exact
from mbr.selection.table import UtilityTable
from mbr.spec import build, check_choice, check_count, parse

Strategy = Callable[[UtilityTable, int, np.random.Generator], tuple[Indexes, Scores]]

STRATEGIES: dict[str, Callable[..., Strategy]] = {"exact": Exact}


@dataclass(frozen=True)
class Ranked:
    """A text, its first index among the candidates, and its expected utility."""

    text: str
    index: int
    score: float


@dataclass(frozen=True)
class Selection(Ranked):
    """The winner, the best distinct texts, and the number of pairs that the metric scored."""

    ranking: list[Ranked]
    metric_calls: int


def load_strategy(spec: str | Strategy) -> Strategy:
    if callable(spec):
        return spec
    name, options = parse(spec)
    check_choice("strategy", name, STRATEGIES)
    return build(name, STRATEGIES[name], options)


def select(
    candidates: Sequence[str],
    references: Sequence[str] | None = None,
    source: str | None = None,
    logprobs: Sequence[float] | None = None,
    metric: MetricSpec = "chrf",
    strategy: str | Strategy = "exact",
    top: int = 1,
    seed: int | None = 0,
) -> Selection:
    """The candidate with the best expected utility against `references`, by default the candidates.

    References weigh by their counts or, given one log-probability for each, by their probabilities.
    """
    check_count("top", top, 1)
    strategy = load_strategy(strategy)
    table = UtilityTable(load_metric(metric), candidates, references, source, logprobs)
    rows, scores = strategy(table, top, np.random.default_rng(seed))
    ranking = [
        Ranked(table.pool.texts[row], int(table.first_index[row]), float(score))
        for row, score in zip(rows[:top], scores)
    ]
    return Selection(**vars(ranking[0]), ranking=ranking, metric_calls=table.calls)
