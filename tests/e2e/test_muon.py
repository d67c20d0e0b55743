"""Muon under kills, on several processes and on CUDA. tests/parity compares it with PyTorch's."""

import pytest
from cases import slow_cases
from emulation import ON_CUDA, needs_emulator
from killing import kill_repeatedly
from program import run, train, weights
from text_matching import assert_matches_one_process, errors_against_one_process
from texts import text_job, text_outcome, train_text

MUON = "train.optimizer=muon"


def test_only_the_matrices_of_the_layers_move_otherwise_than_under_adam():
    settings = "train.max_steps=1", "train.warmup=0"
    train_text("translate", *settings, output="adam")
    train_text("translate", *settings, MUON)
    adam, muon = weights("adam"), weights()
    matrices = {n for n in adam if ".layers." in n and n.endswith(".weight") and "norm" not in n}
    assert len(matrices) == 32 and {name for name in adam if adam[name] != muon[name]} == matrices


@pytest.mark.kills
def test_kills_change_no_bit():
    settings = MUON, "train.epochs=3", "data.train=synth:400", "data.dev="
    train_text("classify", *settings, output="whole")
    kills = kill_repeatedly(text_job("classify", *settings), 3)
    train_text("classify", *settings)
    assert len(kills.steps) == 3 and text_outcome() == text_outcome("whole")


@pytest.mark.no_asan
@pytest.mark.distributed
@pytest.mark.parametrize("backend", ["zmq", "ps"])
def test_two_trainers_match_one_process(backend):
    flags = "--trainers", 2, f"dist.backend={backend}"
    assert_matches_one_process("classify", lambda job: run(*job, *flags), MUON)


def test_a_model_without_such_matrices_is_refused():
    refusal = "muon trains the matrices of a Transformer's layers"
    assert refusal in train_text("classify", MUON, "train.freeze=*.layer.*", status=2).stderr
    assert refusal in train("train.dense_optimizer=muon", status=2).stderr


@pytest.mark.cuda
@needs_emulator
def test_cuda_matches_the_cpu():
    assert_matches_one_process("classify", lambda job: run(*job, *ON_CUDA), MUON)


@pytest.mark.cuda
@needs_emulator
@pytest.mark.parametrize("precision", slow_cases(["bf16", "fp16"], quick=["bf16"]))
def test_16_bits_stay_close_to_the_cpu(precision):
    flags = *ON_CUDA, f"train.precision={precision}"
    errors = errors_against_one_process("classify", lambda job: run(*job, *flags), MUON)
    assert errors[0] < 0.01 and 0 < errors[1] < 0.2
