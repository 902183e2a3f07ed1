"""`mbr report`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mbr.cli import options


@options.command(pools=options.pools, choice=options.choice, configure=options.settings)
def report(
    pools: Any,
    choice: dict,
    configure: Any,
    gold: Annotated[Path | None, Option(help="Human references, one a line. Default: the field `reference`.")] = None,
    output: options.Output = None,
) -> None:
    """Write a page that shows each pool and its winner.

    \b
    Example:
      mbr report pools.jsonl -o report.html
    """
    from mbr.corpus.output import write_whole
    from mbr.report import render

    pools = replace(pools, gold=gold)
    write_whole(output, pools.paths, lambda: render(pools, pools.weighed(configure(**choice))))
