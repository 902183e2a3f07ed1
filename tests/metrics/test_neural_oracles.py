"""The neural metrics against the scores of their original libraries, which scripts/oracle_neural.py records."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from mbr import load_metric

FOLDER = os.environ.get("MBR_ORACLE")
EXPECTED = json.loads(Path(FOLDER, "expected.json").read_text()) if FOLDER else {"cases": []}


@pytest.mark.filterwarnings("ignore:.*reads only the first")
@pytest.mark.parametrize("case", EXPECTED["cases"], ids=lambda case: case["name"])
def test_equals_the_original(case):
    metric, texts, source = load_metric(case["spec"]), EXPECTED["texts"], EXPECTED["source"]
    assert np.ptp(case["scores"]) > 0.005
    np.testing.assert_allclose(metric.pairwise(texts, texts, source), case["scores"], atol=1e-4, rtol=0)
    metric.pairwise(["another pool"], ["in between"], source)
    alone = metric.score(texts[3:4], texts[:1], [source])
    assert alone == pytest.approx([case["scores"][3][0]], abs=1e-4)


@pytest.mark.hub
@pytest.mark.skipif(not os.environ.get("MBR_TEST_PUBLISHED"), reason="downloads 2.3 GB: set MBR_TEST_PUBLISHED=1")
def test_the_published_comet_model():
    score = load_metric("comet").pairwise([""], ["Том забыл запереть дверь."], "Tom forgot to lock the door.")
    assert score[0, 0] == pytest.approx(0.347070, abs=1e-4)
