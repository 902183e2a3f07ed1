"""The string metrics through `mbr.select`, beside a loop over their oracles, and across pool shapes."""

import itertools
import random
from functools import partial

import jiwer
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer
from timing import Mbrs, arguments, lines, once, pools, row, seconds, systems

import mbr

BLEU, CHRF, TER = sacrebleu.BLEU(effective_order=True), sacrebleu.CHRF(word_order=2), sacrebleu.TER()
# The proxies have no library of their own, and are held against BLEU's loop.
ORACLES = {
    **dict.fromkeys(("bleu", "unigram", "bigram", "skipbigram"), lambda h, r: BLEU.sentence_score(h, [r])),
    "chrf++": lambda h, r: CHRF.sentence_score(h, [r]),
    **{name: RougeScorer([name]).score for name in ("rouge1", "rouge2", "rougeL")},
    "wer": jiwer.wer,
    "cer": jiwer.cer,
    "ter": lambda h, r: TER.sentence_score(h, [r]),
}
_fresh = itertools.count()


def ours(pool, metric):
    def run():
        mark = next(_fresh)  # so that no tokenizer has the texts cached
        mbr.select([f"{text} {mark}" for text in pool], metric=metric)

    mbr.select(pool[:2], metric=metric)
    return seconds(run, 0.2)


def oracles():
    """The loops are timed on 600 random pairs, and scaled to all pairs."""
    row("metric", "candidates", "loop s", "mbr ms", "speed-up")
    for metric, oracle in ORACLES.items():
        pool = pools(args.data)[0][: 64 if metric == "ter" else 256]
        pairs = random.Random(0).sample(list(itertools.product(pool, pool)), 600)
        loop = seconds(lambda pairs=pairs, oracle=oracle: list(itertools.starmap(oracle, pairs)), 0.3)
        loop, time = loop * len(pool) ** 2 / len(pairs), ours(pool, metric)
        row(metric, len(pool), loop, 1e3 * time, loop / time)
    pool, peer = pools(args.data)[0][:256], Mbrs(args.mbrs)
    best = min(peer("bleu", [{"candidates": pool}], {"num_workers": n})["seconds"] for n in (2, 8))
    for metric in ("bleu", "unigram", "bigram", "skipbigram"):
        time = ours(pool, metric)
        row(f"{metric} against mbrs's BLEU", 256, best, 1e3 * time, best / time)


def paragraphs(pair, size, sentences):
    """Each sentence of a paragraph comes from a random system."""
    draw, outputs = random.Random(0), [lines(path)[100 : 100 + sentences] for path in systems(args.data, pair)]
    return [" ".join(map(draw.choice, zip(*outputs))) for _ in range(size)]


def shapes():
    """Milliseconds for one pool."""
    sentences, long = pools(args.data)[0], partial(paragraphs, "en-de", sentences=33)
    inputs = {"8 sentences": sentences[:8], "1024 sentences": sentences, "8 paragraphs": long(8)}
    inputs |= {"1024 paragraphs": long(1024), "256 Chinese": paragraphs("en-zh", 256, 3)}
    row(f"paragraphs of {len(long(1)[0].split())} words", *inputs)
    for metric in ("chrf", *ORACLES, "exact"):
        slow = {"ter": 8 * 4000, "cer": 1024 * 1000}.get(metric, 1 << 40)  # characters past which it takes minutes
        row(metric, *(1e3 * ours(p, metric) if sum(map(len, p)) < slow else "-" for p in inputs.values()))
    votes = (once(partial(mbr.select, list(map(str, range(size))), metric="exact"))[1] for size in (10**5, 10**6))
    row("exact, 100,000 and 1,000,000 distinct: s", *votes)


if __name__ == "__main__":
    args = arguments(__doc__, (oracles, shapes), mbrs=True).parse_args()
    for name in args.parts:
        globals()[name]()
