"""The options that commands share, and how they become an `MBRConfig`."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from mbr.config import MBRConfig


class Format(str, Enum):
    text = "text"
    jsonl = "jsonl"


Output = Annotated[Path | None, Option("--output", "-o", help="Output file. Default: standard output.")]
MetricOption = Annotated[str | None, Option(metavar="SPEC", help="Utility metric. Default: chrf.")]
StrategyOption = Annotated[str | None, Option(metavar="SPEC", help="Selection strategy. Default: exact.")]
Top = Annotated[int, Option(min=1, help="Length of the ranking in jsonl output.")]
Seed = Annotated[int | None, Option(help="Makes the run repeatable.")]
FormatOption = Annotated[Format, Option("--format", help="jsonl adds scores and the ranking.")]
ConfigFile = Annotated[Path | None, Option("--config", help="YAML file of MBRConfig fields. Flags win.")]
Encoding = Annotated[str, Option(help="Encoding of the input. Output is always UTF-8.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="No progress bar.")]


def make_config(path: Path | None, **flags: Any) -> "MBRConfig":
    from mbr.config import MBRConfig, read_settings

    settings = {} if path is None else read_settings(path)
    return MBRConfig(**settings | {key: value for key, value in flags.items() if value is not None})
