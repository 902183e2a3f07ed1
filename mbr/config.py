"""The settings of an MBR run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import Any

from mbr.metrics import MetricSpec, check_metric
from mbr.selection import Strategy, load_strategy
from mbr.spec import check_choice, check_count, convert

MAX_SAMPLES = 1_000_000
SAMPLING_FIELDS = ("temperature", "epsilon_cutoff", "top_k", "top_p", "min_p")


@dataclass(frozen=True)
class MBRConfig:
    """How to build the pool and choose from it. A sampling setting of None is left to `generate`."""

    num_samples: int = 32
    search_beams: int = 4
    num_references: int | None = None
    reference_sampling: Mapping[str, Any] | None = None
    metric: MetricSpec = "chrf"
    strategy: str | Strategy = "exact"
    seed: int | None = None
    temperature: float | None = None
    epsilon_cutoff: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    max_rows: int | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> "MBRConfig":
        for key in kwargs:
            check_choice("MBRConfig field", key, (field.name for field in fields(cls)))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        check_count("search_beams", self.search_beams, 0, 1000)
        check_count("num_samples", self.num_samples, 0 if self.search_beams else 1, MAX_SAMPLES)
        if self.num_references is not None:
            check_count("num_references", self.num_references, 1, MAX_SAMPLES)
            if self.reference_sampling is None and self.num_references > self.num_samples:
                raise ValueError("num_references exceeds num_samples: set reference_sampling to draw them apart")
        if self.seed is not None:
            check_count("seed", self.seed, 0)
        if self.max_rows is not None:
            check_count("max_rows", self.max_rows, max(self.search_beams, 1))
        for key, value in [*self.sampling.items(), *(self.reference_sampling or {}).items()]:
            check_choice("sampling setting", key, SAMPLING_FIELDS)
            check_sampling(key, value)
        check_metric(self.metric)
        load_strategy(self.strategy)

    @property
    def sampling(self) -> dict[str, Any]:
        """The sampling settings that are set."""
        return {key: value for key in SAMPLING_FIELDS if (value := getattr(self, key)) is not None}


def read_settings(path: Path) -> dict[str, Any]:
    """The `MBRConfig` fields in a YAML file."""
    import yaml

    try:
        # As text, so that `1e-3` and `010` mean what they mean on the command line.
        settings = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
        return _typed(settings, {field.name: field.type for field in fields(MBRConfig)})
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from error


def _typed(settings: Any, kinds: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(settings, dict):
        raise ValueError("expected `field: value` lines")
    typed: dict[str, Any] = {}
    for key, value in settings.items():
        check_choice("field", key, kinds)
        if value in ("", "~", "null"):
            continue
        if key == "reference_sampling":
            typed[key] = _typed(value, {name: kinds[name] for name in SAMPLING_FIELDS})
        elif isinstance(value, str):
            typed[key] = convert(key, value, kinds[key])
        else:
            raise ValueError(f"{key} takes one value; options go in a spec, as in `metric: chrf:beta=1`")
    return typed


def check_sampling(key: str, value: Any) -> None:
    if key == "top_k":
        return check_count(key, value, 0)
    number = float(value) if isinstance(value, Real) else math.nan
    if key == "temperature":
        valid, bounds = 0 < number < math.inf, "above 0"
    elif key.endswith("_cutoff"):
        valid, bounds = 0 <= number < 1, "at least 0 and below 1"
    else:
        valid, bounds = 0 <= number <= 1, "from 0 to 1"
    if not valid:
        raise ValueError(f"{key} must be a number {bounds}, not {value!r}")
