"""Minimum Bayes Risk decoding for Hugging Face transformers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mbr.config import MBRConfig
    from mbr.generation.generator import MBRGenerator
    from mbr.generation.mixin import MBR, MBRGenerationMixin
    from mbr.generation.output import MBROutput
    from mbr.generation.translator import Translation, Translator
    from mbr.metrics import Metric, load_metric
    from mbr.selection import Ranked, Selection, select

# Names load on first use, so that `import mbr` pays for neither torch nor Numba.
_HOMES = {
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
    "load_metric": "metrics",
    "select": "selection",
}

__all__ = [
    "MBR",
    "MBRConfig",
    "MBRGenerationMixin",
    "MBRGenerator",
    "MBROutput",
    "Metric",
    "Ranked",
    "Selection",
    "Translation",
    "Translator",
    "load_metric",
    "select",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mbr' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"mbr.{_HOMES[name]}"), name)
    return value
