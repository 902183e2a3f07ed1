"""Texts in, numbers out."""

from collections.abc import Callable
from pkgutil import resolve_name

from mbr.metrics.base import Metric
from mbr.metrics.function import Function
from mbr.spec import build, check_choice, parse

MetricSpec = str | Metric | Callable[..., float]

# Name -> where the class lives, and the options that the name implies. Modules load on use.
METRICS: dict[str, tuple[str, dict[str, str]]] = {
    "chrf": ("chrf:ChrF", {}),
    "chrf++": ("chrf:ChrF", {"word_order": "2"}),
}


def load_metric(spec: MetricSpec) -> Metric:
    """A metric from a spec such as `chrf:beta=1`, an instance, or `f(hypothesis, reference)`."""
    if isinstance(spec, Metric):
        return spec
    if callable(spec):
        return Function(spec)
    name, options = parse(spec)
    check_choice("metric", name, METRICS)
    home, implied = METRICS[name]
    return build(name, resolve_name(f"mbr.metrics.{home}"), implied | options)


def check_metric(spec: MetricSpec) -> None:
    """Refuse an unknown name without loading the metric."""
    if isinstance(spec, str):
        check_choice("metric", parse(spec)[0], METRICS)
