"""The commands that read pools: `mbr select`, `mbr report` and `mbr fit`."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mbr.cli import options


class Weights(str, Enum):
    counted = "count"
    model = "model"
    normalized = "normalized"


@options.command(
    pools=options.pools, choice=options.choice, configure=options.settings, layout=options.layout, job=options.job
)
def select(pools: Any, choice: dict, configure: Any, layout: dict, job: dict) -> None:
    """Choose from candidates made elsewhere.

    \b
    Examples:
      mbr select pools.jsonl --metric bleu
      mbr select candidates.txt -n 32 -s news.en --metric comet -o news.de
      mbr select system1.de system2.de system3.de
    """
    from mbr.corpus.job import run_job
    from mbr.corpus.tasks import Select

    run_job(Select(_weighed(configure(**choice), pools), **layout), pools, **job)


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
    from mbr.report import MAX_SEGMENTS, render

    def page() -> str:
        records = list(islice(replace(pools, gold=gold), MAX_SEGMENTS + 1))
        if len(records) > MAX_SEGMENTS:
            raise ValueError(f"a report takes at most {MAX_SEGMENTS} segments: give it a part of the file")
        return render(records, _weighed(configure(**choice), pools))

    _write(output, replace(pools, gold=gold).paths, page)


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

    from mbr.selection import fit as fitting

    def settings() -> str:
        records = list(replace(pools, gold=gold))
        count = systems or (len(pools.files) if len(pools.files) > 1 and not pools.references else None)
        kind: Any = weights.value if weights else "model" if pools.logprobs else "count"
        truths = [record["reference"] for record in records]
        return yaml.safe_dump(
            fitting.fit(records, truths, component or fitting.COMPONENTS, target, count, kind), width=10**6
        )

    _write(output, replace(pools, gold=gold).paths, settings)


def _weighed(config: Any, pools: Any) -> Any:
    """A file of log-probabilities asks for model-based weights. The field in JSON Lines does not."""
    from mbr.selection import load_strategy

    if not (pools.logprobs or pools.lengths) or load_strategy(config.strategy).weights:
        return config
    option = f"weights={'normalized' if pools.lengths else 'model'}"
    return replace(config, strategy=f"{config.strategy}{',' if '=' in config.strategy else ':'}{option}")


def _write(path: Path | None, inputs: list[Path], make: Callable[[], str]) -> None:
    from mbr.corpus.output import check_output, open_output

    check_output(path, inputs)
    with open_output(path, "0" * 16) as sink:
        sink.write("whole", make().encode(errors="backslashreplace"))
