"""A task that is added with only files of its own, and a word in the registry, works everywhere.

tests/new_task/rules.mk builds the program with the task `xor`.
"""

import random
from pathlib import Path

import program
import pytest
from emulation import ON_CUDA, needs_emulator
from killing import kill_repeatedly
from program import BUILD, Running, run, summary, weights, write
from texts import evaluate, events
from web import fetch, url_in

from tools.gpu.agreement import change_error


def points(count, seed):
    """Each row says whether its two numbers differ in sign. No number lies near zero."""
    chance = random.Random(seed)
    numbers = [chance.choice([-1, 1]) * chance.uniform(0.3, 1) for _ in range(2 * count)]
    pairs = zip(numbers[::2], numbers[1::2], strict=True)
    return "differ,a,b\n" + "".join(f"{int(a * b < 0)},{a:.3f},{b:.3f}\n" for a, b in pairs)


@pytest.fixture(autouse=True)
def job_of_the_new_task(in_scratch_folder, monkeypatch):
    monkeypatch.setattr(program, "PIPELINE", BUILD / "pipeline-with-new-task")
    write("train.csv", points(3200, 1))
    write("dev.csv", points(200, 2))
    write("job.conf", run("init", "train.csv", "--task", "xor").stdout)


def arguments(*settings, output="out"):
    return ["-c", "job.conf", f"job.output={output}", "data.dev=dev.csv", *settings]


def test_it_trains_evaluates_predicts_and_serves():
    assert "dev: accuracy 1.0000" in run(*arguments()).stderr
    assert summary()["steps"] == 200 and "Accuracy" in Path("out/report.html").read_text()
    assert evaluate("out/model", "dev.csv") == {"accuracy": 1, "examples": 200, "bad_records": 0}

    rows, answers = "a,b\n0.5,0.5\n0.5,-0.5\nx,1\n", "no\nyes\nunknown\n"
    assert run("predict", "out/model", "data.max_bad=1", stdin=rows).stdout == answers
    with Running("serve", "out/model", "--listen", "127.0.0.1:0", "data.max_bad=1") as server:
        url = url_in(server)
        server.says("loaded version")
        assert fetch(url, "/score", rows).text == answers


def test_it_resumes_exactly_after_kills():
    settings = "train.epochs=5", "train.shuffle=true"
    run(*arguments(*settings, output="whole"))
    assert len(kill_repeatedly(arguments(*settings), 10).steps) == 10
    run(*arguments(*settings))
    assert (summary()["train"], weights()) == (summary("whole")["train"], weights("whole"))


def test_patience_keeps_its_best_checkpoint():
    assert "stopping early" in run(*arguments("train.eval_every=5", "train.patience=4")).stderr
    best = max(events("dev"), key=lambda event: event["accuracy"])
    assert summary()["steps"] == best["step"] + 20
    assert evaluate("out/model", "dev.csv")["accuracy"] == best["accuracy"]


@pytest.mark.parametrize(
    "elsewhere",
    [
        pytest.param(["--trainers", 2], marks=pytest.mark.distributed, id="two_ranks"),
        pytest.param(["--trainers", 2, "dist.backend=ps"], marks=pytest.mark.distributed, id="ps"),
        pytest.param(ON_CUDA, marks=[pytest.mark.cuda, needs_emulator], id="cuda"),
    ],
)
def test_it_matches_one_process_on_the_cpu(elsewhere):
    run(*arguments("train.max_steps=1", "train.learning_rate=0", output="start"))
    run(*arguments("train.max_steps=10", output="alone"))
    run(*arguments("train.max_steps=10", *elsewhere))
    assert change_error(weights("start"), weights("alone"), weights()) < 1e-3
    assert summary()["dev"] == summary("alone")["dev"]


def test_a_command_that_the_task_lacks_is_refused():
    for command in ["inspect"], ["convert", "out.recordio"]:
        assert "the task xor" in run(*command, "-c", "job.conf", status=2).stderr
    assert "no synthetic data" in run(*arguments("data.train=synth:9"), status=2).stderr
