"""`mbr fit`."""

from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mbr.cli import options


class Weights(str, Enum):
    counted = "count"
    model = "model"
    normalized = "normalized"


@options.command(pools=options.pools)
def fit(
    pools: Any,
    gold: Annotated[Path, Option(help="Human references, one a line.")],
    component: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help="A metric to weigh; repeatable. Default: chrf, chrf:beta=0, bleu."),
    ] = None,
    target: Annotated[str, Option(metavar="SPEC", help="The metric to do well on.")] = "chrf",
    systems: Annotated[int | None, Option(min=1, help="Systems in each pool. Default: one for each file.")] = None,
    weights: Annotated[Weights | None, Option(help="Also fit the temperature of these weights.")] = None,
    output: options.Output = None,
) -> None:
    """Fit metric and system weights on a development set, and write them for --config.

    \b
    Example:
      mbr fit dev1.de dev2.de dev3.de --gold dev.ref.de -o fitted.yaml
    """
    import yaml

    from mbr.corpus.output import write_whole
    from mbr.selection import fit as fitting

    pools = replace(pools, gold=gold)
    count = systems or (len(pools.files) if len(pools.files) > 1 and not pools.references else None)
    kind: Any = weights.value if weights else "model" if pools.logprobs else "count"

    def settings() -> str:
        records = list(pools)
        truths = [record["reference"] for record in records]
        fitted = fitting.fit(records, truths, component or fitting.COMPONENTS, target, count, kind)
        return yaml.safe_dump(fitted, width=10**6)

    write_whole(output, pools.paths, settings)
