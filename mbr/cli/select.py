"""`mbr select`."""

from typing import Any

from mbr.cli import options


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

    run_job(Select(pools.weighed(configure(**choice)), **layout), pools, **job)
