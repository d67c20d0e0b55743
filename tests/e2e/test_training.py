"""Training and scoring, as the user sees them."""

import json
import math
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from program import (
    CTR,
    NAMES,
    PIPELINE,
    ROOT,
    Running,
    clicks,
    job,
    outcome,
    run,
    summary,
    train,
    weights,
    write,
)


def events():
    return [json.loads(line) for line in Path("out/metrics.jsonl").read_text().splitlines()]


def auc_by_ranks(labels, scores):
    ranked = [label for _, label in sorted(zip(scores, labels, strict=True))]
    clicked = sum(ranked)
    wins = sum(rank for rank, label in enumerate(ranked) if label) - clicked * (clicked - 1) / 2
    return wins / clicked / (len(ranked) - clicked)


@pytest.mark.quality
@pytest.mark.no_asan
def test_the_shipped_config_learns_criteo(data):
    inputs = [f"data.{part}={data}/ctr/criteo_{part}.tsv.gz" for part in ("train", "test")]
    run("-c", CTR, "job.output=out", *inputs)
    assert summary()["examples"] == 64000 and not summary()["synthetic"]
    assert summary()["test"]["auc"] >= 0.770 and summary()["test"]["loss"] <= 0.442
    assert (
        run("predict", "out/model", data / "ctr/criteo_unlabelled.tsv.gz").stdout.count("\n")
        == 18532
    )


def test_paddles_config_trains_and_scores_its_avazu_files(data, monkeypatch):
    output = Path("out").resolve()
    monkeypatch.chdir(ROOT)
    run(
        "-c",
        "conf/paddle/ctr.conf",
        f"job.output={output}",
        env={"AVAZU": f"{data}/paddle/avazu/test.txt"},
    )
    assert summary(output)["examples"] == 101 * 2 * 10
    command = "data.pipe_command=awk -f conf/paddle/avazu_to_multislot.awk"
    scores = [
        run("predict", output / "model", data / "paddle/avazu" / name, command).stdout
        for name in ("test.txt", "infer.txt")
    ]
    assert [text.count("\n") for text in scores] == [101, 102]


@pytest.mark.quality
@pytest.mark.no_asan
@pytest.mark.parametrize("model", ["linear", "wide_deep"])
@pytest.mark.parametrize("optimizer", ["auto", "sgd", "adagrad", "ftrl", "adam"])
def test_every_optimiser_learns(model, optimizer):
    inputs = "data.train=synth:40000,ids=50", "data.test=synth:5000,ids=50,seed=2"
    log = train(*inputs, f"model.type={model}", f"train.optimizer={optimizer}").stderr
    best = float(re.findall(r"best possible AUC on it is about (\S+)", log)[1])
    assert best - 0.08 < summary()["test"]["auc"] < best + 0.015


def test_a_cross_learns_what_its_fields_alone_cannot():
    config = write("xor.conf", "[fields]\ny = label\na = category\nb = categories |\n")
    write("xor.csv", "1,p,x|z\n0,p,y|z\n0,q,x|z\n1,q,y|z\n" * 500)
    for cross, accuracy in ("", 0.5), ("a*b", 1):
        train(
            "data.train=xor.csv",
            "data.test=xor.csv",
            "model.type=linear",
            f"model.cross={cross}",
            "--fresh",
            config=config,
        )
        assert summary()["test"]["auc"] == pytest.approx(accuracy, abs=0.26 * (accuracy < 1))


def test_an_example_of_weight_three_equals_three_copies():
    config = write("weighted.conf", "[fields]\ny = label\nw = weight\nid = category\n")
    settings = "data.train=-", "model.type=linear", "train.freeze=wide.*"
    train(*settings, stdin="1,3,a\n0,1,a\n0,0,b\n", config=config)
    train(*settings, stdin="1,1,a\n" * 3 + "0,1,a\n0,0,b\n", config=config, output="copies")
    assert weights() == weights("copies") and summary()["train"] == summary("copies")["train"]


def test_each_batch_is_scored_before_it_is_learned():
    config = write("ids.conf", "[fields]\ny = label\nid = category\n")
    write("once.csv", "".join(f"{n * 7 % 11 % 2},id{n}\n" for n in range(4000)))
    train(
        "data.train=once.csv",
        "data.test=once.csv",
        "model.type=linear",
        "train.learning_rate=1",
        config=config,
    )
    assert summary()["train"]["auc"] < 0.55 and summary()["test"]["auc"] > 0.9


def test_eval_agrees_with_predict_and_the_summary():
    write("test.tsv", clicks(3000, "--seed", 2))
    train("data.train=synth:9000,ids=200", "data.test=test.tsv")
    report = json.loads(run("eval", "out/model", "test.tsv").stdout)
    labels = [int(row[0]) for row in Path("test.tsv").read_text().splitlines()]
    scores = [float(line) for line in run("predict", "out/model", "test.tsv").stdout.split()]
    losses = [-math.log(p if y else 1 - p) for y, p in zip(labels, scores, strict=True)]
    assert report == summary()["test"]
    assert report["auc"] == pytest.approx(auc_by_ranks(labels, scores), abs=1e-5)
    assert report["loss"] == pytest.approx(sum(losses) / 3000, abs=1e-6)
    assert report["calibration"] == pytest.approx(sum(scores) / sum(labels), abs=1e-6)


def test_predict_uses_the_saved_column_order_and_prints_nan_for_a_bad_row():
    rows = [row.split("\t")[::-1] for row in ["\t".join(NAMES), *clicks(500).splitlines()]]
    write("log.csv", "".join(",".join(row) + "\n" for row in rows))
    train("data.train=log.csv")
    expected = run("predict", "out/model", "log.csv").stdout.split()
    bare = [",".join(row[:-1]) for row in rows[1:]]
    assert (
        run("predict", "out/checkpoints/step_16", stdin="\n".join(bare)).stdout.split() == expected
    )
    bare[7], expected[7] = "1,2", "nan"
    assert (
        run("predict", "out/model", "data.max_bad=1", stdin="\n".join(bare)).stdout.split()
        == expected
    )


@pytest.mark.tsan
def test_predict_answers_each_line_as_it_comes():
    train("data.train=synth:64")
    with Running(
        "predict", "out/model", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as running:
        for row in clicks(3).splitlines():
            print(row, file=running.process.stdin, flush=True)
            assert re.fullmatch(r"0\.0*\d{9}\n", running.process.stdout.readline())


def test_shuffles_follow_the_seed_and_dev_is_held_out():
    settings = [
        "data.train=synth:3000",
        "train.shuffle=true",
        "data.dev_share=0.2",
        "train.eval_every=40",
    ]
    train(*settings, output="same")
    train(*settings, "job.seed=2", output="other")
    train(*settings)
    assert outcome() == outcome("same") != outcome("other")
    assert summary()["examples"] + summary()["dev"]["examples"] == 3000
    assert 500 < summary()["dev"]["examples"] == summary("other")["dev"]["examples"] < 700
    assert [event["step"] for event in events() if event["event"] == "dev"] == [
        40,
        summary()["steps"],
    ]


@pytest.mark.tsan
def test_threads_and_large_batches_change_no_bit():
    settings = ["data.train=synth:20000", "train.batch_size=5000", "model.hidden=70,33"]
    train(*settings, "job.threads=1", output="one")
    train(*settings, "job.threads=13")
    assert outcome() == outcome("one")


def test_init_starts_from_a_model_and_freeze_holds_weights():
    train("data.train=synth:2000,ids=20", output="first")
    train(
        "data.train=synth:2000,ids=20",
        "model.init=first/model",
        "train.freeze=deep.0.*",
        "train.freeze=embedding",
    )
    moved = {name for name, values in weights().items() if values != weights("first")[name]}
    assert moved == {
        "numbers.moments",
        "deep.1.weight",
        "deep.1.bias",
        "head.weight",
        "head.bias",
        "table.wide",
    }


def test_progress_lines_name_the_bottleneck():
    slow = f"pipe:for i in 1 2 3; do {PIPELINE} synth --rows 400; sleep 0.3; done"
    log = train(f"data.train={slow}", "train.log_every=35").stderr
    assert re.search(
        r"step 35  epoch 1/1 .*loss .*auc .*recent .*accuracy .*predicted/actual "
        r".*lr .*rows/s  ring \d+%  limit: reading",
        log,
    )
    assert "\r" not in log and events()[0]["limit"] == "reading"


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [PIPELINE, *job("data.train=synth:1G,ids=99")],
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
    ) as process:
        os.close(theirs)
        shown = b""
        while b"lr " not in shown:
            shown += os.read(ours, 1 << 16)
        process.kill()
    assert re.search(r"\r\x1b\[K\[[#.]{10}\] \d+% epoch 1 loss", shown.decode())


def test_every_output_marks_synthetic_data():
    log = train("data.train=synth:640", "data.test=synth:64").stderr
    assert "(synthetic)" in log and "64 synthetic examples" in log
    assert summary()["synthetic"] and all(event["synthetic"] for event in events())
    assert json.loads(Path("out/model/model.json").read_text())["synthetic"]
    assert "synthetic" in run("synth", "--rows", 1).stderr


def test_the_table_stays_within_max_memory_and_logs_it():
    log = train("data.train=synth:30000,churn=99", "table.max_memory=2M").stderr
    assert log.count("reached its memory limit") == 1
    assert 2**20 / 70 < summary()["ids"] < 2**21 / 56


def test_ids_age_by_the_time_field():
    config = write("timed.conf", "[fields]\ny = label\nday = time\nid = category\n")
    rows = "".join(
        f"{n % 2},2026-01-{day:02},{day}_{n}\n" for day in range(1, 29) for n in range(64)
    )
    train("data.train=-", "table.evict_after=7d", stdin=rows, config=config)
    assert 7 * 64 <= summary()["ids"] <= 10 * 64


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "--help"),
        (["-c", CTR, "train.batchsize=3"], "train.batch_size"),
        (["-c", CTR, "train.batch_size=0"], "train.batch_size"),
        (["-c", CTR, "--frsh"], "--frsh"),
        (["-c", CTR, "model.cross=C1*C99"], "C99"),
        (["-c", CTR, "train.freeze=nothing"], "deep.0.weight"),
        (["-c", CTR, "model.hidden=65536,65536,65536", "model.embedding_dim=4096"], "model.hidden"),
        (["predict"], "MODEL"),
    ],
)
def test_wrong_usage_has_status_2(arguments, reason):
    assert reason in run(*arguments, status=2).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "command", ["init", "tune", "inspect", "predict", "eval", "serve", "convert", "synth"]
)
def test_each_command_has_help(command):
    assert run(command, "--help").stdout.startswith(f"pipeline {command} ")
    assert f"pipeline {command} " in run("--help").stdout


def test_each_epoch_has_its_own_order_of_files(tally):
    for day in range(12):
        write(f"days/{day}", f"click,serial\n{int(day == 0)},{day}\n")

    def places_of_the_click(seed):
        settings = "train.shuffle=true", "train.shuffle_window=1", "train.log_every=1"
        train(
            "data.train=days",
            "train.epochs=4",
            "train.batch_size=1",
            *settings,
            f"job.seed={seed}",
            "--fresh",
            config=tally,
        )
        return [event["step"] % 12 for event in events() if event["recent"]["calibration"]]

    places = places_of_the_click(1)
    assert len(places) == 4 and len(set(places)) > 1
    assert places == places_of_the_click(1) != places_of_the_click(2)
