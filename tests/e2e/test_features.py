"""[features]: what they see, and that training, restarts and scoring all compute the same."""

import json
import os
from pathlib import Path

import pytest
from feature_logs import DELAY, FEATURES, JOB, TIMES, click_log, featured
from killing import kill_repeatedly
from launchers import mpirun, needs_mpi
from program import Running, run, summary, weights, write
from texts import evaluate, lines_of
from web import fetch, url_in

FLAT = "seen = number\nlately = number\nitem_rate = number\ntaste = number\nliked = sequence item\n"
NAMES = ["seen", "lately", "item_rate", "taste", "liked"]
DELAYED = f"features.delay={DELAY}s"


def train(*settings, config=JOB + FEATURES, **options):
    return run("-c", write("job.conf", config), *settings, **options)


def learned(output="out"):
    return {name: value for name, value in weights(output).items() if name != "features.state"}


def flatten(rows, *settings):
    """The rows with their features as plain fields, which `inspect` prints exactly."""
    write("all", lines_of(rows))
    found = featured("data.train=all", *settings)
    return [row | {name: own[name] for name in NAMES} for row, own in zip(rows, found, strict=True)]


def train_flat(flat, *settings):
    write("flat", lines_of(flat))
    train("data.train=flat", "job.output=flat_out", *settings, config=JOB + FLAT)
    return learned("flat_out")


def scores(model, rows, *settings):
    return run("predict", model, *settings, stdin=lines_of(rows)).stdout.split()


def test_a_record_sees_only_earlier_ones_and_labels_only_after_the_delay():
    times = [0, 0, DELAY - 1, DELAY, 3 * DELAY]
    write("log", lines_of({"click": 1, "at": 1.7e9 + at, "user": "u", "item": at} for at in times))
    found = featured(DELAYED)
    assert [row["seen"] for row in found] == [0, 1, 2, 3, 4]
    assert [row["liked"] for row in found[2:]] == [[], ["0", "0"], ["0", "1199", "1200"]]
    assert found[1]["item_rate"] == 0.5 < featured()[1]["item_rate"]


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["train.shuffle=true", "train.shuffle_window=70", "train.epochs=3"],
        ["data.negatives=30%", "train.epochs=2"],
    ],
)
def test_training_equals_training_on_the_features_as_plain_fields(settings):
    rows = click_log(400)
    expected = train_flat(flatten(rows, DELAYED), *settings)
    write("log", lines_of(rows))
    train(DELAYED, *settings)
    assert learned() == expected


def test_random_labels_cannot_be_learned():
    write("log", lines_of(click_log(60000, users=2000, items=3000)))
    train("train.shuffle=true", "train.batch_size=128", config=JOB + FEATURES + TIMES)
    assert summary()["train"]["auc"] < 0.51


def test_the_same_check_finds_a_label_that_does_leak():
    rows = flatten(click_log(20000, users=2000, items=3000))
    for row in rows:
        row["item_rate"] += (row["click"] - row["item_rate"]) / 20
    train_flat(rows, "train.shuffle=true", "train.batch_size=128")
    assert summary("flat_out")["train"]["auc"] > 0.51


@pytest.mark.parametrize("delay", [[], [DELAYED]])
def test_scoring_gives_the_next_record_its_training_features_and_changes_nothing(delay):
    rows = click_log(301)
    rows[300] |= {"at": rows[299]["at"] + DELAY // 2, "user": "u1", "tags": ["a", "b"]}
    flat = flatten(rows, *delay)
    train_flat(flat[:300])
    write("log", lines_of(rows[:300]))
    train(*delay, "train.epochs=1")
    [expected] = scores("flat_out", flat[300:])
    assert scores("out", rows[300:] * 3) == [expected] * 3
    with Running("serve", "out", "--listen", "127.0.0.1:0") as server:
        url = url_in(server)
        server.until(lambda: fetch(url, "/healthz").status == 200)
        row = "\t".join([str(rows[300]["at"]), "u1", rows[300]["item"], "a b"])
        for body in (lines_of(rows[300:]), row, row):
            assert fetch(url, "/score", body).text.split() == [expected]


def test_evaluation_advances_a_copy_only_if_asked():
    rows = click_log(400)
    flat = flatten(rows)
    train_flat(flat[:300], "train.epochs=2")
    write("log", lines_of(rows[:300]))
    write("test", lines_of(rows[300:]))
    train("data.test=test", "eval.advance_features=true", "train.epochs=2")
    expected = evaluate("flat_out", write("flat_test", lines_of(flat[300:])))
    assert summary()["test"] == evaluate("out", "test", "eval.advance_features=true") == expected
    assert evaluate("out", "test")["loss"] != expected["loss"]


def test_the_dev_share_stays_out_of_the_state():
    write("log", lines_of([{"click": 1, "at": 1.7e9, "user": "u", "item": "i"}] * 200))
    train("data.dev_share=50%")
    trained = summary()["examples"]
    train("train.epochs=1", f"train.max_steps={trained}", "train.batch_size=1", "job.output=part")
    assert 50 < trained < 150 and weights()["features.state"] == weights("part")["features.state"]


@pytest.mark.kills
@pytest.mark.parametrize(
    "settings",
    [
        ["features.max_memory=64KB"],
        ["train.shuffle=true", "train.shuffle_window=300", "train.epochs=6", "data.dev_share=5%"],
    ],
)
def test_kills_change_no_bit(settings):
    rows = click_log(24000 // (6 if "train.epochs=6" in settings else 1), users=400, items=400)
    write("log/0", lines_of(rows[:50]))
    write("log/1", lines_of(rows[50:]))
    train(DELAYED, *settings, "job.output=whole")
    job = ["-c", "job.conf", DELAYED, *settings]
    assert len(kill_repeatedly(job, 10).steps) == 10
    run(*job, "train.max_steps=1100")
    run(*job)
    assert weights() == weights("whole")


def test_a_later_input_goes_on_from_the_state_in_each_of_its_epochs():
    rows = click_log(300)
    flat = flatten(rows)
    for part, later in ((slice(200), []), (slice(200, 300), ["--continue"])):
        name = f"part{part.stop}"
        write(name, lines_of(rows[part]))
        train(f"data.train={name}", "train.epochs=2", *later)
        write(f"flat_{name}", lines_of(flat[part]))
        settings = [f"data.train=flat_{name}", "job.output=flat_out", "train.epochs=2", *later]
        train(*settings, config=JOB + FLAT)
    assert learned() == learned("flat_out")


@pytest.mark.parametrize("limit", ["features.max_memory=64KB", "table.evict_after=1d"])
def test_the_state_is_bounded_and_keeps_the_keys_in_use(limit):
    rows = [
        {"click": 1, "at": 1.7e9 + 60 * i, "user": "regular" if i % 10 == 0 else i, "item": 1}
        for i in range(70001)
    ]
    rows[20001]["at"] = 4e9
    write("log", lines_of(rows))
    config = JOB + "[features]\nseen = count(user)\n"
    assert featured(limit, config=config)[-1]["seen"] == 7000
    train(limit, "train.batch_size=512", config=config)
    train("train.batch_size=512", "job.output=unbounded", config=config)
    sizes = [os.path.getsize(f"{name}/model/model.safetensors") for name in ("out", "unbounded")]
    assert sizes[0] < sizes[1] / 5


def test_a_time_far_in_the_future_does_not_stop_a_keys_labels():
    rows = [{"click": 1, "at": 1.7e9 + 600 * i, "user": "u", "item": i} for i in range(20)]
    rows[5]["at"] = 4e9
    write("log", lines_of(rows))
    assert featured(DELAYED)[-1]["liked"] == ["15", "16", "17"]


@pytest.mark.distributed
@needs_mpi
def test_two_ranks_compute_the_same_and_splits_are_refused():
    write("log", lines_of(click_log(300)))
    train("job.output=one")
    mpirun(2, ["-c", "job.conf", "data.shard=rows"])
    assert weights()["features.state"] == weights("one")["features.state"]
    assert summary()["train"]["loss"] == pytest.approx(summary("one")["train"]["loss"], abs=1e-4)
    refusal = mpirun(2, ["-c", "job.conf", "data.shard=splits", "job.output=split"], status=2)
    assert "count, rate and history need every record in one order" in str(refusal)


def test_a_join_delays_labels_by_its_window():
    rows = [row | {"request": i} for i, row in enumerate(click_log(300))]
    expected = train_flat(flatten(rows, DELAYED))
    write(
        "clicks", lines_of({"request": r["request"], "at": r["at"] + 5} for r in rows if r["click"])
    )
    write("log", lines_of({k: v for k, v in row.items() if k != "click"} for row in rows))
    train("fields.request=id", "data.clicks=clicks", f"join.window={DELAY}s")
    assert learned() == expected


def test_converted_records_give_the_same_features():
    write("log", lines_of(click_log(200)))
    train("job.output=direct")
    run("convert", "-c", "job.conf", "converted")
    train("data.train=converted")
    assert weights() == weights("direct")


def test_deltas_carry_the_state_and_its_evictions():
    rows = click_log(9000, users=900, items=900)
    write("log/0", lines_of(rows[:3000]))
    settings = ["data.follow=true", "publish.every=50ms", "features.max_memory=256KB", DELAYED]
    with Running("-c", write("job.conf", JOB + FEATURES), *settings) as job:
        for part in (1, 2):
            job.until(lambda: list(Path("out/published").glob("base_*")))
            before = set(Path("out/published").glob("delta_*"))
            write("draft", lines_of(rows[3000 * part :][:3000])).rename(f"log/{part}")
            job.until(lambda before=before: set(Path("out/published").glob("delta_*")) - before)
        job.stop()
    probes = [row | {"at": rows[-1]["at"]} for row in rows[::20]]
    assert scores("out/published", probes) == scores("out/model", probes)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("features.x=total(user)", '"total(user)" is not a feature'),
        ("features.x=count(usr)", "feature x: [fields] does not list usr"),
        ("features.x=count(user, 5)", '"5" is not a half-life'),
        ("features.x=rate(click)", "click is a label"),
        ("features.x=hour(item)", "item does not have the role time"),
        ("features.x=history(item, user)", "write it as history(ITEM, USER, LENGTH)"),
        ("features.x=history(item, user, 2000)", "length is from 1 to 1024"),
        ("features.x=COUNT( user )", "it is the same as seen"),
        ("features.item=count(user)", "another field has that name"),
        ("fields.at=ignore", "a half-life needs a field with the role time"),
    ],
)
def test_a_wrong_feature_is_refused(setting, message):
    write("log", lines_of(click_log(5)))
    assert message in train(setting, status=2).stderr


def test_a_changed_feature_is_not_resumed_silently():
    write("log", lines_of(click_log(50)))
    train()
    assert "[features] is not as" in train("features.lately=count(item, 2h)", status=2).stderr
    saved = json.loads(Path("out/model/model.json").read_text())
    assert dict(saved["features"])["lately"] == "count(item, 3600000ms)"
