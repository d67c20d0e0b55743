"""Labels that are not classes: scores, lists of tags and markers for no label; and the models that
give scores or several labels."""

import json
import math
import random
import shutil
import struct
from pathlib import Path

import pytest
from program import Running, run, summary, write
from texts import lines_of, objects, train_text
from web import fetch, url_in

TEXTS = "red apple\ngreen pear\nold red car\n"
SCORES = [f"{step * 0.17:.2f}" for step in range(30)]
TAGS = ["cheap", "fast", "cheap,fast", "fast,cheap", "loud,cheap"]


def train_on(labels, *settings, **options):
    chance = random.Random(1)
    records = [{"text": chance.choice(TEXTS.split()), "label": label} for label in labels * 2]
    settings = f"data.train={write('data', lines_of(records))}", "train.max_steps=2", *settings
    return train_text("classify", *settings, **options).stderr


WARNINGS = {
    "scores": (SCORES, "regression is not offered"),
    "decimal commas": ([score.replace(".", ",") for score in SCORES], "regression is not offered"),
    "tags": (TAGS, "multi-label training is not offered"),
    "tags between bars": (["a|b", "b|c", "c|a", "a"], "multi-label training is not offered"),
    "printed lists": (["['a']", "['b']", "['a', 'b']"], "multi-label training is not offered"),
    "minus one": ([-1, 0, 1, 2], '"-1" is trained as a class'),
    "dash": (["-", "entailment", "neutral"], "data.unlabelled = skip"),
    "question mark": (["?", "spam", "ham"], "data.unlabelled = skip"),
}
CLASSES = {
    "many ids": list(range(40)),
    "half stars": [step / 2 for step in range(1, 11)],
    "two signs": [-1, 1],
    "sentiment": [-1, 0, 1],
    "signed scale": [-2, -1, 0, 1, 2],
    "signs": ["+", "-", "="],
    "phrases": ["very good", "good", "bad", "very bad"],
    "names with commas": ["Paris, France", "Lyon, France", "Rome, Italy"],
    "paths": ["Sci/Tech", "World", "Sports"],
}


@pytest.mark.parametrize(("labels", "warning"), WARNINGS.values(), ids=WARNINGS)
def test_labels_that_seem_not_to_be_classes_give_a_warning(labels, warning):
    warnings = [line for line in train_on(labels).splitlines() if line.startswith("warning")]
    assert len(warnings) == 1 and warning in warnings[0]


@pytest.mark.parametrize("labels", CLASSES.values(), ids=CLASSES)
def test_true_classes_give_none(labels):
    assert "warning" not in train_on(labels)


def foreign_model(biases=None, **settings):
    """A classifier as transformers saves one. With `biases`, those are its logits for any text."""
    train_on(["cheap", "fast", "loud"], output="own")
    shutil.copytree("own/model", "theirs", ignore=shutil.ignore_patterns("model.json", "checks*"))
    config = Path("theirs/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    if biases:
        path = Path("theirs/model.safetensors")
        content = bytearray(path.read_bytes())
        start = 8 + int.from_bytes(content[:8], "little")
        tensors = json.loads(content[8:start])
        first, end = tensors["classifier.weight"]["data_offsets"]
        content[start + first : start + end] = bytes(end - first)
        struct.pack_into(
            "<3f", content, start + tensors["classifier.bias"]["data_offsets"][0], *biases
        )
        path.write_bytes(content)


def test_a_multi_label_model_gives_a_sigmoid_for_each_label():
    logits = {"cheap": 2, "fast": -1, "loud": 0.5}
    foreign_model(logits.values(), problem_type="multi_label_classification")
    lines = run("predict", "theirs", stdin=TEXTS).stdout
    expected = {label: 1 / (1 + math.exp(-logit)) for label, logit in logits.items()}
    line = {"labels": ["cheap", "loud"], "probabilities": pytest.approx(expected)}
    assert objects(lines) == [line] * 3
    with Running("serve", "theirs", "--listen", "127.0.0.1:0") as server:
        server.says("loaded version")
        assert fetch(url_in(server), "/score", TEXTS).text == lines


def test_eval_refuses_a_multi_label_model():
    foreign_model(problem_type="multi_label_classification")
    assert "multi-label" in run("eval", "theirs", "data", status=2).stderr


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"problem_type": "regression"}, "regression is not supported"),
        ({"id2label": {"0": "LABEL_0"}}, "regression is not supported"),
        ({"problem_type": "ranking"}, "problem_type ranking"),
    ],
    ids=["stated", "one output", "unknown"],
)
def test_other_kinds_of_model_are_refused_by_name(settings, refusal):
    foreign_model(**settings)
    for command in "predict", "eval":
        assert refusal in run(command, "theirs", "data", status=2).stderr


@pytest.mark.parametrize(
    ("problem", "name", "labels"),
    [("multi_label_classification", "multi-label", TAGS), ("regression", "regression", SCORES)],
    ids=["multi-label", "regression"],
)
def test_such_a_model_is_finetuned_only_with_a_new_head_for_classes(problem, name, labels):
    foreign_model(problem_type=problem)
    for same_problem in labels, ["cheap", "loud"]:
        refusal = train_on(same_problem, "model.init=theirs", status=2)
        assert f"model.init is a {name} model, and {name} training is not offered" in refusal

    assert "the head is new" in train_on(["no", "yes"], "model.init=theirs")
    (line,) = objects(run("predict", "out", stdin="red\n").stdout)
    assert sum(line["probabilities"].values()) == pytest.approx(1)

    # The way out that the refusal names.
    train_on(
        ["cheap", "loud"], "model.init=theirs", "model.config=own/model/config.json", "--fresh"
    )
    assert summary()["steps"] == 1
