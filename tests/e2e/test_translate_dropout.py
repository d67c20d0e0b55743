"""Word dropout and R-Drop. tests/parity compares their gradients with PyTorch's."""

from pathlib import Path

import pytest
from cases import slow_cases
from emulation import ON_CUDA, needs_emulator
from program import run, summary, weights, write
from text_matching import assert_matches_one_process, errors_against_one_process
from texts import evaluate, text_outcome, train_text

BOTH = "model.word_dropout=0.25", "train.r_drop=3"
SENTENCES, LENGTH, WIDTH = 200, 8, 16


def distinct_words(letter, sentence):
    return " ".join(f"{letter}{sentence}_{i}" for i in range(LENGTH))


def moved_elements(side, dictionary):
    """For each word, how many elements of its embedding differ between `start` and `out`."""
    name = f"{side}.embed_tokens.weight"
    moved = [old != new for old, new in zip(weights("start")[name], weights()[name], strict=True)]
    words = len(Path("out/model", dictionary).read_text().split())
    return [sum(moved[row * WIDTH : (row + 1) * WIDTH]) for row in range(3, words)]


@pytest.mark.parametrize("share", [0, 0.25])
def test_word_dropout_leaves_its_share_of_the_tokens_without_a_gradient(share):
    """Each word occurs once, so its embedding stays as it was exactly if its token was dropped."""
    lines = (f"{distinct_words('s', i)}\t{distinct_words('t', i)}\n" for i in range(SENTENCES))
    settings = [f"data.train={write('pairs', ''.join(lines))}", f"train.batch_size={SENTENCES}"]
    settings += ["model.tied=false", "model.merges=0", "model.dropout=0"]
    settings += ["train.warmup=0", "train.weight_decay=0"]
    train_text("translate", *settings, "train.learning_rate=0", output="start")
    train_text("translate", *settings, f"model.word_dropout={share}")
    for side, dictionary in ("encoder", "source.dict"), ("decoder", "target.dict"):
        moved = moved_elements(side, dictionary)
        assert len(moved) == SENTENCES * LENGTH and set(moved) <= {0, WIDTH}
        assert moved.count(0) / len(moved) == pytest.approx(share, rel=0.15)


def test_r_drop_changes_nothing_without_dropout():
    def with_r_drop(job):
        run(*job, "train.r_drop=3")

    assert_matches_one_process("translate", with_r_drop, "model.dropout=0")


def test_an_evaluation_has_neither():
    dev = "synth:30,seed=2"
    train_text("translate", *BOTH, f"data.dev={dev}")
    assert summary()["dev"]["loss"] == pytest.approx(evaluate("out", dev)["loss"])


def test_a_resumed_job_drops_the_same_elements():
    settings = *BOTH, "train.warmup=1", "train.schedule=constant"
    train_text("translate", *settings, output="whole")
    train_text("translate", *settings, "train.max_steps=7")
    train_text("translate", *settings)
    assert text_outcome() == text_outcome("whole")


@pytest.mark.parametrize("setting", ["train.recompute=true", "train.accumulate=3"])
def test_saving_memory_changes_no_result(setting):
    assert_matches_one_process("translate", lambda job: run(*job, setting), *BOTH)


@pytest.mark.no_asan
@pytest.mark.distributed
@pytest.mark.parametrize(
    "setting", ["train.recompute=false", "train.recompute=true", "dist.backend=ps"]
)
def test_two_trainers_match_one_process(setting):
    """The model is wide enough for some gradients to be reduced during the backward pass."""
    wide = "model.width=256", "model.feed_forward=512", "train.max_steps=3"
    flags = "--trainers", 2, setting
    assert_matches_one_process("translate", lambda job: run(*job, *flags), *BOTH, *wide)


@pytest.mark.cuda
@needs_emulator
def test_cuda_matches_the_cpu():
    assert_matches_one_process("translate", lambda job: run(*job, *ON_CUDA), *BOTH)


@pytest.mark.cuda
@needs_emulator
@pytest.mark.parametrize("precision", slow_cases(["bf16", "fp16"], quick=[]))
def test_16_bits_stay_close_to_the_cpu(precision):
    """The true gradient of a key's bias is zero, so only rounding would move it."""
    flags, settings = (*ON_CUDA, f"train.precision={precision}"), (*BOTH, "train.freeze=*.key.bias")
    errors = errors_against_one_process("translate", lambda job: run(*job, *flags), *settings)
    assert errors[0] < 0.02 and 0 < errors[1] < 0.2
