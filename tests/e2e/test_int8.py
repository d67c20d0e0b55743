"""score.precision = int8, for each text task. tests/unit/test_int8.c checks the kernels."""

import json
import re

import pytest
from emulation import EMULATOR, ON_CUDA, needs_emulator
from program import checkpoints, run, write
from texts import evaluate, train_text, unlabelled_lines
from web import fetch, serving

INT8 = "score.precision=int8"
KINDS = ["classify", "mrc", "ernie_doc", "translate", "tag", "embed"]

# Neither size is a multiple of a block or of a panel.
SHAPE = "model.width=72", "model.feed_forward=100", "train.max_steps=4"


def numbers_in(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d+(?:e-?\d+)?", text)]


def predict(lines, *settings, **options):
    return run("predict", "out", write("input.jsonl", "".join(lines)), *settings, **options).stdout


@pytest.mark.parametrize("kind", KINDS)
def test_a_text_scores_alike_in_any_batch_with_any_threads_and_in_the_server(kind):
    train_text(kind, *SHAPE)
    lines = [json.dumps(json.loads(line) | {"id": 7}) + "\n" for line in unlabelled_lines(kind, 12)]
    expected = predict(lines, INT8, "job.threads=1").splitlines()
    assert predict(lines[::-1], INT8, "job.threads=3").splitlines() == expected[::-1]
    with serving(INT8) as server:
        assert [fetch(server.url, "/score", line).text[:-1] for line in lines[:3]] == expected[:3]


@pytest.mark.parametrize("kind", KINDS)
def test_eval_is_close_to_fp32_and_not_equal(kind):
    train_text(kind, *SHAPE)
    exact = evaluate("out", "synth:6")["loss"]
    for isa in "portable", "":
        done = run("eval", "out", "synth:6", INT8, env={"PIPELINE_ISA": isa})
        assert 0 < abs(json.loads(done.stdout)["loss"] - exact) < 0.005 * exact
        assert "no effect" not in done.stderr


@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert"])
def test_each_familys_embeddings_are_close_to_fp32(family):
    train_text("embed", *SHAPE, f"model.type={family}")
    lines = unlabelled_lines("embed", 6)
    exact, rounded = numbers_in(predict(lines)), numbers_in(predict(lines, INT8))
    assert len(exact) == 6 * 72 and rounded != exact
    assert rounded == pytest.approx(exact, abs=0.03 * max(exact))


def test_a_checkpoints_lora_adapters_count_in_int8():
    train_text("classify", *SHAPE, output="base")
    lora = "model.lora_rank=4", "train.learning_rate=0.03"
    train_text("classify", "model.init=base/model", *lora, "train.freeze=classifier*")
    path = write("input.jsonl", "".join(unlabelled_lines("classify", 6)))
    exact, base = (numbers_in(run("predict", each, path).stdout) for each in ("out", "base"))
    assert exact != pytest.approx(base, abs=0.02)
    for model in "out", f"out/checkpoints/step_{checkpoints()[-1]}":
        rounded = numbers_in(run("predict", model, path, INT8).stdout)
        assert rounded != exact and rounded == pytest.approx(exact, abs=0.01)


def test_probabilities_are_close_to_fp32():
    train_text("classify", "model.width=72", "train.learning_rate=0.003")
    lines = unlabelled_lines("classify")
    exact, rounded = numbers_in(predict(lines)), numbers_in(predict(lines, INT8))
    assert max(exact) - min(exact) > 0.1, "the model must tell texts apart"
    assert rounded != exact and rounded == pytest.approx(exact, abs=0.01)


def test_serve_reads_the_key_from_its_config():
    train_text("classify", *SHAPE)
    lines = unlabelled_lines("classify", 3)
    with serving("-c", write("serve.conf", "[score]\nprecision = int8\n")) as server:
        reply = fetch(server.url, "/score", "".join(lines)).text
    assert reply == predict(lines, INT8) != predict(lines)


@needs_emulator
@pytest.mark.cuda
def test_cuda_is_refused_by_name_and_auto_takes_the_cpu():
    train_text("classify", *SHAPE)
    for command in ["eval", "out", "synth:1"], ["serve", "out", "--listen", "127.0.0.1:0"]:
        log = run(*command, INT8, *ON_CUDA, status=2).stderr
        assert "score.precision = int8 runs only on the CPU" in log
    lines = unlabelled_lines("classify", 3)
    assert predict(lines, INT8, f"job.device_plugin={EMULATOR}") == predict(lines, INT8)
