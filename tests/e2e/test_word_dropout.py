"""model.word_dropout zeroes whole embeddings of a translator's input tokens, in training only."""

from pathlib import Path

import pytest
from emulation import ON_CUDA, needs_emulator
from program import run, summary, weights, write
from text_matching import assert_matches_one_process
from texts import evaluate, text_outcome, train_text

WORD_DROPOUT = "model.word_dropout=0.25"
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
def test_that_share_of_the_tokens_gets_no_gradient(share):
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


def test_a_resumed_job_drops_the_same_tokens_and_an_evaluation_drops_none():
    dev = "synth:30,seed=2"
    train_text("translate", WORD_DROPOUT, f"data.dev={dev}", output="whole")
    assert summary("whole")["dev"]["loss"] == pytest.approx(evaluate("whole", dev)["loss"])
    train_text("translate", WORD_DROPOUT, "train.warmup=1", "train.schedule=constant", output="one")
    for steps in "7", "":
        settings = "train.warmup=1", "train.schedule=constant", f"train.max_steps={steps}"
        train_text("translate", WORD_DROPOUT, *settings)
    assert text_outcome() == text_outcome("one")


@pytest.mark.no_asan
@pytest.mark.distributed
def test_two_trainers_match_one_process():
    assert_matches_one_process("translate", lambda job: run(*job, "--trainers", 2), WORD_DROPOUT)


@pytest.mark.cuda
@needs_emulator
def test_cuda_matches_the_cpu():
    assert_matches_one_process("translate", lambda job: run(*job, *ON_CUDA), WORD_DROPOUT)
