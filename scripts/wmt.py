"""Translation quality on a WMT test set: greedy, beam 4, and MBR by pool size and utility.

It samples once, with `mbr sample`, which continues an interrupted run. A smaller pool is the first samples.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from sacrebleu.utils import get_reference_files, get_source_file
from timing import lines, records, row

import mbr
from mbr.report.segments import numbers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("test_set", help="a name that sacrebleu knows, or a folder with PAIR/source.txt and PAIR/ref.A.txt")
parser.add_argument("pair", help="such as en-de")
parser.add_argument("work", type=Path, help="a folder for the pools. Use a new one for other settings")
parser.add_argument("--model", default="google-t5/t5-small")
parser.add_argument("--every", type=int, default=3, help="take one line in this many")
parser.add_argument("--samples", type=int, nargs="+", default=[4, 8, 16, 32])
parser.add_argument("--utilities", nargs="+", default=["chrf", "bleu"])
args = parser.parse_args()

if (folder := Path(args.test_set, args.pair)).is_dir():
    paths = folder / "source.txt", folder / "ref.A.txt"
else:
    paths = get_source_file(args.test_set, args.pair), get_reference_files(args.test_set, args.pair)[0]
sources, references = (lines(path)[1 % args.every :: args.every] for path in paths)

args.work.mkdir(parents=True, exist_ok=True)
if not (stored := args.work / f"{args.pair}.jsonl").exists():
    origin, target = args.pair.split("-")
    command = [
        "sample",
        "-m",
        args.model,
        "--from",
        origin,
        "--to",
        target,
        "-n",
        str(max(args.samples)),
        "--seed",
        "0",
    ]
    subprocess.run([sys.executable, "-m", "mbr", *command, "-o", stored], input="\n".join(sources).encode(), check=True)
pools = [record["candidates"] for record in records(stored)]

outputs = {"beam 4": [pool[0] for pool in pools], "greedy": [pool[:2][-1] for pool in pools]}
for utility in args.utilities:
    for size in args.samples:
        for name, first in (("", 0), (", samples only", 2)):
            parts = ({"candidates": pool[first : size + 2] or pool, "source": s} for pool, s in zip(pools, sources))
            outputs[f"{utility}, N={size}{name}"] = [best.text for best in mbr.select_many(parts, utility)]

row(f"{len(sources)} lines", "chrF", "p", "BLEU", "p", "length ratio", "source numbers kept")
for (name, texts), (chrf, bleu) in zip(
    outputs.items(), mbr.score(list(outputs.values()), [references], ["chrf", "bleu"])
):
    kept = sum((numbers(text) & numbers(source)).total() for text, source in zip(texts, sources))
    share = kept / max(sum(numbers(source).total() for source in sources), 1)
    scores = (cell for s in (chrf, bleu) for cell in (f"{s.score:.2f} ± {s.interval:.2f}", s.p_value or "-"))
    row(name, *scores, len("".join(texts)) / len("".join(references)), share)
