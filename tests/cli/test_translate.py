import json

import pytest
import tiny
import torch
from command import error_of, mbr


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Whatever it reads, this model writes `Größe 猫`."""
    folder, model = (tmp_path_factory.mktemp("model"), tiny.model("bart", vocab_size=5, max_position_embeddings=16))
    torch.nn.init.zeros_(model.lm_head.weight)
    model.generation_config.sequence_bias = [[[3], 30.0], [[3, 1], 60.0]]
    model.save_pretrained(folder)
    tiny.tokenizer(words=["Größe 猫", "x"]).save_pretrained(folder)
    return folder


@pytest.mark.hub
def test_blank_lines_stay_blank_and_progress_goes_to_standard_error():
    result = mbr(
        "translate",
        "-m",
        "google-t5/t5-small",
        "--from",
        "en",
        "--to",
        "de",
        "--seed",
        1,
        stdin=b"The house is small.\n\n \nThank you.\n",
    )
    assert result.stdout.decode().split("\n")[:3] == ["Das Haus ist klein.", "", ""]
    assert result.stdout.count(b"\n") == 4
    assert b"4 lines" in result.stderr


def test_output_is_utf8_in_any_locale(model, tmp_path):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (tmp_path / "in").write_bytes("\ufeffü\r\n\r\n猫\u2028x".encode())
    assert not mbr("translate", tmp_path / "in", "-m", model, "-o", tmp_path / "out", **locale).stdout
    piped = mbr("translate", "-m", model, stdin=(tmp_path / "in").read_bytes(), **locale)
    assert piped.stdout == (tmp_path / "out").read_bytes() == "Größe 猫\n\nGröße 猫\n".encode()


def test_jsonl_and_a_cut_off_line(model):
    result = mbr("translate", "-m", model, "--format", "jsonl", "--max-new-tokens", 1, "-q", stdin=b"x\n")
    assert json.loads(result.stdout).items() >= {"text": "Größe 猫", "index": 0, "cut_off": list(range(34))}.items()
    assert b"line 1 was cut off" in result.stderr


def test_a_line_too_long_for_the_model(model, folder):
    folder({"in": "x\n" * 99 + "x " * 40})
    assert "in, line 100 has 40 tokens" in error_of(mbr("translate", "in", "-m", model))  # before any output
    assert "line 2 has 40 tokens" in error_of(mbr("translate", "-m", model, stdin=b"x\n" + b"x " * 40 + b"\nx\n"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in", "--sed", "1"], "No such option"),
        (["missing"], "missing: No such file"),
        (["out"], "also an input"),
        (["in", "-n", "-1"], "num_samples"),
        (["in", "--metric", "chrf:bet=1"], "'bet'"),
        (["in", "--top", "2"], "jsonl"),
        (["in", "--config", "in"], "field: value"),
        (["in", "--encoding", "nope"], "unknown encoding"),
        (["latin1"], "latin1, line 2: not utf-8 text. Set --encoding"),
        (["in"], "cannot load the model"),
        (["in", "--device", "gpu"], "cannot use the device"),
    ],
)
def test_a_mistake_is_one_line_and_loses_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in {"in": b"x\n", "out": b"kept\n", "latin1": b"x\n\xfc\n"}.items():
        (tmp_path / name).write_bytes(content)
    assert message in error_of(mbr("translate", "-m", "./no-model", "-o", "out", *arguments))
    assert (tmp_path / "out").read_bytes() == b"kept\n"
    assert len(list(tmp_path.iterdir())) == 3


def test_sample_then_select_equals_translate(folder):
    tiny.model("t5").save_pretrained("model")
    tiny.tokenizer().save_pretrained("model")
    folder({"in": "w3 w4\n\nw5\n", "config.yaml": "num_samples: 5\nseed: 3\nmetric: ter\n"})
    common = ["in", "-m", "model", "--config", "config.yaml", "-n", 6, "--max-new-tokens", 5]
    pools = mbr("sample", *common).stdout
    assert [len(json.loads(line)["candidates"]) for line in pools.splitlines()] == [8, 1, 8]
    weights = ["--strategy", "exact:weights=normalized"]
    assert mbr("select", "--metric", "ter", *weights, stdin=pools).stdout == mbr("translate", *common, *weights).stdout
