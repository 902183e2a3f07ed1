"""Minimum Bayes Risk decoding for Hugging Face transformers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mbr.config import MBRConfig
    from mbr.corpus.score import CorpusScore, score
    from mbr.generation.generator import MBRGenerator
    from mbr.generation.mixin import MBR, MBRGenerationMixin
    from mbr.generation.output import MBROutput
    from mbr.generation.translator import Translation, Translator
    from mbr.metrics import BlockMetric, Metric, load_metric
    from mbr.selection import Ranked, Selection, select, select_many
    from mbr.selection.fit import fit

# Names load on first use, so that `import mbr` pays for neither torch nor Numba.
_HOMES = {
    "BlockMetric": "metrics",
    "CorpusScore": "corpus.score",
    "MBR": "generation.mixin",
    "MBRConfig": "config",
    "MBRGenerationMixin": "generation.mixin",
    "MBRGenerator": "generation.generator",
    "MBROutput": "generation.output",
    "Metric": "metrics",
    "Ranked": "selection",
    "Selection": "selection",
    "Translation": "generation.translator",
    "Translator": "generation.translator",
    "fit": "selection.fit",
    "load_metric": "metrics",
    "select": "selection",
    "score": "corpus.score",
    "select_many": "selection",
}

__all__ = [
    "MBR",
    "BlockMetric",
    "CorpusScore",
    "MBRConfig",
    "MBRGenerationMixin",
    "MBRGenerator",
    "MBROutput",
    "Metric",
    "Ranked",
    "Selection",
    "Translation",
    "Translator",
    "fit",
    "load_metric",
    "score",
    "select",
    "select_many",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mbr' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"mbr.{_HOMES[name]}"), name)
    return value
