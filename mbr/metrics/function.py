"""A plain function as a metric."""

from collections.abc import Callable, Sequence

from mbr.metrics.base import Metric


class Function(Metric):
    """Wraps `f(hypothesis, reference) -> float`."""

    def __init__(self, f: Callable[..., float]) -> None:
        self.function = f

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def score(
        self, hypotheses: Sequence[str], references: Sequence[str], sources: Sequence[str] | None = None
    ) -> list[float]:
        return list(map(self.function, hypotheses, references))
