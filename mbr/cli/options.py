"""The options that commands share."""

import inspect
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from mbr.config import MBRConfig
    from mbr.corpus.pools import Pools
    from mbr.corpus.sources import Sources


class Format(str, Enum):
    text = "text"
    jsonl = "jsonl"


Output = Annotated[Path | None, Option("--output", "-o", help="Output file. Default: standard output.")]
Encoding = Annotated[str, Option(help="Encoding of the input. Output is always UTF-8.")]
SourceFile = Annotated[Path | None, Option("--source", "-s", help="One source text a line.")]
Column = Annotated[str | None, Option(help="Take sources from this column of a table, as in translation.en.")]
Subset = Annotated[str | None, Option(help="The data set's configuration.")]
Split = Annotated[str | None, Option(help="The data set's split.")]


def command(**groups: Callable[..., Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Stand each group's options in for the parameter of its name, which gets what the group returns."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        members = {name: inspect.signature(group).parameters for name, group in groups.items()}

        def run(**values: Any) -> None:
            built = {name: group(**{key: values.pop(key) for key in members[name]}) for name, group in groups.items()}
            function(**built, **values)

        own = inspect.signature(function).parameters
        flat = [p for name in own for p in (members[name].values() if name in groups else [own[name]])]
        run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
        run.__name__, run.__doc__, run.__annotations__ = (
            function.__name__,
            function.__doc__,
            {p.name: p.annotation for p in flat},
        )
        return run

    return decorate


def sources(
    source: Annotated[Path, Argument(metavar="INPUT", help="One text a line.", show_default="standard input")] = Path(
        "-"
    ),
    encoding: Encoding = "utf-8",
    column: Column = None,
    subset: Subset = None,
    split: Split = None,
) -> "Sources":
    from mbr.corpus.sources import Sources

    return Sources(source, encoding, column, subset, split)


def pools(
    files: Annotated[
        list[Path] | None,
        Argument(
            help="A JSON Lines file, a text file with -n, or one file for each system.", show_default="standard input"
        ),
    ] = None,
    size: Annotated[
        int | None, Option("--num-candidates", "-n", min=1, help="Consecutive lines for each source.")
    ] = None,
    source: SourceFile = None,
    references: Annotated[
        Path | None, Option("--references", "-r", help="Pseudo-references. Default: the candidates.")
    ] = None,
    num_references: Annotated[int | None, Option(min=1, help="Lines of -r for each source. Default: -n, or 1.")] = None,
    logprobs: Annotated[Path | None, Option(help="One log-probability for each reference, as its weight.")] = None,
    lengths: Annotated[Path | None, Option(help="One token count for each reference, for weights=normalized.")] = None,
    encoding: Encoding = "utf-8",
    column: Column = None,
    subset: Subset = None,
    split: Split = None,
) -> "Pools":
    from mbr.corpus.pools import Pools

    if source is None and (column or subset or split):
        raise ValueError("--column, --subset and --split go with --source")
    given = sources(source, encoding, column, subset, split) if source else None
    return Pools(tuple(files or [Path("-")]), size, given, references, num_references, logprobs, lengths, encoding)


def choice(
    metric: Annotated[str | None, Option(metavar="SPEC", help="Utility metric. Default: chrf.")] = None,
    strategy: Annotated[str | None, Option(metavar="SPEC", help="Selection strategy. Default: exact.")] = None,
) -> dict[str, Any]:
    return locals()


def settings(
    seed: Annotated[int | None, Option(help="Makes the run repeatable.")] = None,
    config: Annotated[Path | None, Option(help="YAML file of MBRConfig fields. Flags win.")] = None,
) -> Callable[..., "MBRConfig"]:
    from mbr.config import MBRConfig, read_settings

    def configure(**flags: Any) -> MBRConfig:
        given: dict[str, Any] = {key: value for key, value in (flags | {"seed": seed}).items() if value is not None}
        return MBRConfig(**({} if config is None else read_settings(config)) | given)

    return configure


def layout(
    top: Annotated[int, Option(min=1, help="Length of the ranking in jsonl output.")] = 1,
    output_format: Annotated[Format, Option("--format", help="jsonl has the pool and the ranking too.")] = Format.text,
) -> dict[str, Any]:
    if top > 1 and output_format is Format.text:
        raise ValueError("--top needs --format jsonl, since text output has one line for each input")
    return {"top": top, "output": output_format.value}


def job(
    output: Output = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="No progress bar.")] = False,
    workers: Annotated[int | None, Option(min=1, help="Run on Ray, with this many workers.")] = None,
    ray_address: Annotated[str | None, Option(help="Run on this Ray cluster, such as `auto`.")] = None,
) -> dict[str, Any]:
    return locals()
