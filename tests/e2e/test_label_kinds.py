"""Labels that seem not to be classes, and classifiers of other programs."""

import json
import math
import random
import shutil
import struct
from pathlib import Path

import pytest
from program import Running, run, write
from texts import lines_of, objects, train_text
from web import fetch, url_in

TEXTS = "red apple\ngreen pear\nold red car\n"


def train_on(labels, *settings, **options):
    chance = random.Random(1)
    records = [{"text": chance.choice(TEXTS.split()), "label": label} for label in labels * 2]
    settings = f"data.train={write('data', lines_of(records))}", "train.max_steps=2", *settings
    return train_text("classify", *settings, **options).stderr


WARNINGS = {
    "tags between spaces": (["a b", "b c", "c a", *"abc"], "model.objective = multi_label"),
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


def test_half_stars_with_a_decimal_comma_are_classes():
    assert "9 classes" in train_on([f"{step / 2:g}".replace(".", ",") for step in range(2, 11)])


def test_lists_of_scores_are_not_taken_for_labels():
    scores = [[step / 4, 5 - step / 8] for step in range(20)]
    assert "model.objective = regression" in train_on(scores, status=2)
    assert "model.labels" in train_on(scores, "model.objective=regression", status=1)
    assert "2 outputs" in train_on(scores, "model.objective=regression", "model.labels=a,b")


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


def test_a_regression_model_gives_its_raw_outputs():
    logits = {"cheap": 2, "fast": -1, "loud": 0.5}
    foreign_model(logits.values(), problem_type="regression")
    assert objects(run("predict", "theirs", stdin="red\n").stdout) == [{"scores": logits}]


def test_an_unknown_problem_type_is_refused_by_name():
    foreign_model(problem_type="ranking")
    for command in "predict", "eval":
        assert "problem_type ranking" in run(command, "theirs", "data", status=2).stderr
