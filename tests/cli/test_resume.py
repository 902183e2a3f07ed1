"""Real processes, really killed."""

import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import tiny
from command import COMMAND, error_of, mbr

# Logs each pool that it starts, and waits at pool 700 for as long as the file `gate` exists.
PLUGIN = """
import os, time
def slow(hypothesis, reference, source):
    if hypothesis == reference == "x":
        with open("log", "a") as log:
            print(source, file=log)
        while source == "700" and os.path.exists("gate"):
            with open("waiting", "w") as file:
                print(os.getpid(), file=file)
            time.sleep(0.05)
    return len(hypothesis)
"""
POOLS = "".join(f'{{"source": "{i}", "candidates": ["x", "pool {i}"]}}\n' for i in range(1500))
WINNERS = "".join(f"pool {i}\n" for i in range(1500))
SELECT = ["select", "pools.jsonl", "--metric", "slow.py", "-o", "out"]


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def journaled():
    return any(path.stat().st_size for path in Path().glob("out.*.journal"))


def start(*arguments, stdin=subprocess.DEVNULL):
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    return subprocess.Popen([*COMMAND, *map(str, arguments)], stdin=stdin, stderr=subprocess.PIPE, preexec_fn=heed)


def interrupt(process, how=signal.SIGKILL):
    wait_for(lambda: Path("waiting").exists() and journaled(), process)
    process.send_signal(how)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode
    for name in ("gate", "log"):
        Path(name).unlink()


def redone():
    return min(map(int, Path("log").read_text().split()))


@pytest.fixture
def job(folder):
    folder({"slow.py": PLUGIN, "pools.jsonl": POOLS, "gate": "", "out": "earlier"})


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_continues(job, how):
    interrupt(start(*SELECT), how)
    assert Path("out").read_text() == "earlier"
    with (
        next(Path().glob("out.*.partial")).open("a") as output,
        next(Path().glob("out.*.journal")).open("a") as journal,
    ):
        output.write("half a li" * 9999)
        journal.write("0123")
    assert b"continuing after 256" in mbr(*SELECT).stderr
    assert (Path("out").read_text(), redone()) == (WINNERS, 256)
    assert [path.name for path in Path().glob("out*")] == ["out"]


def test_workers_end_with_a_killed_run(job, folder):
    folder({"slow.py": PLUGIN.replace("700", "1400")})
    interrupt(start(*SELECT))
    assert mbr(*SELECT).returncode == 0
    assert (Path("out").read_text(), redone()) == (WINNERS, 768)


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"pools.jsonl": POOLS.replace("pool 1499", "changed")}, []),
        ({"slow.py": PLUGIN + "\n"}, []),
        ({}, ["--seed", 1]),
    ],
    ids=["input", "plug-in", "setting"],
)
def test_a_change_never_continues_an_old_run(job, folder, files, flags):
    interrupt(start(*SELECT))
    folder(files)
    assert mbr(*SELECT, *flags).returncode == 0
    assert redone() == 0


@pytest.mark.parametrize(("text", "first"), [("pool 3", 256), ("changed", 0)])
def test_a_pipe_continues_as_far_as_it_is_the_same(job, text, first):
    piped = ["select", *SELECT[2:]]
    with open("pools.jsonl") as file:
        interrupt(start(*piped, stdin=file))
    mbr(*piped, stdin=POOLS.replace('pool 3"', f'{text}"').encode())
    assert (Path("out").read_text(), redone()) == (WINNERS.replace("pool 3\n", f"{text}\n"), first)


def test_two_runs_cannot_write_one_output(job):
    process = start(*SELECT)
    wait_for(Path("waiting").exists, process)
    for _ in range(2):
        assert "another run is writing out" in error_of(mbr(*SELECT, "--seed", 1))
    Path("gate").unlink()
    process.communicate(timeout=60)
    assert Path("out").read_text() == WINNERS


def test_a_full_disk(job):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    Path("gate").unlink()
    result = subprocess.run([*COMMAND, *SELECT, "-q"], capture_output=True, preexec_fn=small_disk)
    assert "too large" in error_of(result)
    assert Path("out").read_text() == "earlier"
    Path("log").unlink()
    mbr(*SELECT)
    assert (Path("out").read_text(), redone()) == (WINNERS, 256)


def test_a_killed_translation_equals_an_unbroken_one(folder):
    tiny.model("t5").save_pretrained("model")
    tiny.tokenizer().save_pretrained("model")
    folder({"slow.py": PLUGIN.replace('hypothesis == reference == "x"', "True").replace("700", "w9"), "gate": ""})
    folder({"in": "".join(f"w{3 + i % 20} w{3 + i // 20}\n" for i in range(70)) + "w9\n"})
    translate = ["translate", "in", "-m", "model", "-n", 2, "--seed", 1, "--metric", "slow.py", "--max-new-tokens", 6]
    interrupt(start(*translate, "--format", "jsonl", "-o", "out"))
    assert b"continuing after 64" in mbr(*translate, "--format", "jsonl", "-o", "out").stderr
    assert Path("out").read_bytes() == mbr(*translate, "--format", "jsonl").stdout


def test_ray_survives_a_killed_worker(job):
    process = start(*SELECT, "--workers", 2)
    wait_for(lambda: Path("waiting").exists() and Path("waiting").read_text(), process)
    while not (worker := Path("waiting").read_text()):
        pass
    os.kill(int(worker), signal.SIGKILL)
    Path("gate").unlink()
    process.communicate(timeout=200)
    assert Path("out").read_text() == WINNERS
    assert Path("log").read_text().split().count("700") == 2


def test_a_ray_cluster_continues_a_run_and_reports_mistakes(job):
    interrupt(start(*SELECT))
    code = "from mbr.corpus.cluster import connect; print(connect(None).get_runtime_context().gcs_address); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        cluster = ["--ray-address", address, "--workers", 1]
        assert mbr(*SELECT, *cluster, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0").returncode == 0
        failed = mbr(
            "select",
            "pools.jsonl",
            "--strategy",
            "exact:weights=model",
            *cluster,
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )
        head.communicate("\n")
    assert (Path("out").read_text(), redone()) == (WINNERS, 256)
    assert "segment 1: model-based weights need logprobs" in failed.stderr.decode().splitlines()[-1]
    assert b"Traceback" not in failed.stderr
