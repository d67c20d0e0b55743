"""`pipeline tune`: what it reads, what it leaves alone, and that a job repeats its best trial."""

import math
import os
import random
import re
import signal
import subprocess
from pathlib import Path

import join_logs
import pytest
from program import ROOT, Running, run, summary, write

JOB = """# A comment of the user's.
[job]
output = out
device = cpu
[data]
train = train.csv
[fields]
click = label
at = time
user = category
item = category
price = number
[model]
hidden = 8   # and another
[train]
batch_size = 64
"""
HEADER = "click,at,user,item,price\n"
DEV = "data.dev=dev.csv"


def rows(count, first=0):
    """The label depends on each id, on their pair and on the price."""
    lines = []
    for row in range(first, first + count):
        chance = random.Random(row)
        user, item, price = chance.randrange(40), chance.randrange(30), chance.uniform(1, 99)
        logit = user % 3 - item % 2 + (user + item) % 2 - price / 50
        click = int(chance.random() < 1 / (1 + math.exp(-logit)))
        lines.append(f"{click},{1_700_000_000 + 60 * row},u{user},i{item},{price:.2f}\n")
    return lines


def save(name, lines):
    return write(name, HEADER + "".join(lines))


@pytest.fixture(autouse=True)
def data():
    save("train.csv", rows(1000))
    save("dev.csv", rows(400, 1000))


def tune(*settings, config=JOB, trials=8, **options):
    arguments = "-c", write("job.conf", config), "--budget=1h", f"--trials={trials}"
    return run("tune", *arguments, *settings, **options)


def table(printed):
    """The trials, from the best down."""
    columns = "trial", "metric", "loss", "epochs", "seconds", "ending", "changes"
    lines = re.findall(r"^# +(\d+ .*(?:finished|dropped|timeout|failed) .*)", printed, re.MULTILINE)
    return [dict(zip(columns, line.split(maxsplit=6), strict=True)) for line in lines]


def assert_job_repeats_best_trial(printed, *settings, metric="auc"):
    assert "warning" not in run("-c", write("tuned.conf", printed), "--fresh", *settings).stderr
    dev, best = summary()["dev"], table(printed)[0]
    assert (f"{dev[metric]:.6f}", f"{dev['loss']:.6f}") == (best["metric"], best["loss"])


PARTS = "data.train=part*.csv"
SHUFFLED = ["train.shuffle=true", "train.shuffle_window=150", "train.epochs=3"]
FEATURES = ["features.liked=rate(item)", "features.hour=hour(at)", "features.seen=count(user, 1h)"]
LOOKUP = ["lookups.item=items.csv", "fields.genre=category"]
CASES = {
    "plain": [DEV],
    "shuffled files": [DEV, PARTS, *SHUFFLED],
    "interleaved": [DEV, PARTS, "data.interleave=2", "train.shuffle=false"],
    "sampled": [PARTS, "data.dev_share=0.3", "data.negatives=60%", *SHUFFLED],
    "features": [PARTS, "data.dev_share=0.3", *FEATURES, *LOOKUP, *SHUFFLED],
    "advancing features": [DEV, *FEATURES, "eval.advance_features=true"],
    "quantiles": [DEV, "model.quantiles=8", "data.negatives=60%", *SHUFFLED],
    "attention": [DEV, "features.liked=history(item, user, 4)", "model.type=din"],
    "two labels": [DEV, "fields.price=label > 50"],
    "last step": [DEV, "train.epochs=9", "train.max_steps=40", "train.schedule=linear"],
    "patience": [DEV, "train.epochs=20", "train.patience=2"],
    "evicting": [DEV, "table.evict_after=2", "job.seed=7"],
}


@pytest.mark.parametrize("case", [pytest.param("plain", marks=pytest.mark.tsan), *list(CASES)[1:]])
def test_the_printed_config_repeats_the_best_trial(case):
    for part, count in enumerate([300, 450, 50, 200]):
        save(f"part{part}.csv", rows(count, 1000 * part + 2000))
    write("items.csv", "item,genre\n" + "".join(f"i{item},g{item % 2}\n" for item in range(30)))
    assert_job_repeats_best_trial(tune("job.threads=2", *CASES[case]).stdout)


def test_a_target_is_judged_by_its_own_metric():
    printed = tune(DEV, "fields.click=target").stdout
    assert re.search("# trial +r2 ", printed)
    assert_job_repeats_best_trial(printed, metric="r2")


def test_it_improves_a_poor_config_and_drops_weak_trials():
    printed = tune(DEV, "job.threads=1", config=JOB + "learning_rate = 1e-5\n", trials=25).stdout
    trials = table(printed)
    (given,) = (trial for trial in trials if trial["trial"] == "1")
    assert (len(trials), given["changes"]) == (25, "(none)")
    assert float(trials[0]["metric"]) > float(given["metric"]) + 0.1
    assert any(trial["ending"] == "dropped" and trial["epochs"] == "0.5" for trial in trials)
    assert_job_repeats_best_trial(printed)

    again = tune(config=printed, trials=1).stdout
    assert [trial["metric"] for trial in table(again)] == [trials[0]["metric"]]


@pytest.mark.parametrize("order", [1, -1])
def test_without_dev_the_latest_rows_judge(order):
    save("train.csv", rows(1000)[::order])
    printed = tune().stdout
    assert "Each trained on 800 examples, and was judged on 200 that are the latest" in printed
    second = dict(re.findall(r"trial (\d+) (0\.\d+)", printed))
    sums = [float(row["metric"]) + float(second[row["trial"]]) for row in table(printed)[:5]]
    assert sums == sorted(sums, reverse=True)
    save("early.csv", rows(800)[::order])
    save("late.csv", rows(200, 800))
    assert_job_repeats_best_trial(printed, "data.train=early.csv", "data.dev=late.csv")


def test_it_reads_once_and_touches_neither_test_nor_the_output():
    write("out/mine", "kept")
    inputs = [f"data.{part}=pipe:echo {part} >>read; cat {part}.csv" for part in ("train", "dev")]
    printed = tune(*inputs, "data.test=pipe:touch tested", "data.test=missing.csv").stdout
    assert Path("read").read_text() == "train\ndev\n"
    assert sorted(os.listdir()) == ["dev.csv", "job.conf", "out", "read", "train.csv"]
    assert os.listdir("out") == ["mine"]
    assert "test = pipe:touch tested\ntest = missing.csv\n" in printed


def test_the_command_line_stays_fixed_and_in_effect():
    fixed = "model.embedding_dim=6", "train.learning_rate=0.01", "train.epochs=2"
    printed = tune(DEV, *fixed, trials=30).stdout
    for trial in table(printed):
        assert not re.search("embedding_dim|learning_rate|type=linear", trial["changes"])
        assert trial["ending"] != "finished" or trial["epochs"] == "2"
    for setting in fixed:
        assert "\n" + setting.split(".", 1)[1].replace("=", " = ") + "\n" in printed
    assert_job_repeats_best_trial(printed)


def test_it_keeps_comments_and_variables_and_prints_no_secret():
    config = JOB.replace("train.csv", "${FOLDER}/train.csv") + "[serve]\ntoken = hunter2\n"
    os.symlink(".", "private")
    printed = tune(
        DEV, "kafka.sasl.password=hunter3", config=config, trials=1, env={"FOLDER": "private"}
    )
    assert not re.search("hunter|private", printed.stdout + printed.stderr)
    for line in "# A comment of", "# and another", "${FOLDER}/train.csv", "token = ${SERVE_TOKEN}":
        assert line in printed.stdout


def test_an_input_that_never_ends_or_comes_once_gets_one_epoch_in_order():
    endless = "data.train=pipe:cat train.csv; while tail -n +2 train.csv; do :; done"
    done = tune(DEV, endless, "--rows=1500")
    assert "using only the first 1500 examples of data.train" in done.stderr
    assert "epochs =" not in done.stdout

    printed = tune(DEV, "data.train=-", stdin=Path("train.csv").read_text(), trials=20).stdout
    assert not re.search("epochs =|shuffle", printed)
    assert_job_repeats_best_trial(printed, "data.train=train.csv")


@pytest.mark.mock_kafka
def test_a_live_topic_is_tuned_on_its_first_messages(cluster):
    cluster.ask("topic t 1")
    cluster.ask(f"feed t 1 10000 {write('messages', ''.join(rows(1000))).resolve()}")
    printed = tune(f"data.train={cluster.address('t')}", "--rows=500").stdout
    assert "Each trained on 400 examples from the start of data.train" in printed
    assert not re.search("epochs =|shuffle", printed)


def test_a_join_is_tuned_on_its_joined_examples():
    impressions, clicks, _ = join_logs.random_log(1000, 1, longest=1000)
    printed = tune(*join_logs.files(impressions, clicks), config=join_logs.CONFIG).stdout
    assert "Each trained on 800 examples" in printed
    run("-c", write("tuned.conf", printed), "job.output=out", "job.device=cpu")
    assert summary()["examples"] == 1000


def test_a_signal_prints_the_best_so_far():
    arguments = "tune", "-c", write("job.conf", JOB), DEV, "--budget=1h", "job.threads=1"
    with Running(*arguments, stdout=subprocess.PIPE) as search:
        search.says("best auc")
        search.stop(signal.SIGINT)
        assert_job_repeats_best_trial(search.process.stdout.read().decode())


def test_a_search_without_a_result_prints_the_config_unchanged():
    arguments = "tune", "-c", write("job.conf", JOB), "train.epochs=1000000", "--budget=1h"
    with Running(*arguments, stdout=subprocess.PIPE) as search:
        search.says("searching")
        search.stop()
        assert "no trial had a result in time" in search.log
        assert (
            search.process.stdout.read().decode().startswith(JOB + "epochs = 1000000\n\n# Trials")
        )


def test_the_budget_ends_the_wait_for_a_silent_input():
    silent = "data.train=pipe:sleep 1000"
    done = run("tune", "-c", write("job.conf", JOB), silent, "--budget=0.5s", status=1)
    assert "data.train gave no example" in done.stderr


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (["--budget=soon"], '--budget: "soon" is not a time'),
        (["--trials=0"], "must be at least 1"),
        ([DEV, "data.dev_share=0.1"], "both set"),
        (["data.dev=alike.csv"], "the held-out examples have no auc"),
        (["model.cross=user*nothing"], '"nothing" is not a category'),
        (
            ["-c", ROOT / "conf/classify.conf", "data.train=train.csv"],
            "not search the task classify",
        ),
    ],
)
def test_refusals(settings, complaint):
    save("alike.csv", [line for line in rows(50) if line[0] == "1"])
    done = tune(*settings, status=2)
    assert complaint in done.stderr
    assert not done.stdout
