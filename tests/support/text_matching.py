"""Compares a text job on several processes, or on another device, with the same job on one."""

from program import summary, weights
from texts import text_job, train_text

from tools.gpu.agreement import change_error

# With a small epsilon, Adam turns the rounding error of a zero gradient into a full-sized step.
STEADY = ["train.epsilon=1e-4", "train.learning_rate=0.003", "train.max_steps=10"]


def errors_against_one_process(kind, launch, *settings):
    """Trains ten steps into `one` with one process and into `out` with `launch`. Returns the
    difference of their losses, and the relative error of the weights' change."""
    train_text(kind, *STEADY, *settings, output="one")
    train_text(kind, *STEADY[::2], *settings, "train.learning_rate=0", output="start")
    launch(text_job(kind, *STEADY, *settings))
    for key in "examples", "tokens":
        assert summary()[key] == summary("one")[key]
    loss_error = abs(summary()["train"]["loss"] - summary("one")["train"]["loss"])
    return loss_error, change_error(weights("start"), weights("one"), weights(), 0.01)


def assert_matches_one_process(kind, launch, *settings):
    loss_error, weight_error = errors_against_one_process(kind, launch, *settings)
    assert loss_error <= 1e-4 and weight_error < 1e-3
