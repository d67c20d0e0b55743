"""A job that is stopped, killed or reconfigured ends with the same bits as an unbroken one."""

import gzip
import json
import os
import shutil
import signal
import subprocess
from itertools import product
from pathlib import Path

import pytest
from cases import slow_cases
from killing import kill_repeatedly
from program import (
    PIPELINE,
    Running,
    checkpoints,
    clicks,
    job,
    outcome,
    run,
    summary,
    train,
    weights,
    write,
)

SHUFFLE = ["train.shuffle=true", "train.shuffle_window=1000"]
SOURCES = {"file": "log.tsv", "gzip": "log.gz", "pipe": "pipe:cat log.tsv"}


@pytest.mark.kills
@pytest.mark.parametrize(
    ("optimizer", "order", "source"),
    slow_cases(
        product(["sgd", "adagrad", "ftrl", "adam"], ["ordered", "shuffled"], SOURCES),
        quick=["adagrad-shuffled-gzip"],
        sample=["adam-shuffled-pipe", "ftrl-ordered-file", "sgd-ordered-pipe"],
    ),
)
def test_twenty_kills_and_four_readers_change_no_bit(optimizer, order, source):
    shuffle = SHUFFLE if order == "shuffled" else []
    write("log.tsv", clicks(20000))
    write("log.gz", gzip.compress(clicks(20000).encode(), 1))
    settings = [f"data.train={SOURCES[source]}", f"train.optimizer={optimizer}", *shuffle]
    settings += ["train.epochs=2"]
    train(*settings, "data.readers=1", output="whole")
    kills = kill_repeatedly(job(*settings, "data.readers=4"), 20)
    train(*settings, "data.readers=4")
    assert len(kills.steps) == 20
    assert kills.mid_save
    assert kills.mid_window or not shuffle
    assert summary()["examples"] == 40000
    assert outcome() == outcome("whole")


@pytest.mark.kills
@pytest.mark.parametrize(
    "settings",
    slow_cases(
        {
            "schedule": [
                "model.type=linear",
                "model.cross=C1*C2",
                "train.warmup=50",
                "train.schedule=inverse_sqrt",
            ],
            "admission": ["table.admit_after=3", "table.evict_after=20"],
            "memory limit": ["table.max_memory=1M", "table.evict_by=score"],
            "interleaved": ["data.interleave=2", "data.dev_share=0.1", *SHUFFLE],
            "paddle_ctr": ["model.type=paddle_ctr", "fields.I1..I13=ignore"],
        },
        quick=["admission"],
        sample=["memory limit", "interleaved"],
    ),
)
def test_kills_change_no_bit_with_other_models_and_tables(settings):
    inputs = ["data.train=synth:9000,churn=500", "data.train=synth:21000,seed=2"]
    train(*inputs, *settings, output="whole")
    kill_repeatedly(job(*inputs, *settings), 10)
    train(*inputs, *settings)
    assert outcome() == outcome("whole")
    assert summary().get("dev") == summary("whole").get("dev")


def test_the_comparison_notices_one_changed_record():
    rows = clicks(2000).splitlines(keepends=True)
    train(f"data.train={write('a.tsv', ''.join(rows))}", output="a")
    rows[1500] = rows[1499]
    train(f"data.train={write('b.tsv', ''.join(rows))}", output="b")
    assert outcome("a") != outcome("b")


@pytest.mark.tsan
def test_saves_and_evaluations_have_no_side_effects():
    train("data.train=synth:5000", output="quiet")
    train(
        "data.train=synth:5000",
        "data.dev=synth:300,seed=3",
        "train.eval_every=7",
        "train.save_every=5",
        "publish.every=10ms",
    )
    assert outcome() == outcome("quiet")


@pytest.mark.tsan
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint_before_exit(number):
    with Running(*job("data.train=synth:1G", "train.log_every=20")) as running:
        running.says("step 40")
        running.stop(number)
    steps = summary()["steps"]
    assert checkpoints() == [steps]
    train("data.train=synth:1G", f"train.max_steps={steps + 9}")
    train("data.train=synth:1G", f"train.max_steps={steps + 9}", output="whole")
    assert outcome() == outcome("whole")


def test_stdin_is_read_again_and_skipped():
    train("data.train=-", stdin=clicks(3000), output="whole")
    train("data.train=-", "train.max_steps=40", stdin=clicks(3000))
    train("data.train=-", stdin=clicks(3000))
    assert outcome() == outcome("whole")


def test_the_newest_checkpoints_are_kept():
    train("data.train=synth:3200", "train.save_every=10", "train.keep_last=2")
    assert checkpoints() == [90, 100]
    train("data.train=synth:3200", "train.save_every=10", "train.keep_every=40", output="spans")
    assert checkpoints("spans") == [10, 40, 80, 90, 100]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: os.truncate(path, 9), os.remove])
@pytest.mark.parametrize(
    "name",
    ["model.safetensors", "optimizer.safetensors", "state.json", "model.json", "checksums.json"],
)
def test_a_damaged_checkpoint_falls_back_to_the_previous_one(name, damage):
    train("data.train=synth:3200", output="whole")
    train("data.train=synth:3200", "train.save_every=20", "train.max_steps=60")
    damage(Path("out/checkpoints/step_60", name))
    log = train("data.train=synth:3200").stderr
    assert "falling back" in log and "step_60" in log and "resuming from step 40" in log
    assert outcome() == outcome("whole")


def test_a_job_with_only_damaged_checkpoints_asks_for_fresh():
    train("data.train=synth:320")
    flip_a_bit(Path("out/checkpoints/step_10/optimizer.safetensors"))
    assert "--fresh" in train("data.train=synth:320", status=1).stderr
    assert checkpoints() == [10]


def test_a_full_disk_keeps_the_last_checkpoint():
    train("data.train=synth:3200", output="whole")
    train("data.train=synth:3200", "train.max_steps=2")
    limited = ["bash", "-c", 'ulimit -f 150; exec "$@"', "-", PIPELINE]
    failed = subprocess.run(
        [*limited, *job("data.train=synth:3200")], capture_output=True, text=True
    )
    assert failed.returncode == 1 and "safetensors" in failed.stderr
    assert checkpoints() == [2]
    train("data.train=synth:3200")
    assert outcome() == outcome("whole")


def test_a_restart_skips_finished_inputs_and_trains_new_ones():
    write("days/day_2", clicks(640))
    write("days/day_10", clicks(640, "--seed", 2))
    write("later", clicks(640, "--seed", 3))
    train("data.train=days", "data.train=later", output="whole")
    train("data.train=days")
    assert "nothing new" in train("data.train=days").stderr
    os.remove("days/day_2")
    os.rename("later", "days/day_11")
    train("data.train=days")
    assert outcome() == outcome("whole")


def test_a_changed_learning_rate_is_logged_and_used():
    train("data.train=synth:640", "train.max_steps=10")
    before = weights()["head.weight"]
    log = train("data.train=synth:640", "train.learning_rate=0").stderr
    assert "train.learning_rate changes from its default to 0" in log
    assert summary()["steps"] == 20 and weights()["head.weight"] == before


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("model.hidden=12,6", "hidden = 12,5"),
        ("model.embedding_dim=5", "embedding_dim = 4"),
        ("model.type=linear", "type = wide_deep"),
        ("model.cross=C1*C2", "cross = C1*C2"),
        ("fields.I3=category", "I3 = number"),
        ("data.train=synth:77", "--continue"),
    ],
)
def test_a_restart_with_another_shape_or_other_inputs_is_refused(change, reason):
    train(f"data.train={write('log.tsv', clicks(640))}")
    before = outcome()
    inputs = [] if change.startswith("data") else ["data.train=log.tsv"]
    assert reason in train(*inputs, change, status=2).stderr
    assert outcome() == before


def test_continue_takes_new_inputs_and_fresh_spares_the_users_files():
    train("data.train=synth:320")
    train("data.train=synth:320,seed=2", "--continue")
    assert summary()["examples"] == 640
    notes = [write("out/notes.txt", "mine"), write("out/model/card.md", "mine")]
    train("data.train=synth:160", "--fresh")
    assert summary()["examples"] == 160 and checkpoints() == [5]
    assert [path.read_text() for path in notes] == ["mine", "mine"]


@pytest.mark.parametrize("packing", [bytes, gzip.compress])
def test_a_partly_trained_input_must_be_the_same(packing):
    write("log", packing(clicks(3000).encode()))
    train("data.train=log", "train.max_steps=20")
    write("log", packing(clicks(3000, "--seed", 2).encode()))
    assert "no longer the same" in train("data.train=log", status=2).stderr


def test_a_file_that_grew_is_trained_from_where_it_ended():
    train(f"data.train={write('log', clicks(640))}")
    train(f"data.train={write('log', clicks(1280))}")
    train("data.train=log", output="whole")
    assert outcome() == outcome("whole")


def test_a_second_process_in_the_same_output_folder_is_refused():
    with Running(*job("data.train=-"), stdin=subprocess.PIPE) as first:
        first.says("training")
        refusal = train("data.train=synth:99", "--fresh", status=1).stderr
    assert f"in use by another process ({first.process.pid})" in refusal


def test_from_rolls_back_to_an_older_checkpoint():
    train("data.train=synth:3200", "train.save_every=25", "train.log_every=25")
    whole = outcome()
    train("data.train=synth:3200", "--from", "step_50", "train.max_steps=60")
    assert checkpoints() == [50, 60]
    steps = [
        json.loads(line)["step"] for line in Path("out/metrics.jsonl").read_text().splitlines()
    ]
    assert steps == [25, 50, 60]
    train("data.train=synth:3200")
    assert outcome() == whole
    assert "step_7" in train("data.train=synth:3200", "--from", "step_7", status=1).stderr


@pytest.mark.parametrize("save_every", [1, 5])
def test_a_loss_that_is_not_finite_spoils_no_checkpoint(save_every):
    settings = ["data.train=synth:3200", "train.optimizer=sgd"]
    train(*settings, output="whole")
    train(*settings, "train.max_steps=10")
    failed = train(
        *settings, "train.learning_rate=1e30", f"train.save_every={save_every}", status=1
    )
    assert "no longer finite" in failed.stderr
    assert checkpoints() == [10]
    train(*settings)
    assert outcome() == outcome("whole")


def test_a_newer_format_is_refused_by_name():
    train("data.train=synth:64")
    os.remove("out/model/checksums.json")
    path = Path("out/model/model.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "version": 999}))
    assert "999" in run("predict", "out/model", "synth:1", status=2).stderr


def test_a_job_whose_folder_was_replaced_stops_and_spares_the_new_job():
    with Running(*job("data.train=-", "train.save_every=1"), stdin=subprocess.PIPE) as first:
        first.says("training")
        first.process.send_signal(signal.SIGSTOP)
        shutil.rmtree("out")
        train("data.train=synth:500")
        second = outcome()
        first.process.send_signal(signal.SIGCONT)
        first.process.communicate(clicks(100).encode())
        first.ends(1)
        assert "deleted or replaced" in first.log
    assert outcome() == second
