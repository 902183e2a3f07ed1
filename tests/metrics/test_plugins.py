from pathlib import Path

import datasets
import evaluate
import numpy as np
import pytest

from mbr import Metric, load_metric, select
from mbr.metrics import may_use_gpu

FOLDER = Path(__file__).parents[2] / "metrics"
POOL = ["x", "a b c", "a b", "a b c d"]

CLASS = """
from dataclasses import dataclass
from mbr import Metric

@dataclass
class Gap(Metric):
    scale: float = 1
    lower_is_better = True

    def score(self, hypotheses, references, sources=None):
        return [self.scale * abs(len(h) - len(r)) for h, r in zip(hypotheses, references)]
"""
FUNCTION = """
from os.path import join
def _helper(): ...
def gap(hypothesis, reference, scale=1):
    return scale * abs(len(hypothesis) - len(reference))
"""


@pytest.mark.parametrize(("code", "options"), [(CLASS, ""), (FUNCTION, ",lower_is_better=true")])
def test_a_file_with_options(tmp_path, code, options):
    path = tmp_path / "my metric.py"
    path.write_text(code)
    best = select(POOL, metric=f"{path}:scale=0.5{options}")
    assert (best.index, best.score) == (1, 1)
    assert "scale:0.5" in load_metric(f"{path}:scale=0.5").signature
    with pytest.raises(ValueError, match=r"'scal'.*scale"):
        load_metric(f"{path}:scal=2")
    path.write_text(code.replace("abs(", "2 * abs("))
    assert select(POOL, metric=f"{path}:scale=0.5{options}").score == 2


def test_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "other_package.py").write_text(CLASS)
    (info := tmp_path / "other-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: other\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[mbr.metrics]\ngap = other_package:Gap\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert select(POOL, metric="gap:scale=2").score == 4
    assert list(map(may_use_gpu, ["gap", "chrf cascade:metric=comet", "chrf prune"])) == [True, True, False]
    with pytest.raises(ValueError, match=r"Valid: .*gap"):
        load_metric("gab")


def test_a_function_can_read_the_source():
    def metric(hypothesis, reference, source):
        return float(hypothesis == source)

    assert select(POOL, source="a b", metric=metric).index == 2
    with pytest.raises(ValueError, match="needs the source"):
        select(POOL, metric=metric)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda n: {}["key"], "failed: KeyError"),
        (lambda n: [np.nan] * n, "returned NaN"),
        (lambda n: [None] * n, "returned NaN"),
        (lambda n: [1] * (n - 1), r"shape \(15,\) for 16 pairs"),
        (lambda n: 1, r"shape \(\) for 16 pairs"),
        (lambda n: ["good"] * n, "could not convert"),
    ],
)
def test_a_faulty_plug_in_is_named(result, message):
    class Faulty(Metric):
        def score(self, hypotheses, references, sources=None):
            return result(len(hypotheses))

    with pytest.raises(ValueError, match=f"metric faulty .*{message}"):
        select(POOL, metric=Faulty())


@pytest.mark.parametrize(
    ("code", "message"),
    [("import nope", "ModuleNotFoundError"), ("x = 1", "Found: none"), ("def a(): 1\ndef b(): 1", "Found: a, b")],
)
def test_a_faulty_file_is_named(tmp_path, code, message):
    (tmp_path / "bad.py").write_text(code)
    with pytest.raises(ValueError, match=f"bad.py.*{message}"):
        load_metric(tmp_path / "bad.py")


def test_entities():
    pool = ["Then Anna paid 1,200.", "Then Anna paid 1.200 too.", "Then Ana paid 1,200.", "Nothing."]
    assert load_metric(FOLDER / "entities.py").pairwise(pool[:1], pool).tolist() == [[1, 1, 0.5, 0]]


@pytest.mark.hub
def test_embedding():
    metric = load_metric(f"{FOLDER}/embedding.py:model=sentence-transformers/all-MiniLM-L6-v2")
    pool = ["Taxes rose.", "A dog is running.", "The puppy runs.", "A dog runs fast."]
    best = select(pool, metric=metric, top=4)
    assert best.ranking[-1].index == 0
    assert best.score == pytest.approx(metric.pairwise(pool, pool).mean(axis=1).max())


@pytest.mark.parametrize("spec", ["{}", "evaluate:module={},field=scores"])
def test_an_evaluate_module_scores_a_block_in_one_call(spec, monkeypatch):
    module = evaluate.load(str(FOLDER / "jaccard.py"))
    expected = module.compute(predictions=POOL, references=["a b"] * 4)["scores"]
    metric, calls = load_metric(spec.format(FOLDER / "jaccard.py")), []
    compute = metric._module._compute
    monkeypatch.setattr(metric._module, "_compute", lambda **inputs: calls.append(1) or compute(**inputs))
    assert metric.pairwise(POOL, ["a b", "c"])[:, 0].tolist() == expected == [0, 2 / 3, 1, 0.5]
    assert len(calls) == 1


def test_a_corpus_level_evaluate_module(tmp_path):
    from mbr.metrics.evaluate import Evaluate

    class Gap(evaluate.Metric):
        def _info(self):
            text = datasets.Value("string")
            features = datasets.Features({"predictions": text, "references": datasets.Sequence(text)})
            return evaluate.MetricInfo(description="", citation="", features=features)

        def _compute(self, predictions, references, scale=1):
            return {"total": scale * sum(abs(len(p) - len(r[0])) for p, r in zip(predictions, references)), "other": 0}

    best = select(POOL, metric=Evaluate(Gap(), "total", lower_is_better=True, scale=2))
    assert (best.index, best.score) == (1, 4)
    with pytest.raises(ValueError, match="set field to one of total, other"):
        select(POOL, metric=Gap())
