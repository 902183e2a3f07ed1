"""The programs in examples/, on real models."""

import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.hub
ARTICLE = (
    "The town's old stone bridge reopened on Monday after two years of repairs. A flood had damaged three of its "
    "arches. The mayor said that the bridge would carry cars again from May, and thanked the workers."
)


@pytest.fixture
def run(folder, monkeypatch, capsys):
    def example(name, argument):
        monkeypatch.setattr("sys.argv", [name, argument])
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / name))
        return capsys.readouterr().out

    return example


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng to speak")
def test_transcribe(run):
    subprocess.run(["espeak-ng", "-s", "130", "-w", "speech.wav", "This is a very small house."], check=True)
    assert "very small house" in run("transcribe.py", "speech.wav").lower()


def test_summarise(run, folder):
    folder({"article.txt": ARTICLE})
    summaries = run("summarise.py", "article.txt").splitlines()
    assert len(set(summaries)) == 3
    assert "bridge" in summaries[0]


def test_chat(run):
    assert "Paris" in run("chat.py", "What is the capital of France?")
