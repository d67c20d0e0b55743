"""Ensembles of translators. tests/parity compares one with PyTorch."""

import shutil
from pathlib import Path

import pytest
from cases import slow_cases
from emulation import ON_CUDA, needs_emulator
from program import Running, run, write
from texts import evaluate, train_text, unlabelled_lines
from web import fetch, url_in

MEMBER = "answer.ensemble=second"
LISTEN = "--listen", "127.0.0.1:0"
LEARNING = ["data.train=synth:1500", "train.batch_size=16", "model.merges=40", "model.dropout=0"]
LINES = "".join(unlabelled_lines("translate", 6))


def train_two():
    train_text("translate", *LEARNING)
    train_text("translate", *LEARNING, "job.seed=2", "model.layers=1", output="second")


def predict(*arguments):
    return run("predict", *arguments, stdin=LINES).stdout


def test_a_model_with_itself_is_that_model_and_the_order_does_not_matter():
    train_two()
    assert predict("out", "answer.ensemble=out") == predict("out")
    assert predict("out", MEMBER) == predict("second", "answer.ensemble=out") != predict("out")
    alone, doubled = evaluate("out", "synth:90"), evaluate("out", "synth:90", "answer.ensemble=out")
    assert doubled["loss"] == pytest.approx(alone["loss"], rel=1e-5)


def test_the_server_and_int8_use_every_member():
    train_two()
    for settings in [MEMBER], ["-c", write("serve.conf", "[answer]\nensemble = second\n")]:
        with Running("serve", "out", *settings, *LISTEN) as server:
            server.says("loaded version")
            assert fetch(url_in(server), "/score", LINES).text == predict("out", MEMBER)
    exact = evaluate("out", "synth:90", MEMBER)["loss"]
    rounded = evaluate("out", "synth:90", MEMBER, "score.precision=int8")["loss"]
    assert exact != rounded == pytest.approx(exact, rel=0.01)
    assert exact != pytest.approx(evaluate("out", "synth:90")["loss"], rel=0.01)


def test_a_member_that_does_not_fit_is_refused_by_name():
    def refusal(*members, status=2):
        settings = (f"answer.ensemble={member}" for member in members)
        return run("predict", "out", *settings, stdin=LINES, status=status).stderr

    step = "train.max_steps=1"
    train_text("translate", step)
    train_text("classify", step, output="classes")
    train_text("translate", step, "model.merges=5", output="pieces")
    train_text("translate", step, "model.tokenizer=out", "model.parity=true", output="parity")
    shutil.copytree("out/model", "cut")
    Path("cut/model.safetensors").write_bytes(Path("out/model/model.safetensors").read_bytes()[:-9])
    assert "answer.ensemble = classes: its task is classify" in refusal("out", "classes")
    assert "answer.ensemble = pieces: its source.dict is not" in refusal("pieces")
    assert "answer.ensemble = parity: its model.parity is not" in refusal("parity")
    assert "answer.ensemble = absent: there is no model" in refusal("absent")
    assert (
        "there is no model"
        in run("serve", "out", "answer.ensemble=absent", *LISTEN, status=2).stderr
    )
    assert "answer.ensemble = cut: " in refusal("cut", status=1)
    assert "the limit is 15" in refusal(*["out"] * 16)
    assert refusal(*["out"] * 15, status=0) == ""


@pytest.mark.cuda
@needs_emulator
@pytest.mark.parametrize("precision", slow_cases(["fp32", "bf16"], quick=["fp32"]))
def test_cuda_matches_the_cpu(precision):
    train_two()
    expected = evaluate("out", "synth:4", MEMBER, "answer.beam=2")
    found = evaluate(
        "out", "synth:4", MEMBER, "answer.beam=2", *ON_CUDA, f"train.precision={precision}"
    )
    assert found["loss"] == pytest.approx(
        expected["loss"], rel=1e-5 if precision == "fp32" else 0.02
    )
    if precision == "fp32":
        assert predict("out", MEMBER, *ON_CUDA) == predict("out", MEMBER)
