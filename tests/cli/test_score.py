import json

import jiwer
import pytest
import sacrebleu
from command import error_of, mbr
from sacrebleu.significance import PairedTest

import mbr as library

GOLD = [f"the cat number {i} sat on the {'red ' * (i % 4)}mat" for i in range(40)]
GOOD = [text.replace("sat", "sits") for text in GOLD]
POOR = [text.replace("the", "a") if i % 3 else text for i, text in enumerate(GOOD)]


def test_scores_and_significance_are_sacrebleus(folder):
    folder(
        {
            name: "\n".join(texts)
            for name, texts in {"gold": GOLD, "good": GOOD, "poor": POOR, "short": GOLD[1:]}.items()
        }
    )
    metrics = {"bleu": sacrebleu.BLEU(), "chrf++": sacrebleu.CHRF(word_order=2), "ter": sacrebleu.TER()}
    flags = [flag for name in metrics for flag in ("--metric", name)]
    rows = list(
        map(json.loads, mbr("score", "poor", "good", "-r", "gold", "--format", "jsonl", *flags).stdout.splitlines())
    )
    signatures, results = PairedTest([("poor", POOR), ("good", GOOD)], metrics, [GOLD], test_type="bs")()
    assert len(rows) == 6
    for row in rows:
        expected = results[row["metric"]][row["output"] == "good"]
        assert (row["score"], row["p_value"], row["signature"]) == (
            expected.score,
            expected.p_value,
            str(signatures[row["metric"]]),
        )
    assert b"(p = 0.001)" in mbr("score", "poor", "good", "-r", "gold").stdout
    assert "short has 39 lines; gold has 40 lines" in error_of(mbr("score", "short", "-r", "gold"))


def test_other_metrics():
    _, (wer, rouge) = library.score([GOOD, POOR], [GOLD], ["wer", "rouge1"])
    assert wer.score == pytest.approx(jiwer.wer(GOLD, POOR))
    assert rouge.score == pytest.approx(library.load_metric("rouge1").pairwise(POOR, GOLD).diagonal().mean())
    assert wer.p_value < 0.01


@pytest.mark.parametrize(
    ("text", "tokenizer"), [("我很喜欢小猫。", "zh"), ("猫がとても好きです", "char"), ("a b c d", "13a")]
)
def test_bleu_takes_its_tokenizer_from_the_references(text, tokenizer):
    ((result,),) = library.score([[text]], [[text]], ["bleu"])
    assert f"tok:{tokenizer}" in result.signature
    assert result.score == pytest.approx(100)
