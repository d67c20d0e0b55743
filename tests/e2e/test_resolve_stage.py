"""Rows are resolved ahead of the step, in lanes. Neither changes any result."""

from pathlib import Path

import pytest
from killing import kill_repeatedly
from program import checkpoints, clicks, job, outcome, read_tensors, summary, train, weights, write
from texts import events

DATA = ["data.train=synth:12000,churn=300", "data.dev=synth:500,seed=3", "train.batch_size=128"]
POLICIES = {
    "none": [],
    "admission": ["table.admit_after=2"],
    "age in steps": ["table.evict_after=3"],
    "memory limit": ["table.max_memory=1M"],
}


def all_saved(output):
    folders = [Path(output, f"checkpoints/step_{step}") for step in checkpoints(output)]
    return {folder.name: read_tensors(folder / "model.safetensors") for folder in folders}


@pytest.mark.tsan
@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_lanes_and_readers_change_no_checkpoint_and_no_evaluation(policy):
    """A checkpoint or an evaluation that saw the rows of a later batch would differ."""
    settings = [*DATA, *policy, "train.save_every=11", "train.keep_last=99", "train.eval_every=7"]
    train(*settings, "job.threads=1", "data.readers=1", output="one")
    train(*settings, "job.threads=8", "data.readers=6", "publish.every=10ms")
    assert checkpoints() == [*range(11, 94, 11), 94]
    assert all_saved("out") == all_saved("one")
    assert outcome() == outcome("one")
    dev = [[(line["step"], line["loss"]) for line in events("dev", out)] for out in ("out", "one")]
    assert dev[0] == dev[1] and [step for step, _ in dev[0][:3]] == [7, 14, 21]


@pytest.mark.kills
@pytest.mark.tsan
def test_rows_that_age_by_time_are_evicted_alike_through_kills():
    """The first batches have no time, so the tables' clock starts in the middle of the job."""
    rows = clicks(9000).splitlines()
    times = ["" if i < 700 else str(1_700_000_000 + i) for i in range(len(rows))]
    log = "".join(f"{row}\t{time}\n" for row, time in zip(rows, times, strict=True))
    settings = [f"data.train={write('log.tsv', log)}", "fields.at=time"]
    settings += ["table.evict_after=10m", "train.batch_size=128"]
    train(*settings, "job.threads=1", "data.readers=1", output="one")
    settings += ["job.threads=8", "data.readers=4"]
    kill_repeatedly(job(*settings), 4)
    train(*settings)
    assert (weights(), summary()["train"]) == (weights("one"), summary("one")["train"])

    train(*settings, "table.evict_after=1d", output="all")
    assert summary()["ids"] == summary("one")["ids"] < 0.9 * summary("all")["ids"]


def test_a_job_that_stops_early_holds_only_the_ids_that_it_trained():
    train("data.train=synth:640", "train.batch_size=64", output="short")
    train("data.train=synth:50000", "train.batch_size=64", "train.max_steps=10")
    assert outcome() == outcome("short") and summary()["ids"] == summary("short")["ids"]


@pytest.mark.parametrize(("threads", "lanes"), [(1, 1), (2, 2), (8, 4)])
def test_the_summary_and_the_report_give_the_cpu_time_of_each_stage(threads, lanes):
    train(*DATA, f"job.threads={threads}")
    stages = summary()["stages"]
    ordered = {name for name, stage in stages.items() if stage["ordered"]}
    assert ordered == {"source", "batcher", "step"} | {f"resolve {i + 1}" for i in range(lanes)}
    assert set(stages) - ordered == {"decode", "collate", "other"}
    assert all(stage["cpu_seconds"] > 0 for stage in stages.values())
    assert "is the busiest" in Path("out/report.html").read_text()
