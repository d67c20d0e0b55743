"""A click job's model/ is the newest checkpoint, or with train.patience the best one on dev. A tie
on dev goes to the lower loss."""

import json
import shutil
from pathlib import Path

import pytest
from emulation import ON_CUDA, needs_emulator
from program import checkpoints, clicks, flip_last_bit, run, summary, train, weights, write
from texts import evaluate, events, train_text

# A small log is soon learned by heart, and the AUC on dev then falls.
OVERFITTING = ["data.train=train.tsv", "data.dev=dev.tsv", "data.test=dev.tsv"]
OVERFITTING += ["train.learning_rate=0.01", "train.epochs=12", "train.keep_last=1"]


@pytest.fixture(autouse=True)
def logs(in_scratch_folder):
    write("train.tsv", run("synth", "--rows", 640).stdout)
    write("dev.tsv", run("synth", "--rows", 2000, "--skip", 640).stdout)


def step_of_model(output="out"):
    return json.loads(Path(output, "model/model.json").read_text())["step"]


def test_without_patience_the_model_is_the_newest():
    train(*OVERFITTING, "train.eval_every=20")
    best = max(events("dev"), key=lambda event: event["auc"])
    assert best["step"] < step_of_model() == summary()["steps"] == 240
    assert checkpoints() == [240]


@pytest.mark.parametrize(
    "launch",
    [
        [],
        pytest.param(["--trainers", 2], marks=pytest.mark.distributed),
        pytest.param(["--trainers", 2, "dist.backend=ps"], marks=pytest.mark.distributed),
    ],
    ids=["alone", "ranks", "servers"],
)
def test_with_patience_the_job_stops_and_keeps_the_best(launch):
    """Evaluations every 4 steps put the best in the first epoch, before all ids have rows."""
    log = train(*OVERFITTING, "train.eval_every=4", "train.patience=8", *launch).stderr
    best = max(events("dev"), key=lambda event: event["auc"])
    assert "stopping early" in log
    assert summary()["steps"] == best["step"] + 8 * 4
    assert checkpoints() == [best["step"], summary()["steps"]] and step_of_model() == best["step"]
    saved = evaluate("out/model", "dev.tsv")
    for data in "dev", "test":
        assert summary()[data]["auc"] == saved["auc"] == pytest.approx(best["auc"], abs=1e-6)


@pytest.mark.parametrize(
    ("flags", "file", "has_copy"),
    [
        (["--from", "step_100"], "model", False),
        ([], "optimizer", True),
        pytest.param(["--trainers", 2], "shard_1.model", False, marks=pytest.mark.distributed),
        pytest.param(["--trainers", 2], "shard_1.model", True, marks=pytest.mark.distributed),
    ],
)
def test_a_job_goes_on_though_its_best_checkpoint_is_damaged(flags, file, has_copy):
    settings = [*OVERFITTING, "train.eval_every=10", "train.patience=99"]
    train(*settings, "train.max_steps=100", *flags * ("--trainers" in flags))
    best, earlier = step_of_model(), len(events("dev"))
    assert checkpoints() == [best, 100]
    flip_last_bit(damaged := Path(f"out/checkpoints/step_{best}/{file}.safetensors"))
    if "shard" in file and not has_copy:
        shutil.rmtree("out/model")
    log = train(*settings, "train.max_steps=120", *flags).stderr
    assert f"{damaged} is damaged" in log and "that was the best checkpoint" in log
    later = {event["step"]: event["auc"] for event in events("dev")[earlier:-1]}
    assert list(later) == [100, 110, 120][has_copy:]
    assert step_of_model() == (best if has_copy else max(later, key=later.get))
    assert summary()["test"]["auc"] == evaluate("out/model", "dev.tsv")["auc"]


def test_the_average_leaves_out_a_damaged_checkpoint():
    settings = "train.average=3", "data.train=synth:60", "train.schedule=constant"
    train_text("classify", *settings, "train.epochs=2")
    flip_last_bit(Path("out/checkpoints/step_10/model.safetensors"))
    log = train_text("classify", *settings, "train.epochs=3").stderr
    assert "step_10/model.safetensors is damaged" in log and "leaves that checkpoint out" in log
    assert json.loads(Path("out/model/model.json").read_text())["averaged"] == 2


@pytest.mark.distributed
@pytest.mark.slow
@pytest.mark.parametrize(
    "launch",
    [
        ["dist.trainers=3", "publish.every=1h"],
        ["dist.backend=ps", "dist.servers=2", "dist.mode=async"],
        pytest.param(["dist.trainers=2", *ON_CUDA], marks=needs_emulator),
    ],
    ids=["ranks", "async", "cuda"],
)
def test_the_holders_load_a_best_checkpoint_that_other_processes_saved(launch):
    """Dev's labels are the opposite of the truth, so the model gets worse there as it learns."""
    rows = Path("dev.tsv").read_text().splitlines(keepends=True)
    write("dev.tsv", "".join(str(1 - int(row[0])) + row[1:] for row in rows[:200]))
    settings = *OVERFITTING, "train.eval_every=4", "train.patience=99", "job.threads=1"
    train(*settings, "train.max_steps=8", "dist.trainers=4")
    train(*settings, "train.max_steps=24", *launch)
    assert step_of_model() < summary()["steps"]
    saved = evaluate("out/model", "dev.tsv")
    assert summary()["test"]["loss"] == pytest.approx(saved["loss"], abs=1e-6)
    assert summary()["ids"] > len(weights()["table.keys"])


def test_patience_alone_evaluates_after_each_epoch_and_resumes_exactly():
    train(*OVERFITTING, "train.patience=3", output="whole")
    steps = [event["step"] for event in events("dev", "whole")]
    assert steps[:4] == [20, 40, 60, 80] and summary("whole")["steps"] < 240

    train(*OVERFITTING, "train.patience=3", "train.epochs=2")
    train(*OVERFITTING, "train.patience=3")
    assert (summary()["steps"], weights()) == (summary("whole")["steps"], weights("whole"))


def test_a_restart_without_patience_returns_to_the_newest():
    train(*OVERFITTING, "train.patience=1")
    assert step_of_model() < summary()["steps"]
    train(*OVERFITTING)
    assert step_of_model() == 240


def test_settings_that_cannot_take_effect_are_named():
    log = train(f"data.train={write('log', clicks(64))}", "train.patience=2", "train.average=2")
    assert (
        "train.patience has no effect" in log.stderr and "train.average has no effect" in log.stderr
    )


def test_patience_on_an_endless_input_asks_for_an_interval():
    settings = ["data.train=train.tsv", "data.follow=true", "data.dev=dev.tsv", "train.max_steps=3"]
    warning = "no effect without train.eval_every"
    assert warning in train(*settings, "train.patience=2").stderr
    assert warning not in train(*settings, "train.patience=2", "train.eval_every=2").stderr


def train_on_ties(*settings, dev="good\tyes\nbad\tno\n", **options):
    write("texts", "good\tyes\nbad\tno\n" * 6)
    usual = ["data.train=texts", f"data.dev={write('dev', dev)}", "train.learning_rate=0.01"]
    usual += ["train.schedule=constant", "train.warmup=0", "train.epochs=12", "model.dropout=0"]
    return train_text("classify", *usual, *settings, **options)


def best_by_accuracy_and_loss():
    return max(events("dev"), key=lambda event: (event["accuracy"], -event["loss"]))


# One wrong label makes the loss on dev rise as the model gets sure, while the accuracy stays.
NOISY_DEV = "good\tyes\nbad\tno\n" * 2 + "good\tno\n"


@pytest.mark.parametrize("dev", ["good\tyes\nbad\tno\n", NOISY_DEV], ids=["falling", "rising"])
def test_a_tie_goes_to_the_lower_loss(dev):
    train_on_ties(dev=dev)
    best = best_by_accuracy_and_loss()
    tied = [event["step"] for event in events("dev") if event["accuracy"] == best["accuracy"]]
    assert len(tied) > 3 and step_of_model() == best["step"]
    assert (best["step"] == tied[-1]) == (dev != NOISY_DEV)


def test_a_tie_does_not_renew_patience():
    assert "stopping early" in train_on_ties("train.patience=3").stderr
    assert step_of_model() == summary()["steps"] < 24


def test_a_tie_can_go_to_the_first():
    train_on_ties("train.ties=first")
    assert step_of_model() == max(events("dev"), key=lambda event: event["accuracy"])["step"] < 24


def test_a_checkpoint_without_the_best_loss_takes_it_from_the_log():
    """Older releases saved none, and neither does a job that gives ties to the first."""
    contradictory = "good\tyes\ngood\tno\nbad\tyes\nbad\tno\n"
    train_on_ties("train.epochs=8", "train.ties=first", dev=contradictory)
    first = step_of_model()
    train_on_ties(dev=contradictory)
    losses = {event["step"]: event["loss"] for event in events("dev")}
    assert all(loss >= losses[first] for step, loss in losses.items() if step > 16)
    assert summary()["steps"] == 24 and step_of_model() == first
