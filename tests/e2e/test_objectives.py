"""The objectives of classify: how they are chosen, how labels are read, and what they give."""

import csv
import json
import random
import re
from pathlib import Path

import pytest
from cases import slow_cases
from emulation import ON_CUDA, needs_emulator
from killing import kill_repeatedly
from objectives import TAGS, records, settings_of
from program import Running, run, summary, weights, write
from text_matching import assert_matches_one_process
from texts import (
    evaluate,
    events,
    lines_of,
    objects,
    text_job,
    text_outcome,
    train_text,
    windows,
)
from web import fetch, url_in

OBJECTIVES = ["multi_label", "regression", "reranker"]
LEARNING = ["train.learning_rate=0.01", "model.dropout=0", "train.batch_size=16", "job.threads=1"]


def model_config(output="out"):
    return json.loads(Path(output, "model/config.json").read_text())


def write_table(name, rows):
    with open(name, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return name


@pytest.mark.slow
@pytest.mark.quality
@pytest.mark.parametrize(
    ("objective", "metric", "least"),
    [("multi_label", "f1", 95), ("regression", "spearman", 0.9), ("reranker", "mrr", 0.9)],
)
def test_each_objective_is_learned(objective, metric, least):
    dev = write("dev", lines_of(records(objective, 200, seed=2)))
    epochs = {"multi_label": 6, "regression": 2, "reranker": 12}[objective]
    settings = *settings_of(objective, 800), f"data.dev={dev}", f"train.epochs={epochs}"
    train_text("classify", *settings, *LEARNING)
    assert summary()["dev"][metric] > least
    assert evaluate("out/model", dev)[metric] == pytest.approx(summary()["dev"][metric])


@pytest.mark.parametrize(
    ("objective", "keys"),
    [
        ("multi_label", ["id", "labels", "probabilities"]),
        ("regression", ["id", "score"]),
        ("reranker", ["id", "score"]),
    ],
)
def test_predictions_have_the_id_if_the_input_has_one(objective, keys):
    train_text("classify", *settings_of(objective, 30))
    asked = records(objective, 3)
    del asked[1]["id"]
    lines = run("predict", "out", stdin=lines_of(asked)).stdout
    assert [list(line) for line in objects(lines)] == [keys, keys[1:], keys]
    assert objects(lines)[2]["id"] == "r2"
    with Running("serve", "out", "--listen", "127.0.0.1:0") as server:
        server.says("loaded version")
        assert fetch(url_in(server), "/score", lines_of(asked)).text == lines


def test_a_model_of_scored_pairs_reads_rows_without_a_header_as_it_was_trained():
    given = records("regression", 30)
    rows = "".join(f'"red, old car",{record["text"]},{record["score"]}\n' for record in given)
    train_text("classify", f"data.train={write('pairs.csv', rows)}")
    named = lines_of({"text": "red, old car", "text_b": record["text"]} for record in given)
    scored = run("predict", "out", "pairs.csv")
    assert scored.stdout == run("predict", "out", stdin=named).stdout
    assert "warning" not in scored.stderr


def as_vector(tags):
    return [int(tag in tags) for tag in TAGS]


SPELLINGS = {
    "list": (list, "jsonl", []),
    "numbers": (lambda tags: [TAGS.index(tag) for tag in tags], "jsonl", []),
    "vector": (lambda tags: [float(bit) for bit in as_vector(tags)], "jsonl", []),
    "commas": (",".join, "csv", []),
    "bars": (" | ".join, "csv", []),
    "spaces": (" ".join, "csv", ["model.objective=multi_label"]),
    "stated": ("&".join, "csv", ["model.label_separator=&"]),
    "printed list": (str, "csv", []),
    "printed vector": (lambda tags: str(as_vector(tags)), "csv", []),
    "printed array": (lambda tags: str(as_vector(tags)).replace(",", ""), "csv", []),
}


def listed_in_windows(*settings):
    """The positions of each record's labels among the model's."""
    found = [list(window["targets"]) for window in windows("classify", *settings)]
    names = sorted({name for each in found for name in each})
    return [[names.index(name) for name in each] for each in found]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_of_several_labels_gives_the_same_targets(spelling):
    spell, kind, settings = SPELLINGS[spelling]
    given = records("multi_label", 60, seed=len(spelling))
    rows = [{"text": record["text"], "labels": spell(record["labels"])} for record in given]
    data = write("data", lines_of(rows)) if kind == "jsonl" else write_table("data", rows)
    expected = [[TAGS.index(tag) for tag in record["labels"]] for record in given]
    assert [] in expected
    assert listed_in_windows(f"data.train={data}", *settings) == expected


def test_columns_fasttext_and_recordio_give_the_same_model_as_lists():
    given = records("multi_label", 40)
    train_text("classify", *settings_of("multi_label", 40), output="lists")
    rows = [
        {"text": record["text"]} | dict(zip(TAGS, as_vector(record["labels"]), strict=True))
        for record in given
    ]
    fields = ["fields.text=text", *(f"fields.{tag}=label" for tag in TAGS)]
    lines = [" ".join([*(f"__label__{tag}" for tag in r["labels"]), r["text"]]) for r in given]
    run("convert", *text_job("classify", "data.train=multi_label.jsonl"), "converted")
    for settings in (
        [f"data.train={write_table('columns', rows)}", *fields],
        [f"data.train={write('fast', chr(10).join(lines))}"],
        ["data.train=converted"],
    ):
        train_text("classify", *settings, "--fresh")
        assert weights() == weights("lists")
        assert list(model_config()["label2id"]) == TAGS


def test_several_targets_are_one_regression():
    rows = [{"text": r["text"], "a": r["score"], "b": -r["score"]} for r in records("regression")]
    fields = "fields.text=text", "fields.a=target", "fields.b=target"
    train_text("classify", f"data.train={write_table('data', rows)}", *fields, *LEARNING)
    scores = [line["scores"] for line in objects(run("predict", "out", "data").stdout)]
    assert all(each["a"] > 0 > each["b"] for each in scores)
    error = sum(abs(each["b"] - row["b"]) for each, row in zip(scores, rows, strict=True))
    assert evaluate("out", "data")["outputs"]["b"]["mae"] == pytest.approx(error / len(rows))


@pytest.mark.parametrize(
    ("labels", "settings", "problem"),
    [
        ([step / 7 for step in range(30)], [], "regression"),
        ([f"{step},5" for step in range(30)], [], "regression"),
        ([1, 2, 3, 4, 5], ["model.objective=regression"], "regression"),
        ([1, 2, 3, 4, 5], ["fields.text=text", "fields.label=target"], "regression"),
        ([step / 7 for step in range(30)], ["model.objective=single_label"], None),
        ([f"{a},{b}" for a in range(9) for b in range(a)] + ["1,2,3", *"012345678"], [], "multi"),
        (["a,b", "a", "b"], ["model.objective=single_label"], None),
        (["a", "b"], ["model.objective=multi_label"], "multi"),
        (["[UNK]", "[no label]", "b"], [], None),
    ],
)
def test_the_objective_follows_the_labels_unless_it_is_stated(labels, settings, problem):
    data = write("data", lines_of({"text": "a car", "label": label} for label in labels))
    log = train_text("classify", f"data.train={data}", "train.max_steps=1", *settings).stderr
    assert model_config().get("problem_type", "").partition("_")[0] == (problem or "")
    assert "warning" not in log


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_model_init_keeps_its_head_and_its_objective(objective):
    train_text("classify", *settings_of(objective, 40), output="first")
    plain = records(objective, 40)
    for record in plain:  # by themselves these labels would be classes
        if objective == "multi_label":
            record["labels"] = (record["labels"] or ["red"])[0]
        elif objective == "regression":
            record["score"] = round(record["score"])
    again = f"data.train={write('plain', lines_of(plain))}", "model.init=first"
    train_text("classify", *again, "train.learning_rate=0")
    assert run("predict", "out", "plain").stdout == run("predict", "first", "plain").stdout

    log = train_text("classify", "model.init=first", "--fresh").stderr
    assert "the head is new" in log
    assert not {"problem_type", "sentence_transformers"} & model_config().keys()


@pytest.mark.parametrize(
    ("objective", "change", "settings", "status", "message"),
    [
        (
            "regression",
            {"score": "high"},
            ["model.objective=regression"],
            1,
            ':8: .*"high" is not a',
        ),
        ("regression", {"score": None}, [], 1, ":8: the label is missing"),
        ("reranker", {"label": 3}, [], 1, ":8: field label: 3 is not from 0 to 1"),
        ("multi_label", {}, ["model.labels=a,b"], 1, "model.objective = multi_label|not among"),
        ("multi_label", {}, ["data.unlabelled=bad"], 1, "the label is missing"),
        ("multi_label", {}, ["model.label_separator=::"], 2, "one ASCII character"),
        ("multi_label", {}, ["train.class_weights=blue:2"], 2, "has no class blue"),
        ("multi_label", {}, ["train.class_weights=red:-1"], 2, "not a class with a weight"),
        ("multi_label", {}, ["train.class_weights=1,2"], 2, "there are 4 classes"),
        ("regression", {}, ["train.class_weights=balanced"], 2, "a regression has no classes"),
        ("regression", {}, ["train.smoothing=0.1"], 2, "train.smoothing is for classes"),
        ("regression", {}, ["train.best_metric=f1"], 2, "no metric f1\n.*pearson, spearman"),
        ("single_label", {}, ["train.best_metric=f1:blue"], 2, "has no class blue"),
    ],
)
def test_wrong_labels_and_settings_are_refused(objective, change, settings, status, message):
    usual = settings_of(objective, 40)
    given = records(objective, 40)
    given[7] |= change
    write(f"{objective}.jsonl", lines_of(given))
    assert re.search(message, train_text("classify", *usual, *settings, status=status).stderr)


def test_eval_refuses_records_of_which_none_has_a_label():
    train_text("classify", *settings_of("multi_label", 20))
    refusal = run("eval", "out", write("bare", '{"text": "a car"}\n'), status=1)
    assert "no record has any label" in refusal.stderr


def test_a_class_weight_equals_that_weight_on_the_classs_examples():
    given = records("single_label")
    train_text("classify", *settings_of("single_label"), "train.class_weights=rare:4", output="a")
    weighted = [record | {"w": 4 if record["label"] == "rare" else 1} for record in given]
    fields = "fields.text=text", "fields.label=label", "fields.w=weight"
    train_text("classify", f"data.train={write('weighted', lines_of(weighted))}", *fields)
    assert weights() == weights("a")
    train_text("classify", *settings_of("single_label"), "--fresh")
    assert weights() != weights("a")


def test_balanced_weights_are_counted_once_and_leave_evaluation_alone():
    settings = *settings_of("single_label"), "train.class_weights=balanced"
    labels = [record["label"] for record in records("single_label")]
    for window in windows("classify", *settings):
        assert window["weight"] == pytest.approx(len(labels) / 3 / labels.count(window["label"]))
    train_text("classify", *settings, "data.dev=single_label.jsonl")
    assert summary()["dev"]["loss"] == pytest.approx(evaluate("out", "single_label.jsonl")["loss"])

    train_text("classify", *settings[:1], "train.max_steps=2", "--fresh")
    assert "only when a job first starts" in train_text("classify", *settings, status=2).stderr


def best_step(output="out"):
    return json.loads(Path(output, "model/model.json").read_text())["step"]


def noisy_job(*settings):
    """Dev's labels are random, so that its metrics peak at different steps."""
    chance = random.Random(3)
    dev = [r | {"label": chance.choice(["none", "some", "rare"])} for r in records("single_label")]
    usual = *settings_of("single_label", 400), f"data.dev={write('dev', lines_of(dev))}"
    return [*usual, "train.eval_every=4", "train.class_weights=balanced", *LEARNING, *settings]


MERITS = {
    "loss": lambda dev: -dev["loss"],
    "macro_f1": lambda dev: dev["macro_f1"],
    "recall:rare": lambda dev: dev["classes"]["rare"]["recall"],
}


def test_the_chosen_metric_picks_the_best_checkpoint():
    steps = set()
    for metric, merit in MERITS.items():
        train_text("classify", *noisy_job(f"train.best_metric={metric}"), "--fresh")
        best = max(events("dev"), key=lambda dev, merit=merit: (merit(dev), -dev["loss"]))
        assert best_step() == best["step"]
        steps.add(best_step())
    assert len(steps) > 1


def test_a_restart_with_another_metric_compares_like_with_like():
    constant = "train.schedule=constant", "train.warmup=0"
    train_text("classify", *noisy_job(*constant, "train.max_steps=4", "train.best_metric=macro_f1"))
    log = train_text("classify", *noisy_job(*constant, "train.best_metric=accuracy")).stderr
    assert "picked by accuracy, starting from step 4" in log
    assert best_step() == max(events("dev"), key=lambda e: (e["accuracy"], -e["loss"]))["step"] > 4


def test_a_class_that_is_never_predicted_shows_in_the_metrics_and_the_report():
    rows = [{"text": "a car", "label": "<abuse>" if i % 20 == 0 else "fine"} for i in range(200)]
    data = write("data", lines_of(rows))
    log = train_text("classify", f"data.train={data}", f"data.dev={data}", *LEARNING).stderr
    dev = summary()["dev"]
    assert dev["f1"] > 97 and dev["macro_f1"] < 50 and "macro F1 48.72" in log
    assert dev["classes"]["<abuse>"] == {"precision": 0, "recall": 0, "f1": 0, "support": 10}
    assert dev["confusion"] == {"classes": ["<abuse>", "fine"], "counts": [[0, 10], [0, 190]]}
    page = Path("out/report.html").read_text()
    matrix = page.partition("Confusion matrix on dev")[2].partition("</table>")[0]
    assert re.findall(r"<td[^>]*>(\d+)", matrix) == ["0", "10", "0", "190"]
    assert "Classes on dev" in page and "<abuse>" not in page


@pytest.mark.kills
@pytest.mark.parametrize("objective", slow_cases(OBJECTIVES, quick=[], sample=["multi_label"]))
def test_kills_change_no_bit(objective):
    settings = [*settings_of(objective, 400), "train.epochs=3", "train.shuffle_window=150"]
    settings += [f"data.dev={write('dev', lines_of(records(objective, 12, seed=2)))}"]
    settings += ["train.class_weights=balanced"] * (objective != "regression")
    train_text("classify", *settings, "data.readers=3", output="whole")
    kills = kill_repeatedly(text_job("classify", *settings), 10)
    train_text("classify", *settings)
    assert len(kills.steps) == 10 and kills.mid_save and kills.mid_window
    assert text_outcome() == text_outcome("whole") and summary()["dev"] == summary("whole")["dev"]


@pytest.mark.no_asan
@pytest.mark.distributed
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("backend", ["zmq", "ps"])
def test_two_trainers_match_one_process(objective, backend):
    flags = "--trainers", 2, f"dist.backend={backend}", "train.accumulate=2"
    assert_matches_one_process("classify", lambda job: run(*job, *flags), *settings_of(objective))


@pytest.mark.cuda
@needs_emulator
@pytest.mark.parametrize("objective", slow_cases(OBJECTIVES, quick=["multi_label"]))
def test_cuda_matches_the_cpu(objective):
    assert_matches_one_process("classify", lambda job: run(*job, *ON_CUDA), *settings_of(objective))


def test_ernie_doc_averages_a_long_texts_scores_over_its_windows():
    rows = [r | {"text": r["text"] + " car" * 30} for r in records("regression", 30)]
    settings = f"data.train={write('data', lines_of(rows))}", "model.type=ernie_doc"
    train_text("classify", *settings, "data.max_seq_len=16", "model.memory=8", *LEARNING[:2])
    scores = [line["score"] for line in objects(run("predict", "out", "data").stdout)]
    assert summary()["read"]["windows"] > 60
    assert sum(scores) / 30 == pytest.approx(sum(row["score"] for row in rows) / 30, abs=0.6)
