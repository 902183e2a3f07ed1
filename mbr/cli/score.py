"""`mbr score`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mbr.cli import options


def score(
    outputs: Annotated[list[Path], Argument(help="One text a line. The first is the baseline; - is standard input.")],
    references: Annotated[list[Path], Option("--reference", "-r", help="Human references; repeatable.")],
    metrics: Annotated[
        list[str] | None, Option("--metric", metavar="SPEC", help="Repeatable. Default: bleu and chrf.")
    ] = None,
    source: options.SourceFile = None,
    output_format: Annotated[options.Format, Option("--format")] = options.Format.text,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Score outputs against references, and test their differences by paired bootstrap.

    \b
    Example:
      mbr score beam.de mbr.de -r news.ref.de
    """
    from mbr.corpus import score as scoring
    from mbr.corpus.aligned import read_together
    from mbr.corpus.files import json_line

    texts = read_together([*outputs, *references, *filter(None, [source])], encoding)
    sources = texts.pop() if source else None
    table = scoring.score(texts[: len(outputs)], texts[len(outputs) :], metrics or ("bleu", "chrf"), sources)
    if output_format is options.Format.jsonl:
        lines = [json_line({"output": str(path), **asdict(cell)}) for path, row in zip(outputs, table) for cell in row]
    else:
        rows = [["", *(cell.metric for cell in table[0])]]
        rows += [[str(path), *map(_shown, row)] for path, row in zip(outputs, table)]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += ["", *(f"{cell.metric}: {cell.signature}" for cell in table[0])]
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))


def _shown(cell: Any) -> str:
    return f"{cell.score:#.4g} ± {cell.interval:.2g}" + (f" (p = {cell.p_value:.3f})" if cell.p_value else "")
