"""Sequences, `din`, `mmoe`, targets and quantiles, through training, restarts and scoring."""

import json
import math
import random
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from cases import slow_cases
from emulation import ON_CUDA, needs_emulator
from killing import kill_repeatedly
from program import BUILD, ROOT, Running, job, run, summary, weights, write
from publishing import EVICTING, links
from streams import await_examples
from watch_log import COLUMNS, MODELS, numbers_in, predicted, records, table, watch_job
from web import fetch, metrics_of, url_in

from tools.gpu.agreement import change_error

ONLY_CLICKS = {"like": None, "watched": None}
ONLY_TARGET = {"click": None, "like": None}


def encodings(output="out"):
    saved = json.loads(Path(output, "model/model.json").read_text())["encodings"]
    return {entry.pop("name"): entry for entry in saved.values()}


def test_a_sequence_shares_its_fields_rows_in_every_format():
    rows = [
        {"click": 1, "item": "a", "seen": ["b", "c", "b"]},
        {"click": 0, "item": "b", "seen": []},
    ]
    files = {
        "log.csv": "click,item,seen\n1,a,b|c|b\n0,b,\n",
        "log.jsonl": "".join(json.dumps(row) + "\n" for row in rows),
        "log.vw": "1 |item a |seen b c b\n0 |item b\n",
        "log.slot": "click:1 item:a seen:b seen:c seen:b\nclick:0 item:b\n",
    }
    unused = dict.fromkeys(["user", "age", "price"]) | ONLY_CLICKS
    for name, text in files.items():
        write(name, text)
        output = name[4:]
        run(*watch_job(f"data.train={name}", f"data.format={output}", output=output, **unused))
        assert summary(output)["ids"] == 3
        assert weights(output) == weights("csv")
    run(*watch_job("model.type=linear", **unused))
    assert summary()["ids"] == 4


@pytest.mark.parametrize(
    ("settings", "changes", "message"),
    [
        ([], {"seen": "sequence"}, "sequence needs the field"),
        ([], {"seen": "sequence age"}, "age, which is not a category"),
        ([], {"watched": "target 3"}, "cannot follow target"),
        (["model.wide_only=item"], {}, "must list its sequence seen too"),
        (["model.field_dim=seen:7"], {}, "takes its width from item"),
        (["model.type=din"], {"seen": None}, "din needs a sequence"),
        (["model.type=din"], {f"s{i}": "sequence item" for i in range(8)}, "up to 8 sequences"),
        (["data.negatives=50%"], ONLY_TARGET, "which is a target"),
    ],
)
def test_what_cannot_work_is_refused(settings, changes, message):
    write("log.csv", table(10))
    assert message in run(*watch_job(*settings, **changes), status=2).stderr


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_din_picks_the_one_telling_id_out_of_a_long_history(seed):
    """In an average it has only a thirtieth of the weight."""
    chance = random.Random(seed)

    def row():
        click, seen = chance.randrange(2), [chance.randrange(2, 3000) for _ in range(30)]
        seen[chance.randrange(30)] = click
        return f"{click},{chance.randrange(2, 9)},{'|'.join(map(str, seen))}\n"

    for name in "log.csv", "test.csv":
        write(name, "click,item,seen\n" + "".join(row() for _ in range(3000)))
    unused = dict.fromkeys(["user", "age", "price"]) | ONLY_CLICKS
    losses = []
    for network in "model.type=din", "model.mean_pooled=seen":
        settings = network, f"job.seed={seed}", "data.test=test.csv", "train.epochs=3", "--fresh"
        run(*watch_job(*settings, "model.hidden=32", **unused))
        losses.append(summary()["test"]["loss"])
    assert losses[0] < losses[1] / 2


def test_din_takes_batches_with_no_history_and_scores_a_row_alike_in_any_batch():
    write("log.csv", "click,item,seen\n" + "1,1,\n0,2,\n" * 40 + "1,1,2|3\n" * 40)
    run(*watch_job("model.type=din", **dict.fromkeys(["user", "age", "price"]), **ONLY_CLICKS))
    rows = ["1,\n", "1,2|3\n", "2,\n", "2,9|1\n"]
    alone = [run("predict", "out/model", stdin="item,seen\n" + row).stdout for row in rows]
    together = run("predict", "out/model", stdin="item,seen\n" + "".join(rows)).stdout
    assert together == "".join(alone) and len(set(alone)) == 4
    assert all(0 < score < 1 for score in numbers_in(together))


def write_targets(name, count, seed, unit, offset):
    rows = [row for row in records(count, seed) if row["watched"]]
    values = [float(row["watched"]) * unit + offset for row in rows]
    lines = (f"{y!r},{row['item']},{row['age']}\n" for y, row in zip(values, rows, strict=True))
    write(name, "watched,item,age\n" + "".join(lines))
    return values


def target_job(*settings):
    return watch_job(*settings, **dict.fromkeys(["user", "seen", "price"]), **ONLY_TARGET)


@pytest.mark.parametrize(
    ("unit", "offset", "model"),
    [(1, 0, "wide_deep"), (1e-9, -1e-3, "linear"), (1e6, 0, "deepfm"), (2e-5, 2000, "dcn2")],
)
def test_a_target_of_any_scale_is_learned_and_measured(unit, offset, model):
    write_targets("log.csv", 6000, 1, unit, offset)
    actual = write_targets("test.csv", 500, 2, unit, offset)
    log = run(*target_job(f"model.type={model}", "data.test=test.csv", "train.epochs=2")).stderr
    found = numbers_in(run("predict", "out/model", "test.csv").stdout)
    errors = [a - b for a, b in zip(found, actual, strict=True)]
    rmse, mae = math.dist(found, actual) / len(errors) ** 0.5, sum(map(abs, errors)) / len(errors)
    assert rmse < 1.4 * 3000 * unit  # the noise is 3000, and the targets' deviation 16,000
    for metrics in summary()["test"], json.loads(run("eval", "out/model", "test.csv").stdout):
        assert (metrics["rmse"], metrics["mae"]) == pytest.approx((rmse, mae), rel=1e-3)
        assert metrics["r2"] > 0.9 and "auc" not in metrics
    assert set(summary()["train"]) == {"loss", "rmse", "mae"}
    assert "rmse" in log and "mae" in log and "auc" not in log and "rmse 0.0000" not in log
    assert "RMSE" in Path("out/report.html").read_text()


def test_sgd_is_stable_on_a_target_with_many_fields():
    run(
        *job(
            "data.train=synth:8000",
            "fields.I1=target",
            "train.optimizer=sgd",
            "train.batch_size=256",
        )
    )
    assert summary()["train"]["labels"]["I1"]["rmse"] < 1.1 * encodings()["I1"]["deviation"]


def test_the_best_checkpoint_of_a_regression_has_the_lowest_rmse():
    write_targets("log.csv", 300, 1, 1, 0)
    write_targets("dev.csv", 300, 2, 1, 0)
    settings = "data.dev=dev.csv", "train.patience=2", "train.epochs=99", "train.learning_rate=0.1"
    run(*target_job(*settings))
    events = map(json.loads, Path("out/metrics.jsonl").read_text().splitlines())
    errors = [event["rmse"] for event in events if event["event"] == "dev"]
    best = json.loads(run("eval", "out/model", "dev.csv").stdout)["rmse"]
    assert best == min(errors) < max(errors[-2:])


def test_each_label_has_the_metrics_of_its_kind_and_survives_convert():
    write("log.csv", table(600))
    run(*watch_job("data.test=log.csv", "eval.by=item", "eval.importance=true"))
    for part in "train", "test":
        kinds = {name: "rmse" in each for name, each in summary()[part]["labels"].items()}
        assert kinds == {"click": False, "like": False, "watched": True}
    run("convert", *watch_job(output="converted"), "log.recordio")
    run(*watch_job("data.train=log.recordio", output="converted"))
    assert weights("converted") == weights()


def test_quantiles_tell_apart_what_half_octaves_cannot():
    chance = random.Random(1)
    values = [1000 + chance.random() for _ in range(4000)] + [1000.125, 1000.126] * 200
    chance.shuffle(values)
    rows = [f"{int(1000.3 < x < 1000.6 or x == 1000.125)},{x!r}\n" for x in values]
    write("log.csv", "y,x\n" + "".join(rows))
    config = write("job.conf", "[data]\ntrain = log.csv\n[fields]\ny = label\nx = number\n")
    settings = "model.type=linear", "data.test=log.csv", "train.epochs=3"
    run(*job(*settings, output="plain", config=config))
    run(*job(*settings, "model.quantiles=32", config=config))
    assert summary("plain")["test"]["auc"] < 0.7 and summary()["test"]["auc"] > 0.99
    saved = encodings()["x"]
    assert saved["frequent"] == pytest.approx([1000.125, 1000.126], abs=1e-4)
    assert 28 <= len(saved["knots"]) <= 32
    low, high = numbers_in(run("predict", "out/model", stdin="x\n1000.126\n1000.125\n").stdout)
    assert low < 0.5 < high
    metadata = json.loads(Path("out/model/model.json").read_text())
    next(iter(metadata["encodings"].values()))["knots"].reverse()
    write("out/model/model.json", json.dumps(metadata))
    Path("out/model/checksums.json").unlink()
    assert "quantiles of x are damaged" in run("predict", "out/model", "log.csv", status=1).stderr


def test_encodings_come_from_the_first_records_of_a_file_or_a_pipe():
    text = table(34_000)
    write("log.csv", text)
    run(*watch_job("model.quantiles=8", "train.max_steps=3", output="file"))
    run(*watch_job("model.quantiles=8", "train.max_steps=3", "data.train=-"), stdin=text)
    assert encodings() == encodings("file") and weights() == weights("file")
    first = [float(row["watched"]) for row in records(34_000)[:32768] if row["watched"]]
    assert encodings()["watched"]["mean"] == pytest.approx(sum(first) / len(first), rel=1e-6)


def test_a_bad_record_among_the_first_leaves_no_poor_encoding_behind():
    write("log.csv", table(70) + "maybe\n" + table(500, seed=2).partition("\n")[2])
    run(*watch_job(), status=1)
    for output in "out", "whole":
        run(*watch_job("data.max_bad=1", output=output))
    assert encodings() == encodings("whole") and weights() == weights("whole")


def test_a_live_job_waits_for_its_first_examples_and_can_be_stopped_meanwhile(cluster):
    cluster.ask("topic t 1")
    lines = [json.dumps(row | {"seen": row["seen"].split("|")}) for row in records(128)]
    live = f"data.train={cluster.address('t')}", "job.metrics_listen=127.0.0.1:0"
    for line in lines[:64]:
        cluster.send("t", 0, line)
    with Running(*watch_job(*live, "data.flush_after=50ms")) as running:
        running.says("waiting for the first examples")
        running.stop()
    for line in lines[64:]:
        cluster.send("t", 0, line)
    with Running(*watch_job(*live, "data.flush_after=50ms")) as running:
        await_examples(running, 128)
        running.stop()
    assert summary()["examples"] == 128 and encodings()["watched"]["deviation"] > 10_000


@pytest.mark.kills
@pytest.mark.parametrize("model", MODELS)
def test_kills_and_threads_change_no_bit(model):
    write("log.csv", table(12_000))
    settings = [*MODELS[model], "train.shuffle=true", "train.shuffle_window=1000", "train.epochs=3"]
    settings += ["model.hidden=128,64", "train.batch_size=128", "model.embedding_dropout=0.1"]
    run(*watch_job(*settings, "job.threads=1", output="whole"))
    kills = kill_repeatedly(watch_job(*settings, "job.threads=3", "data.readers=3"), 10)
    run(*watch_job(*settings))
    assert len(kills.steps) == 10 and kills.mid_window and kills.mid_save
    assert weights() == weights("whole") and encodings() == encodings("whole")
    assert summary()["train"] == summary("whole")["train"] and predicted() == predicted(
        "whole/model"
    )


WAYS = {
    "ranks": ["--trainers", 3],
    "servers": ["--trainers", 2, "dist.backend=ps", "dist.servers=2"],
    "cuda": ON_CUDA,
    "cuda ranks": [*ON_CUDA, "--trainers", 2],
}


@pytest.mark.distributed
@needs_emulator
@pytest.mark.parametrize(
    ("model", "way"),
    slow_cases(
        product(MODELS, WAYS),
        quick=["din-ranks", "mmoe-servers", "din-cuda", "mmoe-cuda"],
        sample=["din-servers", "mmoe-ranks", "din-cuda ranks"],
    ),
)
def test_ranks_servers_and_cuda_match_one_cpu_process(model, way):
    write("log.csv", table(322))
    run(*watch_job(*MODELS[model], "train.learning_rate=0", output="start"))
    run(*watch_job(*MODELS[model], output="one"))
    run(*watch_job(*MODELS[model], *WAYS[way]))
    assert change_error(weights("start"), weights("one"), weights(), least=1e-3) < 1e-3
    assert encodings() == encodings("one")
    for name, metrics in summary("one")["train"]["labels"].items():
        assert summary()["train"]["labels"][name] == pytest.approx(metrics, rel=1e-3)
    assert numbers_in(predicted()) == pytest.approx(numbers_in(predicted("one/model")), rel=1e-4)


@pytest.mark.distributed
@pytest.mark.parametrize("mode", ["sync", "async", "geo", "downpour"])
def test_trainers_with_inputs_of_their_own_use_the_leaders_encodings(mode):
    write("a.csv", table(3000))
    write("b.csv", table(3000, seed=2))
    settings = "data.train=?.csv", "data.shard=splits", "dist.backend=ps", f"dist.mode={mode}"
    run(*watch_job(*MODELS["din"], *settings, "--trainers", 2))
    assert summary()["examples"] == 6000
    assert summary()["train"]["labels"]["watched"]["rmse"] < 16_000  # unscaled, it is 100,000


def library_scores(model):
    script = ROOT / "tests/release/library_scores.py"
    command = [
        sys.executable,
        script,
        BUILD / "libpipeline.so.1",
        model,
        write("rows", table(50, 9)),
    ]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["scores"]


@pytest.mark.parametrize("model", MODELS)
def test_serve_follows_deltas_and_a_change_of_fields(model):
    Path("inbox").mkdir()
    following = ["data.train=inbox", "data.follow=true", "data.done_marker=.done", *EVICTING]
    with Running("serve", "out", "--listen", "127.0.0.1:0") as server:
        url = url_in(server)
        for turn, changes in enumerate([{"price": None}, {"user": None}]):
            with Running(
                *watch_job(*MODELS[model], *following, "--continue", **changes)
            ) as trainer:
                for part in range(3 * turn, 3 * turn + 3):
                    before = links()[-1:]
                    write(f"inbox/{part}", table(320, seed=part))
                    write(f"inbox/{part}.done", "")
                    trainer.until(lambda before=before: links()[-1:] > before)
                trainer.stop()
            assert links()[-1] in links("delta")
            server.until(lambda: metrics_of(url).get("pipeline_model_version") == links()[-1])
            assert fetch(url, "/score", table(50, seed=9)).text == predicted()
    assert len(predicted().splitlines()[0].split()) == len(COLUMNS[:3])
    if BUILD == ROOT / "build":  # a sanitized library cannot be loaded into Python
        assert library_scores("out") == pytest.approx(numbers_in(predicted()), rel=1e-7)
